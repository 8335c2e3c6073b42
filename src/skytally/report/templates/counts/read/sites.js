// Sites that lie too far apart for one map, as pictures to choose from. The busiest come first.
const SITES_AT_ONCE = 12;
let sitesShown = SITES_AT_ONCE;

function rankSites() {
  const imaged = sites
    .map((site) => ({ site, shown: rowsOfSite(site) }))
    .filter(({ shown }) => shown.length);
  return imaged
    .map((each) => ({ ...each, count: sumColumn(each.shown, "count") }))
    .sort((a, b) => b.count - a.count);
}

function drawSites() {
  byId("sites").hidden = sites.length < 2;
  if (sites.length < 2) return;
  const ranked = rankSites();
  const place = ranked.findIndex(({ site }) => site === state.site);
  byId("site-place").textContent =
    place < 0 ? "" : `site ${place + 1} of ${formatWhole(ranked.length)}`;
  byId("more-sites").hidden = ranked.length <= sitesShown;
  byId("sites-shown").textContent =
    ranked.length > sitesShown ? `the busiest ${sitesShown} of ${formatWhole(ranked.length)}` : "";
  refill(
    byId("site-tiles"),
    ranked.slice(0, sitesShown).map(({ site, shown, count }) => {
      const gap = shown.every((row) => row.get("status") === "ok") ? "" : ", not wholly seen";
      const detail = shown.some((row) => row.isCounted)
        ? plural(count, "vehicle") + gap
        : "No count";
      const choose = () => {
        chooseSite(site);
        byId("map").scrollIntoView({ block: "nearest" });
      };
      return makeTile(
        sites.indexOf(site),
        site === state.site,
        choose,
        makeThumbnail(site.bounds, scenesOfSite(site), shown),
        site.name,
        detail,
      );
    }),
  );
}

byId("more-sites").onclick = () => {
  sitesShown += 2 * SITES_AT_ONCE;
  drawSites();
};
readingParts.push(drawSites);
