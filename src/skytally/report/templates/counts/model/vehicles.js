// A scene's vehicles: the model's, its weak guesses, and those that corrections put there.
//
// A vehicle has its centre `at`, `halves` (half of each of two sides; zeros for a point), its class
// as `kind`, the `zones` that it counts in, and whether it is `standing`, that is, counted now.
// One that is in the corrections has its GeoJSON `feature`.
const SAME_VEHICLE_M = 1.5;
const LONGEST_HALF_M = 20;

const isPoint = (vehicle) => vehicle.halves.every((value) => value === 0);

function cornersOf({ at: [x, y], halves: [ax, ay, bx, by] }) {
  return [
    [-1, -1],
    [1, -1],
    [1, 1],
    [-1, 1],
    [-1, -1],
  ].flatMap(([a, b]) => [x + a * ax + b * bx, y + a * ay + b * by]);
}
const boxOf = (vehicle) => new Shape([[cornersOf(vehicle)]]);

// Whether a point marks this vehicle, and not another beside it.
function isOnVehicle(point, vehicle, scene) {
  const gap = distance(point, vehicle.at);
  return (
    gap <= scene.metres(SAME_VEHICLE_M) ||
    (gap <= Math.hypot(...vehicle.halves) * 1.5 && boxOf(vehicle).holds(point))
  );
}

function decode(text, Type) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Type(bytes.buffer);
}

// The model's boxes stay packed, from left to right, and become objects when they are asked for.
class VehicleSet {
  static #STRIP = 32;
  #unpacked = new Map();
  #added = new Map(); // by vertical strip

  constructor(packed) {
    [this.origin, this.step] = [packed.origin, packed.step];
    this.centres = decode(packed.centres, Float32Array);
    this.halves = decode(packed.halves, Int16Array);
    this.kinds = decode(packed.kinds, Uint16Array);
    this.isGuess = decode(packed.isGuess, Uint8Array);
    this.zoneStarts = decode(packed.zoneStarts, Uint32Array);
    this.zones = decode(packed.zones, Uint32Array);
  }

  add(vehicle) {
    const strip = Math.floor(vehicle.at[0] / VehicleSet.#STRIP);
    if (!this.#added.has(strip)) this.#added.set(strip, new Set());
    this.#added.get(strip).add(vehicle);
  }

  delete(vehicle) {
    this.#added.get(Math.floor(vehicle.at[0] / VehicleSet.#STRIP)).delete(vehicle);
  }

  // Standing or not.
  within(bounds) {
    const found = this.#addedWithin(bounds);
    this.#visitPacked(bounds, (i, x, y) => found.push(this.#unpack(i, x, y)));
    return found;
  }

  // Calls visit(x, y, kind) for those that count in a zone, without making an object of each.
  visitCounted(bounds, visit) {
    this.#visitPacked(bounds, (i, x, y) => {
      const standing = this.#unpacked.get(i)?.standing ?? !this.isGuess[i];
      if (standing && this.zoneStarts[i] < this.zoneStarts[i + 1]) visit(x, y, this.kinds[i]);
    });
    for (const { at, kind, standing, zones } of this.#addedWithin(bounds))
      if (standing && zones.length) visit(...at, kind);
  }

  #addedWithin(bounds) {
    const near = [...this.#added].filter(
      ([strip]) =>
        (strip + 1) * VehicleSet.#STRIP >= bounds[0] && strip * VehicleSet.#STRIP <= bounds[2],
    );
    return near.flatMap(([, vehicles]) =>
      [...vehicles].filter((vehicle) => within(vehicle.at, bounds)),
    );
  }

  #visitPacked([left, top, right, bottom], visit) {
    const { centres, origin } = this;
    let first = 0;
    let last = this.kinds.length;
    while (first < last) {
      const middle = (first + last) >> 1;
      if (origin[0] + centres[2 * middle] < left) first = middle + 1;
      else last = middle;
    }
    for (let i = first; i < this.kinds.length; i++) {
      const x = origin[0] + centres[2 * i];
      const y = origin[1] + centres[2 * i + 1];
      if (x > right) break;
      if (y >= top && y <= bottom) visit(i, x, y);
    }
  }

  #unpack(i, x, y) {
    if (!this.#unpacked.has(i)) {
      this.#unpacked.set(i, {
        at: [x, y],
        halves: Array.from(this.halves.subarray(4 * i, 4 * i + 4), (value) => value * this.step),
        kind: this.kinds[i],
        zones: Array.from(
          this.zones.subarray(this.zoneStarts[i], this.zoneStarts[i + 1]),
          (position) => zoneAt.get(position),
        ),
        standing: !this.isGuess[i],
        source: this.isGuess[i] ? "guess" : "model",
      });
    }
    return this.#unpacked.get(i);
  }
}

// The model's weak guesses and removed vehicles, among some, that no standing vehicle has replaced.
function offeredAmong(vehicles, scene) {
  const standing = vehicles.filter((vehicle) => vehicle.standing);
  const isFree = (vehicle) => !standing.some((other) => isOnVehicle(vehicle.at, other, scene));
  return vehicles.filter(
    (vehicle) => !vehicle.standing && vehicle.source !== "corrections" && isFree(vehicle),
  );
}
