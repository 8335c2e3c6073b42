// Vehicles per hectare, in square cells whose size follows the zoom.
function drawDensity(frame, shown, zoneRows) {
  const unitsPerMetre = state.site.zones[0].rows[0].scene.unitsPerMetre;
  const metres = Math.max(roundBelow(20 / frame.scale / unitsPerMetre), 10);
  const side = metres * unitsPerMetre;
  const [left, top] = frame.bounds.map((edge) => Math.floor(edge / side));
  const stride = 4096;
  const bounds = [left * side, top * side, frame.bounds[2] + side, frame.bounds[3] + side];
  const rowsOf = Map.groupBy(
    zoneRows.filter((row) => row.isCounted),
    (row) => row.scene,
  );
  const cells = new Map();
  for (const scene of shown.filter((each) => rowsOf.has(each))) {
    // Only ground that was counted is white, so that the rest does not pass for empty.
    frame.context.save();
    frame.context.clip(frame.path(scene.footprint.rings), "evenodd");
    for (const row of rowsOf.get(scene)) frame.fill(frame.path(row.zone.outline.rings), "#fff");
    frame.context.restore();
    for (const shape of scene.unseen)
      if (frame.sees(shape)) frame.fill(frame.path(shape.rings), UNCOUNTED);
    for (const row of rowsOf.get(scene).filter((each) => each.get("status") === "partial"))
      shadeUnclear(frame, row, UNCOUNTED, 1);
    const own = new Map();
    scene.vehicles.visitCounted(bounds, (x, y) => {
      const cell = (Math.floor(x / side) - left) * stride + Math.floor(y / side) - top;
      own.set(cell, (own.get(cell) ?? 0) + 1);
    });
    // Where scenes overlap, they show the same vehicles.
    for (const [cell, vehicles] of own) cells.set(cell, Math.max(vehicles, cells.get(cell) ?? 0));
  }
  const size = side * frame.scale + 0.5;
  for (const [cell, vehicles] of cells) {
    frame.context.fillStyle = colourOn(DENSITY, (vehicles * 1e4) / metres ** 2);
    frame.context.fillRect(
      frame.x((left + Math.floor(cell / stride)) * side),
      frame.y((top + (cell % stride)) * side),
      size,
      size,
    );
  }
  byId("density-cell").textContent = `in cells of ${formatWhole(metres)} m. Grey was not counted.`;
}
