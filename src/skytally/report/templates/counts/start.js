// Opening the page where the reader left it, and laying it out for paper.
const PLACE_KEY = `skytally:place:1:${location.pathname}:${data.reportId}`;

function keepPlace() {
  const { snapshot, site, zone, row } = state.isChecking ? whereReaderWas.chosen : state;
  const { tour, stop } = checking;
  remember("sessionStorage", PLACE_KEY, {
    snapshot: snapshots.indexOf(snapshot),
    site: sites.indexOf(site),
    zone: zone?.position,
    row: row?.number,
    tour: state.isChecking ? { stop, row: tour === queue ? undefined : tour[0]?.row.number } : null,
  });
}

function restorePlace(place) {
  state.snapshot = snapshots[place?.snapshot] ?? state.snapshot;
  state.site = sites[place?.site] ?? rankSites()[0].site;
  [state.zone, state.row] = [zoneAt.get(place?.zone) ?? null, allRows[place?.row] ?? null];
  fitMap((state.zone ?? state.site).bounds);
  if (!place?.tour) return refresh();
  startChecking(allRows[place.tour.row]);
  goToStop(place.tour.stop);
}

for (const [event, value] of [
  ["beforeprint", true],
  ["afterprint", false],
]) {
  addEventListener(event, () => {
    if (state.isChecking) stopChecking();
    isPrinting = byId("method").open = value;
    drawTable();
    if (!scenes.length) return;
    drawSeries();
    drawMap();
    finishThumbnails();
  });
}

if (scenes.length) {
  const place = recall("sessionStorage", PLACE_KEY);
  adoptAppliedCorrections();
  restoreWork();
  readingParts.push(keepPlace);
  checkingParts.push(keepPlace);
  restorePlace(place);
} else {
  for (const element of document.querySelectorAll("#map-section, #table-section"))
    element.hidden = true;
  drawSummary();
}
