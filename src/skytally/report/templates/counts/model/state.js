// What the reader has chosen, and which parts of the page follow it.
const state = { snapshot: snapshots.at(-1), site: null, zone: null, row: null, isChecking: false };

const readingParts = [];
const checkingParts = [];
function refresh() {
  for (const draw of state.isChecking ? checkingParts : readingParts) draw();
  redrawMap();
}

// The chosen zone stays chosen, with its row of the new date.
function chooseSnapshot(snapshot) {
  state.snapshot = snapshot;
  state.row = snapshot.rows.get(state.zone) ?? null;
  if (!state.zone && !rowsOfSite(state.site).length)
    chooseSite(snapshot.rows.keys().next().value.site);
  refresh();
}

// Chooses a row with its zone, site and date; or none.
function chooseRow(row) {
  [state.row, state.zone] = [row, row?.zone ?? null];
  if (row) state.site = row.zone.site;
  if (row && state.snapshot.rows.get(row.zone) !== row) state.snapshot = row.scene.snapshot;
  refresh();
}

function chooseSite(site) {
  state.site = site;
  fitMap(site.bounds);
  chooseRow(null);
}

const rowsOfSite = (site) =>
  site.zones.map((zone) => state.snapshot.rows.get(zone)).filter(Boolean);

// The scenes to draw for a site, the top one last. Plain images have no place, so each stands alone.
function scenesOfSite(site, top) {
  top ??= scenes[0].isPlain ? rowsOfSite(site)[0]?.scene : undefined;
  const others = scenes[0].isPlain ? [] : state.snapshot.scenes.filter((scene) => scene !== top);
  return top ? [...others, top] : others;
}
const shownScenes = () => scenesOfSite(state.site, state.row?.scene);

function shownRows() {
  const shown = scenes[0].isPlain ? rowsOfSite(state.site) : [...state.snapshot.rows.values()];
  return shown.map((row) => (row.zone === state.zone ? state.row : row));
}

// The browser's storage, which a sandboxed frame or a private window may refuse.
function recall(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(key));
  } catch {
    return null;
  }
}

function remember(storage, key, value) {
  try {
    window[storage].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
