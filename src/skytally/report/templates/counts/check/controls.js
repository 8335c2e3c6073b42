// The buttons, keys and words of checking.
const CURSOR_STEP_M = 0.5;

function chooseTool(tool) {
  checking.tool = tool;
  refresh();
}

function save() {
  if (!steps.length && !applied.areas.length) return say("There is nothing to save yet.");
  saveWork();
  say("Saved. Give the file to skytally count --corrections.");
}

const ACTIONS = {
  confirm: confirmSquare,
  next: () => goToStop(checking.stop + 1),
  previous: () =>
    goToStop(checking.stop - (checking.square === checking.tour[checking.stop] ? 1 : 0)),
  undo,
  brighten,
  marks: toggleMarks,
  save,
  load: () => byId("corrections-file").click(),
  discard: () =>
    confirm("Discard the corrections made in this browser? Saved files stay as they are.") &&
    discardWork(),
  start: () => startChecking(),
  stop: stopChecking,
  print: () => print(),
};

const atCursor = () => (checking.cursor ??= middleOf(mapBounds()));
const arrow = (right, down) => (event) =>
  moveCursor(...[right, down].map((way) => way * CURSOR_STEP_M * (event.shiftKey ? 5 : 1)));
const KEYS = {
  enter: ACTIONS.confirm,
  n: ACTIONS.next,
  p: ACTIONS.previous,
  u: undo,
  b: brighten,
  h: toggleMarks,
  s: save,
  escape: stopChecking,
  " ": () => correctAt(atCursor(), false),
  c: () => correctAt(atCursor(), true),
  v: (event) => jumpCursor(event.shiftKey ? -1 : 1),
  arrowleft: arrow(-1, 0),
  arrowright: arrow(1, 0),
  arrowup: arrow(0, -1),
  arrowdown: arrow(0, 1),
  "+": () => map.zoomIn(),
  "=": () => map.zoomIn(),
  "-": () => map.zoomOut(),
  ...Object.fromEntries(
    data.classes.slice(0, 9).map((_, kind) => [kind + 1, () => chooseTool(kind)]),
  ),
};
const CONTROL_KEYS = { z: undo, s: save };

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isPress = key === "enter" || key === " ";
  if (!state.isChecking || event.altKey || (isPress && event.target.closest("button, summary, a")))
    return;
  const act = (event.ctrlKey || event.metaKey ? CONTROL_KEYS : KEYS)[key];
  if (!act) return;
  event.preventDefault();
  if (!(isPress && event.repeat)) act(event); // a key held down must not confirm squares unseen
});

// After a click on a button, the keys go on working on the map.
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  ACTIONS[button?.dataset.action]?.();
  if (button && state.isChecking && event.detail) byId("map").focus({ preventScroll: true });
});

byId("corrections-file").onchange = async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  say(await loadWork(file));
  target.value = "";
};

const toolButtons = [
  ...data.classes.map((name, kind) => [
    kind,
    swatch(classColour(kind)),
    `Add ${name}`,
    ...(kind < 9 ? [make("kbd", {}, kind + 1)] : []),
  ]),
  ...(data.classes.length > 1 ? [[CHANGE_CLASS, "Change class"]] : []),
].map(([tool, ...label]) => [tool, make("button", { onclick: () => chooseTool(tool) }, ...label)]);
byId("tools").append(...toolButtons.map(([, button]) => button));

function describeWork() {
  const done = (kind) => steps.filter((step) => step.kind === kind).length;
  const parts = [
    [done("square"), "confirmed square"],
    [done("spot"), "change"],
    [done("file"), "loaded file"],
  ];
  const list = parts
    .filter(([number]) => number)
    .map((part) => plural(...part))
    .join(", ");
  const risk = work.isKept
    ? "Not saved to a file yet."
    : "This browser cannot keep them: save them before you leave.";
  return list && `${list}. ${hasUnsavedWork() ? risk : "Saved."}`;
}

checkingParts.push(() => {
  const { square, tour, stop } = checking;
  const row = square?.row;
  const place =
    square === tour[stop]
      ? `Square ${formatWhole(stop + 1)} of ${formatWhole(tour.length)}`
      : "The square in the middle";
  byId("check-place").textContent = square
    ? place + (isChecked(square) ? " · checked" : "")
    : "No zone here";
  byId("check-zone").textContent = row ? describeZone(row) : "";
  byId("check-count").textContent = row ? describeCount(row) : "";
  byId("check-work").textContent = describeWork();
  byId("toggle-marks").ariaPressed = !checking.showsMarks;
  for (const [tool, button] of toolButtons) button.ariaPressed = tool === checking.tool;
});

document.querySelector("[data-action=start]").hidden = !rows.some((row) => row.isCounted);
readingParts.push(() => {
  byId("corrected").hidden = !steps.length;
  byId("corrected-work").textContent = describeWork();
  byId("corrected-unsure").hidden = !steps.length || !rows.some(isUnsure);
});
