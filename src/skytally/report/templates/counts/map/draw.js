// Drawing scenes, vehicles and zones on a canvas.
const MANY_ZONES = 200;
const look = { showsVehicles: true, showsLabels: true, showsDensity: false, brightness: 0 };

// A canvas that shows the map round `centre`, at `scale` screen pixels to the map's unit.
class Frame {
  constructor(canvas, [width, height], centre, scale) {
    Object.assign(this, {
      width,
      height,
      centre,
      scale,
      context: canvas.getContext("2d", { alpha: false }),
    });
    const size = [width, height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.fillStyle = UNCOUNTED;
    this.context.fillRect(0, 0, width, height);
    this.bounds = [...this.toMap([0, 0]), ...this.toMap([width, height])];
  }

  x(x) {
    return (x - this.centre[0]) * this.scale + this.width / 2;
  }
  y(y) {
    return (y - this.centre[1]) * this.scale + this.height / 2;
  }
  toScreen([x, y]) {
    return [this.x(x), this.y(y)];
  }
  toMap([x, y]) {
    return [
      this.centre[0] + (x - this.width / 2) / this.scale,
      this.centre[1] + (y - this.height / 2) / this.scale,
    ];
  }
  sees(shape) {
    return overlaps(shape.bounds, this.bounds);
  }

  path(rings, path = new Path2D()) {
    for (const ring of rings) {
      path.moveTo(this.x(ring[0]), this.y(ring[1]));
      for (let i = 2; i < ring.length; i += 2) path.lineTo(this.x(ring[i]), this.y(ring[i + 1]));
      path.closePath();
    }
    return path;
  }

  circle(point, radius, path = new Path2D()) {
    const [x, y] = this.toScreen(point);
    path.moveTo(x + radius, y);
    path.arc(x, y, radius, 0, 2 * Math.PI);
    return path;
  }

  fill(path, colour, opacity = 1) {
    Object.assign(this.context, { fillStyle: colour, globalAlpha: opacity }).fill(path, "evenodd");
    this.context.globalAlpha = 1;
  }

  stroke(path, colour, width, dashes = []) {
    this.context.setLineDash(dashes);
    Object.assign(this.context, {
      strokeStyle: colour,
      lineWidth: width,
      lineJoin: "round",
    }).stroke(path);
  }
}

// A picture is decoded when it is first in view. Until then its thumbnail stands in.
function loadImage(picture, size, redraw) {
  const image = (picture[size + "Image"] ??= Object.assign(new Image(), { src: picture[size] }));
  if (!image.complete) image.addEventListener("load", redraw, { once: true });
  return image.complete && image.naturalWidth ? image : null;
}

function drawPictures(frame, scene, redraw) {
  const { context } = frame;
  for (const picture of scene.contents.pictures) {
    if (sideOf(picture.bounds) * frame.scale < 3 || !frame.sees(picture)) continue;
    const [[x0, y0], [x1, y1], , [x3, y3]] = pointsOf(picture.corners).map((point) =>
      frame.toScreen(point),
    );
    const width = Math.hypot(x1 - x0, y1 - y0);
    const height = Math.hypot(x3 - x0, y3 - y0);
    const small = loadImage(picture, "small", redraw);
    const image =
      (small && width > 1.2 * small.naturalWidth && loadImage(picture, "full", redraw)) || small;
    if (!image) continue;
    context.save();
    context.transform(x1 - x0, y1 - y0, x3 - x0, y3 - y0, x0, y0);
    // Each pass over the first lifts the shadows, and leaves white as it is.
    for (let pass = 0; pass < 2 ** look.brightness; pass++) {
      context.drawImage(image, 0, 0, 1 + 0.7 / width, 1 + 0.7 / height); // the excess hides hairlines
      context.globalCompositeOperation = "screen";
    }
    context.restore();
  }
  for (const shape of scene.contents.masked)
    if (frame.sees(shape)) frame.fill(frame.path(shape.rings), MASKED, 0.7);
}

function traceVehicle(frame, vehicle, scene, path) {
  if (isPoint(vehicle))
    return frame.circle(vehicle.at, Math.max(scene.metres(0.9) * frame.scale, 2), path);
  return frame.path([cornersOf(vehicle)], path);
}

// Boxes from close by, dots from further off, and from far off nothing.
function drawVehicles(frame, scene) {
  const perMetre = scene.metres(frame.scale);
  const bounds = grow(frame.bounds, scene.metres(LONGEST_HALF_M));
  if (perMetre < 0.6) return;
  if (perMetre < 1.8) {
    return scene.vehicles.visitCounted(bounds, (x, y, kind) => {
      frame.context.fillStyle = classColour(kind);
      frame.context.fillRect(frame.x(x) - 1, frame.y(y) - 1, 2, 2);
    });
  }
  const shown = scene.vehicles
    .within(bounds)
    .filter((vehicle) => vehicle.standing && (vehicle.zones.length || state.isChecking));
  for (const vehicle of shown) {
    const path = traceVehicle(frame, vehicle, scene);
    if (perMetre > 8) frame.stroke(path, `${INK}80`, 3.5);
    frame.stroke(path, classColour(vehicle.kind), perMetre > 5 ? 1.6 : 1);
    if (state.isChecking && perMetre > 8)
      frame.fill(frame.circle(vehicle.at, 2), classColour(vehicle.kind));
  }
}

// The part of a zone that is under cloud or cannot be read.
function shadeUnclear(frame, { scene, zone: { outline } }, colour, opacity) {
  const shapes = scene.contents.unclear.filter((shape) => overlaps(shape.bounds, outline.bounds));
  if (!shapes.length) return;
  frame.context.save();
  frame.context.clip(frame.path(outline.rings), "evenodd");
  for (const shape of shapes) frame.fill(frame.path(shape.rings), colour, opacity);
  frame.context.restore();
}

// The smaller a zone is on the screen, the stronger its colour. A speck becomes a dot. Over
// density, which has colours of its own, zones are bare outlines.
function drawZones(frame, shown, isOverDensity = false) {
  for (const row of shown) {
    const { outline } = row.zone;
    const side = sideOf(outline.bounds) * frame.scale;
    const colour = zoneColour(row);
    const isChosen = row === state.row && !state.isChecking && shown.length > 1;
    const isSpeck = side < 6;
    const path = isSpeck ? frame.circle(middleOf(outline.bounds), 3) : frame.path(outline.rings);
    if (!isOverDensity && !state.isChecking)
      frame.fill(
        path,
        colour,
        Math.min(Math.max(45 / side, 0.12), colour === NO_FIGURE ? 0.4 : 0.85),
      );
    if (row.get("status") === "partial" && side > 60 && !state.isChecking)
      shadeUnclear(frame, row, MASKED, 0.45);
    if (isChosen) frame.stroke(path, "#fff", 7);
    const dashes = row.get("status") === "ok" || isSpeck ? [] : [7, 5];
    const width = side > 60 ? 2.5 : 1.5;
    if (shown.length < MANY_ZONES) frame.stroke(path, `${INK}99`, width + 1.5, dashes);
    if (shown.length < MANY_ZONES || side > 20 || isOverDensity)
      frame.stroke(path, isOverDensity ? "#3c4a61" : colour, width, dashes);
  }
}

function drawImagery(frame, shown, showsVehicles, redraw) {
  for (const scene of shown.filter((each) => frame.sees(each.footprint))) {
    drawPictures(frame, scene, redraw);
    if (showsVehicles) drawVehicles(frame, scene);
  }
}

// The round number at or below a value: 1, 2 or 5 times a power of ten.
function roundBelow(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [5, 2, 1].find((step) => step * power <= value * 1.000001);
}
