// The squares to check. Each has a `row` of the table, and a `shape`, which is cut to its zone.
const MOST_SQUARES = 2000;
const SLIVER_M2 = 25;

// The most doubtful first, as in to_check.gpkg.
const queue = data.queue.outline.map((polygons, i) => ({
  row: scenes[data.queue.scene[i]].rows.get(zoneAt.get(data.queue.zone[i])),
  shape: new Shape(polygons),
}));

// Where a point is on a zone's lattice, in squares.
function toLattice([x, y], { lattice: [x0, y0, ux, uy, vx, vy] }) {
  const area = ux * vy - uy * vx;
  return [((x - x0) * vy - (y - y0) * vx) / area, ((y - y0) * ux - (x - x0) * uy) / area];
}

function cutSquare(row, cell) {
  let shape = row.zone.reach.within(row.scene.footprint.bounds);
  for (const axis of [0, 1]) {
    const from = (point) => toLattice(point, row.zone)[axis] - cell[axis];
    shape = shape.cut(from).cut((point) => 1 - from(point));
  }
  return shape.polygons.length ? { row, cell, shape } : null;
}

// The row that a correction at a point belongs to: of the top scene there, and the smallest zone.
function findRowToCheck(point) {
  const scene = shownScenes().findLast((each) => each.footprint.holds(point));
  if (!scene) return undefined;
  const near = scene
    .countedRows(around(point, scene.metres(1)))
    .filter((row) => row.zone.reach.reaches(point, scene.metres(1)));
  const holding = near.filter((row) => row.zone.outline.holds(point));
  return least(holding.length ? holding : near, (row) => row.zone.outline.area);
}

function findSquareAt(point) {
  const row = findRowToCheck(point);
  return row ? cutSquare(row, toLattice(point, row.zone).map(Math.floor)) : null;
}

// The squares of a zone that its scene shows, to and fro.
function listSquares(row) {
  const near = Shape.ofBounds(intersect(row.zone.reach.bounds, row.scene.footprint.bounds));
  const [left, top, right, bottom] = boundsOf(
    pointsOf(near.rings[0]).map((point) => toLattice(point, row.zone)),
  ).map(Math.floor);
  const squares = [];
  for (let j = top; j <= bottom && squares.length < MOST_SQUARES; j++) {
    const line = Array.from({ length: right - left + 1 }, (_, i) => cutSquare(row, [left + i, j]));
    const shown = line.filter(
      (square) => square && testPointsOf(square).some((point) => row.scene.shows(point)),
    );
    squares.push(...((j - top) % 2 ? shown.reverse() : shown));
  }
  return joinSlivers(squares, SLIVER_M2 * row.scene.unitsPerMetre ** 2);
}

// A sliver along the zone's edge is no stop of its own, but goes with a square beside it.
function joinSlivers(squares, leastArea) {
  const { slivers = [], large = [] } = Object.groupBy(squares, ({ shape }) =>
    shape.area < leastArea ? "slivers" : "large",
  );
  const joined = slivers.filter((sliver) => {
    const beside = large.find(({ cell }) => distance(cell, sliver.cell) === 1);
    if (beside) beside.shape = new Shape([...beside.shape.polygons, ...sliver.shape.polygons]);
    return beside;
  });
  return squares.filter((square) => !joined.includes(square));
}

const testPointsOf = ({ shape }) => [...shape.sample(8), ...shape.rings.flatMap(pointsOf)];

function isChecked(square) {
  const { scene } = square.row;
  const near = scene.areas.filter((area) => overlaps(area.shape.bounds, square.shape.bounds));
  return (
    near.length > 0 &&
    testPointsOf(square).every((point) =>
      near.some((area) => area.shape.reaches(point, scene.metres(ROUNDING_M))),
    )
  );
}
