// Which zones a vehicle of the corrections counts in. This is the rule of zones/assignment.py.
//
// The command works in the scene's CRS and the page on its map, so a vehicle within a few
// centimetres of a limit could go either way. Such zones are returned as `unsure`.
const SLIVER = 0.01;

function assignVehicle(vehicle, scene) {
  const zones = [];
  const unsure = [];
  if (!scene.shows(vehicle.at)) return { zones, unsure };
  const { assign, ratio, buffer_m } = data.rule;
  const buffer = scene.metres(buffer_m);
  const box = boxOf(vehicle);
  const byCentre = assign === "centroid" || isPoint(vehicle);
  const gaps = new Map();
  for (const { zone } of scene.countedRows(grow(box.bounds, scene.metres(1)))) {
    const { outline } = zone;
    const bending = scene.onEarth ? sideOf(outline.bounds) ** 2 / (4 * EARTH_RADIUS_M) : 0;
    const slack = scene.metres(0.01) + 0.012 * buffer + bending;
    const gap = outline.signedDistance(vehicle.at);
    let spare;
    let error = slack; // how far the vehicle is past the limit, and how well that is known
    if (byCentre) spare = buffer - gap;
    else if (assign === "intersects") spare = buffer - gapBetween(box, outline);
    else if (Math.abs(gap - buffer) > sideOf(box.bounds)) spare = buffer - gap;
    else [spare, error] = [shareOf(box, (point) => outline.reaches(point, buffer)) - ratio, 0.03];
    if (spare >= 0) zones.push(zone);
    if (Math.abs(spare) < error) unsure.push(zone);
    gaps.set(zone, { gap: Math.max(gap, 0), slack });
  }
  return assign === "centroid" ? keepNearest(zones, unsure, gaps) : { zones, unsure };
}

// Among zones that only touch, a vehicle counts in the nearest.
function keepNearest(zones, unsure, gaps) {
  zones.sort((a, b) => gaps.get(a).gap - gaps.get(b).gap || a.position - b.position);
  const beats = (better, zone) => {
    const shared = sharedShare(better.outline, zone.outline);
    const { gap, slack } = gaps.get(zone);
    const isTie = gap > 0 && gap - gaps.get(better).gap < slack;
    if (isTie || Math.abs(shared - SLIVER) < SLIVER / 2) unsure.push(better, zone);
    return shared < SLIVER;
  };
  return {
    zones: zones.filter((zone, i) => !zones.slice(0, i).some((better) => beats(better, zone))),
    unsure,
  };
}

// The share of a shape where isIn(point).
function shareOf(shape, isIn, bounds = shape.bounds) {
  const n = 100;
  const [left, top, right, bottom] = intersect(bounds, shape.bounds);
  const points = shape.sample(n, bounds);
  const inside = points.filter(isIn).length;
  if (bounds === shape.bounds) return inside / points.length;
  return ((inside / n ** 2) * (right - left) * (bottom - top)) / shape.area;
}

// The share of the smaller of two shapes that is in the other.
function sharedShare(a, b) {
  const [small, large] = a.area < b.area ? [a, b] : [b, a];
  return overlaps(a.bounds, b.bounds)
    ? shareOf(small, (point) => large.holds(point), large.bounds)
    : 0;
}

// How far a box is from a shape, to a centimetre or so. It is negative where they overlap.
function gapBetween(box, shape) {
  const corners = pointsOf(box.rings[0]);
  const steps = 40;
  const near = grow(box.bounds, sideOf(box.bounds));
  const alongSides = corners
    .slice(1)
    .flatMap((to, i) =>
      Array.from({ length: steps }, (_, n) =>
        to.map((end, axis) => end + ((corners[i][axis] - end) * n) / steps),
      ),
    );
  const gaps = alongSides.map((point) => shape.signedDistance(point));
  for (const point of shape.rings.flatMap(pointsOf))
    if (within(point, near)) gaps.push(box.signedDistance(point));
  return least(gaps, (gap) => gap);
}
