// Zones' labels, and the scale bar. A label lies wholly on the map, and never on another label or
// a neighbouring zone. Where it cannot lie on its own zone, a line leads there.
const MOST_LABELS = 40;
const LONGEST_NAME = 28;
const LINE_PX = 16;
const LABEL_FONT = "12.5px Inter, system-ui, sans-serif";
const LABEL_OFFSETS = [
  [0, 0],
  ...[1, 2, 3, 4, 5, 7, 9].flatMap((far) =>
    [
      [0, -1],
      [0, 1],
      [1, 0],
      [-1, 0],
      [1, -1],
      [-1, -1],
      [1, 1],
      [-1, 1],
    ].map(([x, y]) => [22 * far * x, 16 * far * y]),
  ),
];

// The lines of a zone's label: in full, and for a tight place.
function labelTexts(row) {
  const { name } = row.zone;
  const gap = describeGap(row);
  const short =
    name.length > LONGEST_NAME
      ? `${name.slice(0, LONGEST_NAME / 2 - 1)}…${name.slice(-LONGEST_NAME / 2)}`
      : name;
  if (!row.isCounted) return [[short, gap], [gap]];
  const figures = gap ? `${formatCount(row)} in the ${gap}` : describeCount(row);
  return [[short, figures], [gap ? figures : formatCount(row)]];
}

// Returns the labels, each with its row, lines and box on the screen. `taken` are boxes to keep off.
function placeLabels(frame, shown, taken) {
  const labels = [];
  const screen = grow([0, 0, frame.width, frame.height], -4);
  const wanted = shown.length > MOST_LABELS ? shown.filter((row) => row === state.row) : shown;
  frame.context.font = `600 ${LABEL_FONT}`;
  for (const row of wanted.toSorted(
    (a, b) => (b === state.row) - (a === state.row) || a.zone.outline.area - b.zone.outline.area,
  )) {
    const { outline } = row.zone;
    const inView = outline.sample(15, intersect(frame.bounds, row.scene.footprint.bounds));
    const isAtEdge = !pointsOf(outline.bounds).every((corner) => within(corner, frame.bounds));
    if (!inView.length || (isAtEdge && sideOf(boundsOf(inView)) * frame.scale < 40)) continue;
    const middle = middleOf(boundsOf(inView));
    const point = least(
      inView,
      (each) => outline.signedDistance(each) + distance(each, middle) / 4,
    );
    const anchor = frame.toScreen(point);
    const neighbours = shown
      .map((other) => other.zone.outline)
      .filter((other) => !other.holds(point));
    const isFree = (box) => {
      if (
        !pointsOf(box).every((corner) => within(corner, screen)) ||
        taken.some((other) => overlaps(grow(box, 2), other))
      )
        return false;
      const ground = pointsOf(box).flatMap((corner) => frame.toMap(corner));
      return !neighbours.some(
        (other) => overlaps(other.bounds, ground) && other.sample(6, ground).length,
      );
    };
    for (const lines of labelTexts(row)) {
      const width = Math.max(...lines.map((line) => frame.context.measureText(line).width)) + 16;
      const height = lines.length * LINE_PX + 6;
      const boxAt = ([x, y]) => [
        anchor[0] + x - width / 2,
        anchor[1] + y - height / 2,
        anchor[0] + x + width / 2,
        anchor[1] + y + height / 2,
      ];
      // A label would hide a zone that is smaller than itself.
      const hidesZone = (box) =>
        outline.area * frame.scale ** 2 < 4 * width * height && within(anchor, grow(box, 8));
      const box = LABEL_OFFSETS.map(boxAt).find((each) => !hidesZone(each) && isFree(each));
      if (!box) continue;
      labels.push({ row, lines, box, anchor });
      taken = [...taken, box];
      break;
    }
  }
  return labels;
}

function drawLabels(frame, labels) {
  const { context } = frame;
  for (const { box, anchor } of labels.filter((label) => !within(label.anchor, label.box))) {
    const leader = frame.path([[...frame.toMap(anchor), ...frame.toMap(middleOf(box))]]);
    frame.stroke(leader, INK, 3);
    frame.stroke(leader, "#fff", 1);
  }
  for (const {
    row,
    lines,
    box: [left, top, right, bottom],
  } of labels) {
    Object.assign(context, { fillStyle: `${INK}dd` }).fillRect(
      left,
      top,
      right - left,
      bottom - top,
    );
    Object.assign(context, { fillStyle: zoneColour(row) }).fillRect(left, top, 4, bottom - top);
    lines.forEach((line, i) => {
      context.font = `${i === lines.length - 1 ? 600 : 400} ${LABEL_FONT}`;
      Object.assign(context, { fillStyle: "#fff" }).fillText(
        line,
        left + 10,
        top + LINE_PX * (i + 1) - 1,
      );
    });
  }
}

// Returns its box on the screen.
function drawScaleBar(frame, scene) {
  const { context, height } = frame;
  const perMetre = scene.metres(frame.scale);
  const metres = roundBelow(100 / perMetre);
  const width = Math.max(metres * perMetre, 44) + 12;
  Object.assign(context, { fillStyle: "#ffffffdd" }).fillRect(8, height - 36, width, 28);
  Object.assign(context, { fillStyle: INK, font: LABEL_FONT }).fillRect(
    14,
    height - 15,
    metres * perMetre,
    3,
  );
  context.fillText(metres < 1000 ? `${metres} m` : `${metres / 1000} km`, 14, height - 20);
  return [8, height - 36, 8 + width, height - 8];
}
