// The reader's corrections, as steps that can be undone.
//
// Every step, be it a click, a confirmed square or a loaded file, is a list of features that say
// "this ground holds just these vehicles". The page applies them by the command's own rule, so
// that the two agree.
const ROUNDING_M = 0.1;
const SAVED_MARGIN_M = 0.5;
const SPOT_M = 3;

const steps = [];
const applied = { areas: [], vehicles: [], others: [] }; // what the command had been given already

function adoptAppliedCorrections() {
  const { areas, vehicles, others } = readFeatures(data.corrections.features);
  for (const area of areas) area.scene.areas.push(area);
  Object.assign(applied, { areas, others });
  for (const { at, scene, feature } of vehicles) {
    const counted = findReplaced(at, scene);
    if (!counted || counted.feature) applied.others.push({ feature });
    else applied.vehicles.push(Object.assign(counted, { feature }));
  }
}

// The vehicle that one of the corrections at this point stands for: the nearest, if near enough.
function findReplaced(point, scene) {
  const near = scene.vehicles.within(around(point, scene.metres(LONGEST_HALF_M)));
  const known = near.filter((vehicle) => vehicle.standing || vehicle.source === "model");
  const nearest = least(
    known,
    (vehicle) => distance(vehicle.at, point) + (vehicle.standing ? 0 : scene.metres(0.02)),
  );
  return nearest && isOnVehicle(point, nearest, scene) ? nearest : undefined;
}

function standingOn(shape, scene, margin_m) {
  const margin = scene.metres(margin_m);
  return scene.vehicles
    .within(grow(shape.bounds, margin))
    .filter((vehicle) => vehicle.standing && shape.reaches(vehicle.at, margin));
}

// A box that the command counted keeps the zones that the command found for it. Those of a weak
// guess are only where its centre lies, whatever the rule.
function findZones(vehicle, scene) {
  const close = scene.metres(0.005);
  const isSame = (other) =>
    other.source === "model" &&
    other.halves.every((value, i) => Math.abs(value - vehicle.halves[i]) < close);
  const same = scene.vehicles.within(around(vehicle.at, close)).find(isSame);
  const { zones, unsure } = same
    ? { zones: same.zones, unsure: [] }
    : assignVehicle(vehicle, scene);
  const near = () => scene.countedRows(around(vehicle.at, scene.metres(5))).map((row) => row.zone);
  return { zones, unsure: vehicle.isRough ? near() : unsure };
}

function rowsUnder({ shape, scene }) {
  const meets = (a, b) => a.sample(5, b.bounds).some((point) => b.holds(point));
  return scene.countedRows(shape.bounds).filter((row) => meets(shape, row.zone.outline));
}

// `kind` is "spot", "square" or "file".
function applyStep(kind, features) {
  const { areas, vehicles, others } = readFeatures(features);
  const dropped = [];
  const drop = (vehicle, scene) =>
    vehicle?.standing && dropped.push(Object.assign(vehicle, { scene, standing: false }));
  for (const { at, scene } of vehicles) drop(findReplaced(at, scene), scene);
  for (const area of areas) {
    for (const vehicle of standingOn(area.shape, area.scene, ROUNDING_M)) drop(vehicle, area.scene);
    area.scene.areas.push(Object.assign(area, { isSpot: kind === "spot" }));
  }
  for (const vehicle of vehicles) {
    vehicle.scene.vehicles.add(
      Object.assign(vehicle, findZones(vehicle, vehicle.scene), { standing: true }),
    );
  }
  const step = { kind, features, areas, vehicles, others, dropped };
  steps.push(step);
  tallyStep(step, 1);
}

function undoStep() {
  const step = steps.pop();
  for (const vehicle of step.vehicles) vehicle.scene.vehicles.delete(vehicle);
  for (const vehicle of step.dropped) vehicle.standing = true;
  for (const area of step.areas) area.scene.areas.pop();
  tallyStep(step, -1);
  return step;
}

function tallyStep({ areas, vehicles, dropped, others }, sign) {
  const changed = new Set();
  const tallyOf = (row) => {
    changed.add(row);
    return (row.tally ??= { total: 0, byKind: data.classes.map(() => 0), marks: 0, doubts: 0 });
  };
  for (const [list, change] of [
    [vehicles, sign],
    [dropped, -sign],
  ]) {
    for (const { scene, zones, unsure = [], kind } of list) {
      for (const tally of zones.map((zone) => tallyOf(scene.rows.get(zone)))) {
        tally.total += change;
        tally.marks += sign;
        if (kind >= 0) tally.byKind[kind] += change;
      }
      for (const zone of unsure) tallyOf(scene.rows.get(zone)).doubts += change;
    }
  }
  for (const row of areas.flatMap(rowsUnder)) tallyOf(row).marks += sign;
  // The command keeps the model's vehicles under a mask, which the page does not follow.
  const hidesVehicle = ({ shape, scene }) =>
    shape &&
    scene.vehicles
      .within(shape.bounds)
      .some(({ at, source }) => source === "model" && shape.holds(at));
  for (const row of others.filter(hidesVehicle).flatMap(rowsUnder)) tallyOf(row).doubts += sign;
  for (const zone of new Set([...changed].map((row) => row.zone))) recountZone(zone);
}

// The features that say a shape holds the vehicles now on it, less one and with one more. Masks
// keep what the scene does not show from passing for empty.
function describeGround(shape, scene, removed, addedFeature) {
  const kept = standingOn(shape, scene, SAVED_MARGIN_M).filter((vehicle) => vehicle !== removed);
  const unseen = scene.unseen
    .filter((each) => overlaps(each.bounds, shape.bounds))
    .map((each) => each.within(shape.bounds));
  const masks = unseen.flatMap((each) => shapeFeatures("mask", each, scene));
  const features = [
    ...shapeFeatures("area", shape, scene),
    ...masks,
    ...kept.map((vehicle) => vehicleFeature(vehicle, scene)),
  ];
  return addedFeature ? [...features, addedFeature] : features;
}

// Gives a vehicle, a weak guess or a bare point a class; or with null, removes it. That claims only
// a spot of ground as checked.
function setVehicle(vehicle, scene, kind) {
  const spot = Shape.ofBounds(around(vehicle.at, scene.metres(SPOT_M / 2)));
  applyStep(
    "spot",
    describeGround(
      spot,
      scene,
      vehicle,
      kind === null ? null : vehicleFeature(vehicle, scene, kind),
    ),
  );
}

const confirmGround = (shape, scene) => applyStep("square", describeGround(shape, scene));

// All that corrections.geojson holds, each thing once.
function listCorrections() {
  const all = (part) => [applied, ...steps].flatMap((step) => step[part]);
  const isNeeded = ({ isSpot, shape, scene }) =>
    !isSpot ||
    !scene.areas.some((area) => !area.isSpot && area.shape.holds(middleOf(shape.bounds)));
  const once = (items) => [
    ...new Map(items.map(({ feature }) => [JSON.stringify(feature), feature])).values(),
  ];
  const vehicles = all("vehicles").filter((vehicle) => vehicle.standing);
  return [
    ...once(all("areas").filter(isNeeded)),
    ...vehicles.map((vehicle) => vehicle.feature),
    ...once(all("others")),
  ];
}
