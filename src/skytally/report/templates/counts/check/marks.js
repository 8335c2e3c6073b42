// What checking adds to the map: weak guesses, checked ground, the square in hand and the cursor.
const CHECKED = "#35c6ff";
const GUESS = "#ffe27a";
const REMOVED = "#ff5a4d";

function drawChecking(frame, shown) {
  const { square, cursor, showsMarks } = checking;
  for (const scene of showsMarks ? shown.filter((each) => frame.sees(each.footprint)) : []) {
    for (const { shape } of scene.areas.filter((area) => !area.isSpot && frame.sees(area.shape))) {
      const path = frame.path(shape.rings);
      frame.fill(path, CHECKED, isCloseEnough(scene) ? 0.1 : 0.5);
      frame.stroke(path, CHECKED, 1);
    }
  }
  const scene = shown.at(-1);
  if (showsMarks && isCloseEnough(scene)) drawOffered(frame, scene);
  if (square) {
    const outline = frame.path(square.shape.rings);
    const outside = new Path2D(outline);
    outside.rect(0, 0, frame.width, frame.height);
    frame.fill(outside, INK, 0.25);
    frame.stroke(outline, INK, 4);
    frame.stroke(outline, isChecked(square) ? CHECKED : "#fff", 2);
  }
  if (cursor) {
    const [x, y] = frame.toScreen(cursor);
    const cross = new Path2D(`M${x - 14} ${y}h10m8 0h10M${x} ${y - 14}v10m0 8v10`);
    frame.stroke(cross, INK, 5);
    frame.stroke(cross, "#fff", 2);
  }
}

function drawOffered(frame, scene) {
  for (const vehicle of offeredAmong(
    scene.vehicles.within(grow(frame.bounds, scene.metres(LONGEST_HALF_M))),
    scene,
  )) {
    const [x, y] = frame.toScreen(vehicle.at);
    const isGuess = vehicle.source === "guess";
    const path = isGuess
      ? traceVehicle(frame, vehicle, scene)
      : new Path2D(`M${x - 5} ${y - 5}l10 10m0 -10l-10 10`);
    frame.stroke(path, `${INK}40`, 3);
    if (isGuess) frame.stroke(path, GUESS, 1.2, [4, 4]);
    else frame.stroke(path, REMOVED, 2);
  }
}
