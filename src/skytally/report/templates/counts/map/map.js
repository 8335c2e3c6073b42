// The map. Leaflet keeps the view and reads the gestures; one canvas shows what is in view.
const map = L.map("map", {
  crs: L.CRS.Simple,
  minZoom: -16,
  maxZoom: 6,
  zoomSnap: 0,
  zoomAnimation: false,
  inertia: false,
  boxZoom: false,
  trackResize: false,
  attributionControl: false,
}).setView([0, 0], 0);
const ZOOM_BUTTONS = [0, 0, 48, 80];
const toLatLng = ([x, y]) => L.latLng(-y, x);
const fromLatLng = ({ lat, lng }) => [lng, -lat];
const mapScale = () => 2 ** map.getZoom();
const mapBounds = () =>
  [[0, 0], map.getSize()].flatMap((pixel) => fromLatLng(map.containerPointToLatLng(pixel)));

// The scale at which some bounds fill a picture, less a margin, without blowing a small zone up.
function scaleToFit(bounds, [width, height], margin) {
  return (
    (1 - margin) * Math.min(width / (bounds[2] - bounds[0]), height / (bounds[3] - bounds[1]), 22)
  );
}

function fitMap(bounds, margin = 0.12) {
  map.invalidateSize();
  const { x, y } = map.getSize();
  map.setView(
    toLatLng(middleOf(bounds)),
    Math.log2(scaleToFit(bounds, [x || 600, y || 400], margin)),
    { animate: false },
  );
}

const panMapOver = (point) => map.panInside(toLatLng(point), { padding: [40, 40], animate: false });

// Shows a row's zone on the map, and the map on the screen.
function showRow(row) {
  fitMap(row.zone.bounds);
  chooseRow(row);
  byId("map").scrollIntoView({ block: "nearest" });
}

const painted = { isStale: false, labels: [] };
function redrawMap() {
  if (!painted.isStale) requestAnimationFrame(drawMap);
  painted.isStale = true;
}

function drawMap() {
  painted.isStale = false;
  const { x, y } = map.getSize();
  if (!x || !y || !state.site) return;
  const frame = new Frame(byId("map-canvas"), [x, y], middleOf(mapBounds()), mapScale());
  const shown = shownScenes();
  const zoneRows = shownRows().filter((row) => frame.sees(row.zone.outline));
  const showsDensity = look.showsDensity && !state.isChecking;
  if (showsDensity) drawDensity(frame, shown, zoneRows);
  else
    drawImagery(
      frame,
      shown,
      state.isChecking ? checking.showsMarks : look.showsVehicles,
      redrawMap,
    );
  drawZones(frame, zoneRows, showsDensity);
  if (state.isChecking) drawChecking(frame, shown);
  const scaleBar = drawScaleBar(frame, (zoneRows[0] ?? state.site.zones[0].rows[0]).scene);
  painted.labels =
    look.showsLabels && !state.isChecking
      ? placeLabels(frame, zoneRows, [scaleBar, ZOOM_BUTTONS])
      : [];
  drawLabels(frame, painted.labels);
}

// Chooses the zone whose label is at a point, or the smallest zone there, or none.
function chooseAt(point) {
  const { x, y } = map.latLngToContainerPoint(toLatLng(point));
  const near = shownRows().filter((row) => row.zone.outline.reaches(point, 4 / mapScale()));
  const labelled = painted.labels.find((label) => within([x, y], label.box));
  chooseRow(labelled?.row ?? least(near, (row) => row.zone.outline.area) ?? null);
}

// While the page is being read, the wheel and one finger scroll it. Ctrl and two fingers move the
// map. While checking, the map has the window and all gestures.
function setMapGestures() {
  for (const handler of [map.keyboard, map.doubleClickZoom])
    handler[state.isChecking ? "disable" : "enable"]();
  map.invalidateSize();
}
byId("map-frame").addEventListener(
  "wheel",
  (event) => {
    if (!state.isChecking && !event.ctrlKey && !event.metaKey) event.stopPropagation();
  },
  { capture: true, passive: true },
);
byId("map-frame").addEventListener(
  "pointerdown",
  (event) => {
    map.dragging[state.isChecking || event.pointerType === "mouse" ? "enable" : "disable"]();
  },
  { capture: true },
);

map.on("move zoom", redrawMap);
map.on("dragend", () => state.isChecking && followPoint(middleOf(mapBounds())));
map.on("click", ({ latlng, originalEvent }) => {
  if (!state.isChecking) return chooseAt(fromLatLng(latlng));
  checking.cursor = null;
  correctAt(fromLatLng(latlng), originalEvent.shiftKey);
});
map.on("contextmenu", ({ latlng }) => state.isChecking && correctAt(fromLatLng(latlng), true));
byId("map").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !state.isChecking && event.target === byId("map"))
    chooseAt(middleOf(mapBounds()));
});
new ResizeObserver(() => isPrinting || (map.invalidateSize(), redrawMap())).observe(byId("map"));
