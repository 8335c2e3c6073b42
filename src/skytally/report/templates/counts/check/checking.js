// Checking: stepping through squares, and what a click on the picture does.
const CHECKING_PX_PER_M = 4;
const SQUARE_VIEW_M = 30;
const CHANGE_CLASS = "class";

// `tour` is the list of squares being stepped through, and `stop` the place in it. `square` is the
// one that Confirm is about: that of the tour, or another that the map was moved to. `tool` is the
// class to add, or CHANGE_CLASS. `cursor` is the keyboard's pointer.
const checking = { tour: queue, stop: 0, square: null, tool: 0, cursor: null, showsMarks: true };
let whereReaderWas = null;

const say = (text) => (byId("check-message").textContent = text);
const isCloseEnough = (scene) => mapScale() * scene.unitsPerMetre >= CHECKING_PX_PER_M;

// With a row, goes through all of its zone; without, through the most doubtful squares.
function startChecking(row) {
  Object.assign(checking, { tour: row ? listSquares(row) : queue, stop: 0, square: null });
  whereReaderWas = { chosen: { ...state }, scrollY };
  setChecking(true);
  goToUnchecked(0);
}

function stopChecking() {
  Object.assign(state, whereReaderWas.chosen);
  setChecking(false);
  fitMap((state.zone ?? state.site).bounds);
  scrollTo(0, whereReaderWas.scrollY);
}

function setChecking(isChecking) {
  state.isChecking = document.body.classList.toggle("checking", isChecking);
  setMapGestures();
  byId("map").focus({ preventScroll: true });
  say("");
  refresh();
}

function setSquare(square) {
  checking.square = square;
  if (square) chooseRow(square.row);
  else refresh();
}

function goToSquare(square) {
  const { bounds } = square.shape;
  const { scene } = square.row;
  fitMap(
    boundsOf([
      grow(bounds, scene.metres(2)),
      around(middleOf(bounds), scene.metres(SQUARE_VIEW_M / 2)),
    ]),
    0,
  );
  checking.cursor &&= middleOf(bounds);
  setSquare(square);
}

function goToStop(stop) {
  if (!checking.tour[stop])
    return say(stop < 0 ? "This is the first square." : "This is the last square.");
  checking.stop = stop;
  say("");
  goToSquare(checking.tour[stop]);
}

// Goes on to the next square that is not checked, and in the end back to those that were skipped.
function goToUnchecked(from) {
  const { tour } = checking;
  for (let i = 0; i < tour.length; i++) {
    const stop = (from + i) % tour.length;
    if (!isChecked(tour[stop])) return goToStop(stop);
  }
  say(
    tour.length
      ? "All these squares are checked. Save the corrections."
      : "No square is left to check.",
  );
}

// The square follows the middle of the map, or the cursor, once that has left it.
function followPoint(point) {
  const { square } = checking;
  if (!square?.shape.reaches(point, square.row.scene.metres(5))) setSquare(findSquareAt(point));
}

// Ground is only confirmed while all of it can be seen.
function confirmSquare() {
  const { square, tour, stop } = checking;
  if (!square) return say("Move the map onto a zone that has a count.");
  const { scene } = square.row;
  const view = mapBounds();
  if (
    !isCloseEnough(scene) ||
    !pointsOf(square.shape.bounds).every((corner) => within(corner, view))
  ) {
    goToSquare(square);
    return say("Here is the whole square. Confirm it if it is right.");
  }
  if (!isChecked(square)) confirmGround(square.shape, scene);
  keepWork();
  if (square === tour[stop]) goToUnchecked(stop + 1);
  else say("Confirmed.");
}

function undo() {
  if (!steps.length) return say("There is nothing to undo.");
  const {
    kind,
    areas: [area],
  } = undoStep();
  keepWork();
  if (kind !== "file") showGround(area);
  say(
    {
      spot: "Undid a change.",
      square: "This square is no longer confirmed.",
      file: "Took back the loaded file.",
    }[kind],
  );
}

function showGround({ shape, scene }) {
  const point = shape.sample(5)[0] ?? middleOf(shape.bounds);
  const holds = (square) =>
    square?.row.scene === scene && square.shape.reaches(point, scene.metres(0.01));
  if (holds(checking.square)) return;
  const stop = checking.tour.findIndex(holds);
  if (stop >= 0) return goToStop(stop);
  if (shownScenes().at(-1) === scene && within(point, mapBounds())) return;
  chooseRow(scene.countedRows(shape.bounds)[0] ?? state.row);
  const square = findSquareAt(point);
  if (square) goToSquare(square);
}

// A click removes a vehicle or changes its class, takes up a weak guess, or adds a vehicle.
function correctAt(point, changesClass) {
  const row = findRowToCheck(point);
  const scene = row?.scene ?? shownScenes().at(-1);
  if (!isCloseEnough(scene)) {
    const square = findSquareAt(point);
    return square ? goToSquare(square) : say("No zone has a count here.");
  }
  if (!checking.showsMarks) return toggleMarks();
  const near = scene.vehicles.within(around(point, scene.metres(2 * LONGEST_HALF_M)));
  const nearest = (vehicles) => least(vehicles, (vehicle) => distance(vehicle.at, point));
  const hit = nearest(
    near.filter((vehicle) => vehicle.standing && isOnVehicle(point, vehicle, scene)),
  );
  if (!row && !hit?.zones.length) return say("No zone has a count here.");
  if (changesClass || checking.tool === CHANGE_CLASS) {
    if (!hit) return say("There is no vehicle here to change.");
    const kind = (hit.kind + 1) % data.classes.length;
    setVehicle(hit, scene, kind);
    say(`Changed to ${data.classes[kind]}.`);
  } else if (hit) {
    setVehicle(hit, scene, null);
    say("Removed.");
  } else {
    if (!scene.shows(point)) return say("The scene does not show this ground.");
    // Only its middle brings back a removed box, so that two cars can take a lorry's place.
    const isHit = (vehicle) =>
      vehicle.source === "guess"
        ? isOnVehicle(point, vehicle, scene)
        : distance(point, vehicle.at) < scene.metres(1);
    const offered = nearest(offeredAmong(near, scene).filter(isHit));
    const kind = offered?.kind ?? checking.tool;
    setVehicle(offered ?? { at: point, halves: [0, 0, 0, 0] }, scene, kind);
    say(`Added: ${data.classes[kind]}.`);
  }
  keepWork();
}

function toggleMarks() {
  checking.showsMarks = !checking.showsMarks;
  refresh();
}

function moveCursor(right_m, down_m) {
  const [x, y] = checking.cursor ?? middleOf(mapBounds());
  const scene = shownScenes().at(-1);
  const coarse = Math.max(1, (2 * CHECKING_PX_PER_M) / (mapScale() * scene.unitsPerMetre));
  checking.cursor = [x + scene.metres(right_m * coarse), y + scene.metres(down_m * coarse)];
  panMapOver(checking.cursor);
  followPoint(checking.cursor);
  redrawMap();
}

// Puts the cursor on the square's next vehicle or weak guess, from left to right.
function jumpCursor(direction) {
  if (!checking.square) return;
  const {
    shape,
    row: { scene },
  } = checking.square;
  const near = scene.vehicles.within(grow(shape.bounds, scene.metres(LONGEST_HALF_M)));
  const stops = [...near.filter((vehicle) => vehicle.standing), ...offeredAmong(near, scene)]
    .filter((vehicle) => shape.reaches(vehicle.at, scene.metres(SAVED_MARGIN_M)))
    .sort((a, b) => a.at[0] - b.at[0]);
  if (!stops.length) return say("This square has no vehicle or weak guess.");
  const now = stops.findIndex(
    (vehicle) => checking.cursor && distance(vehicle.at, checking.cursor) < scene.metres(0.05),
  );
  const next = stops.at(now < 0 ? Math.min(direction, 0) : (now + direction) % stops.length);
  checking.cursor = next.at;
  say(
    `${next.standing ? "Counted" : "Not counted"}: ${data.classes[next.kind] ?? "vehicle"}, ${stops.indexOf(next) + 1} of ${stops.length}.`,
  );
  redrawMap();
}
