// Plane geometry on the map, whose y runs down. A point is [x, y], a ring is [x, y, x, y, ...],
// and bounds are [left, top, right, bottom].
const HAIR = 0.01;

function boundsOf(rings) {
  const bounds = [Infinity, Infinity, -Infinity, -Infinity];
  for (const ring of rings) {
    for (let i = 0; i < ring.length; i++) {
      bounds[i % 2] = Math.min(bounds[i % 2], ring[i]);
      bounds[2 + (i % 2)] = Math.max(bounds[2 + (i % 2)], ring[i]);
    }
  }
  return bounds;
}

const overlaps = (a, b) => a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3];
const within = ([x, y], bounds) =>
  x >= bounds[0] && x <= bounds[2] && y >= bounds[1] && y <= bounds[3];
const grow = (bounds, by) => [bounds[0] - by, bounds[1] - by, bounds[2] + by, bounds[3] + by];
const around = (point, radius) => grow([...point, ...point], radius);
const intersect = (a, b) => a.map((edge, i) => (i < 2 ? Math.max : Math.min)(edge, b[i]));
const middleOf = (bounds) => [(bounds[0] + bounds[2]) / 2, (bounds[1] + bounds[3]) / 2];
const sideOf = (bounds) => Math.max(bounds[2] - bounds[0], bounds[3] - bounds[1]);
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const pointsOf = (ring) =>
  Array.from({ length: ring.length / 2 }, (_, i) => [ring[2 * i], ring[2 * i + 1]]);

// The item for which measure(item) is least; undefined if there are none.
function least(items, measure) {
  let best;
  let lowest = Infinity;
  for (const item of items) {
    const value = measure(item);
    if (value < lowest) [best, lowest] = [item, value];
  }
  return best;
}

// The middles of the cells of an n by n grid.
function gridOver([left, top, right, bottom], n) {
  const along = (from, to, i) => from + ((to - from) * (i + 0.5)) / n;
  return Array.from({ length: n * n }, (_, i) => [
    along(left, right, i % n),
    along(top, bottom, Math.floor(i / n)),
  ]);
}

function ringArea(ring) {
  let sum = 0;
  for (let i = 2; i + 3 < ring.length; i += 2) {
    sum +=
      (ring[i] - ring[0]) * (ring[i + 3] - ring[1]) -
      (ring[i + 2] - ring[0]) * (ring[i + 1] - ring[1]);
  }
  return Math.abs(sum) / 2;
}

// Polygons that do not overlap, each a list of closed rings: its outside, then its holes.
class Shape {
  constructor(polygons) {
    this.polygons = polygons;
    this.rings = polygons.flat();
    this.bounds = boundsOf(this.rings);
  }

  static ofBounds([left, top, right, bottom]) {
    return new Shape([[[left, top, left, bottom, right, bottom, right, top, left, top]]]);
  }

  get area() {
    return this.polygons.reduce(
      (sum, [outside, ...holes]) =>
        holes.reduce((left, hole) => left - ringArea(hole), sum + ringArea(outside)),
      0,
    );
  }

  holds(point) {
    if (!within(point, this.bounds)) return false;
    const [x, y] = point;
    let inside = false;
    for (const ring of this.rings) {
      for (let i = 0; i + 3 < ring.length; i += 2) {
        const x0 = ring[i];
        const y0 = ring[i + 1];
        const x1 = ring[i + 2];
        const y1 = ring[i + 3];
        if (y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)) inside = !inside;
      }
    }
    return inside;
  }

  // How far a point is outside the shape. It is negative inside.
  signedDistance(point) {
    let nearest = Infinity;
    for (const ring of this.rings) {
      for (let i = 0; i + 3 < ring.length; i += 2) {
        const x = point[0] - ring[i];
        const y = point[1] - ring[i + 1];
        const dx = ring[i + 2] - ring[i];
        const dy = ring[i + 3] - ring[i + 1];
        const along = Math.min(Math.max((x * dx + y * dy) / (dx * dx + dy * dy) || 0, 0), 1);
        nearest = Math.min(nearest, (x - along * dx) ** 2 + (y - along * dy) ** 2);
      }
    }
    return Math.sqrt(nearest) * (this.holds(point) ? -1 : 1);
  }

  reaches(point, margin) {
    return within(point, grow(this.bounds, margin)) && this.signedDistance(point) <= margin;
  }

  // Points spread over the part of the shape that is within some bounds.
  sample(n, bounds = this.bounds) {
    if (!overlaps(bounds, this.bounds)) return [];
    return gridOver(intersect(bounds, this.bounds), n).filter((point) => this.holds(point));
  }

  // The part within some bounds.
  within([left, top, right, bottom]) {
    return this.cut(([x]) => x - left)
      .cut(([x]) => right - x)
      .cut(([, y]) => y - top)
      .cut(([, y]) => bottom - y);
  }

  // The part where side(point), a linear function, is not negative. What is as thin as a hair is
  // left out, since rounding could turn it inside out.
  cut(side) {
    const cutRing = (ring) => {
      const points = pointsOf(ring);
      const kept = [];
      for (let i = 0; i + 1 < points.length; i++) {
        const [a, b] = [points[i], points[i + 1]];
        const [here, next] = [side(a), side(b)];
        if (here >= 0) kept.push(...a);
        const share = here / (here - next);
        if (here >= 0 !== next >= 0)
          kept.push(a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]));
      }
      const apart = pointsOf(kept)
        .filter((point, i, all) => distance(point, all.at(i - 1)) > HAIR)
        .flat();
      return [...apart, ...apart.slice(0, 2)];
    };
    const hasArea = (ring) => ring.length > 6 && ringArea(ring) > HAIR * sideOf(boundsOf([ring]));
    const polygons = this.polygons.map((rings) => rings.map(cutRing));
    return new Shape(
      polygons.filter((rings) => hasArea(rings[0])).map((rings) => rings.filter(hasArea)),
    );
  }
}
