// The answer that the report opens with: totals, and the fullest and most changed zones.
const RANKED_ZONES = 5;

function makeCard(id, title, figure, ...lines) {
  const notes = lines.filter(Boolean).map((line) => make("p", {}, line));
  return make(
    "div",
    { className: "card", id },
    make("h2", {}, title),
    make("strong", {}, figure),
    ...notes,
  );
}

const having = (list, name) => list.filter((row) => row.get(name) !== null);
const classHeading = (name) => data.table.columns.find((column) => column.name === name)?.heading;

function describeClasses(counted) {
  const parts = data.classColumns
    .filter(classHeading)
    .map((name) => [classHeading(name), sumColumn(counted, name)]);
  return parts.length > 1
    ? parts
        .filter(([, number], i) => number || i < 2)
        .map(([name, number]) => `${name} ${formatWhole(number)}`.replaceAll(" ", "\u00a0"))
        .join(" · ")
    : "";
}

function describeRange(counted) {
  if (having(counted, "count_low").length < counted.length) return "";
  if (counted.some((row) => row.get("count_low") === PENDING)) return "Likely range pending";
  const [low, high] = ["count_low", "count_high"].map((name) =>
    formatWhole(sumColumn(counted, name)),
  );
  return low === high ? "" : `Likely ${low} to ${high}`;
}

function makeTotalCard(counted) {
  if (!counted.length) return makeCard("total", "Vehicles", "No count", "No zone could be seen");
  const total = (counted.some(isUnsure) ? "≈ " : "") + formatWhole(sumColumn(counted, "count"));
  return makeCard("total", "Vehicles", total, describeRange(counted), describeClasses(counted));
}

function makeOccupancyCard(counted) {
  for (const [title, share, spaces, note] of [
    ["Occupancy", "occupancy", "capacity", ""],
    [
      "Estimated occupancy",
      "occupancy_estimate",
      "capacity_estimate",
      "Spaces judged by the busiest date",
    ],
  ]) {
    const known = having(counted, share);
    if (!known.length) continue;
    const all = sumColumn(known, spaces);
    const taken = sumOf(known, (row) => row.get(share) * row.get(spaces));
    const detail = `${formatWhole(taken)} of ${plural(all, "space")}, in ${plural(known.length, "zone")}`;
    return makeCard("occupancy", title, formatPercent(Math.round(taken) / all), detail, note);
  }
  const seen = sumOf(counted, (row) => row.get("area_m2") * row.get("coverage"));
  const why = having(counted, "capacity").length
    ? "Occupancy needs a zone seen whole"
    : "Occupancy needs the zones' capacities";
  return seen
    ? makeCard(
        "occupancy",
        "Vehicles per hectare",
        FORMATS.perHectare(sumColumn(counted, "count") / seen),
        why,
      )
    : null;
}

function makeChangeCard(compared) {
  if (!compared.length) return null;
  const change = sumColumn(compared, "count_change");
  const before = sumColumn(compared, "count") - change;
  const dates = new Set(compared.map((row) => formatDate(row.get("previous_date"))));
  const share = before && change ? `${formatSigned(change / before, formatPercent)}, in` : "In";
  return makeCard(
    "change",
    `Change since ${dates.size > 1 ? "last seen" : [...dates][0]}`,
    formatSigned(change),
    `${share} the ${plural(compared.length, "zone")} seen whole both times`,
    judgeChange(compared),
  );
}

function judgeChange(compared) {
  const sides = [compared, compared.map((row) => row.previous)];
  if (!sides.flat().every((row) => typeof row?.get("count_low") === "number")) return "";
  const [[low, high], [wasLow, wasHigh]] = sides.map((side) => [
    sumColumn(side, "count_low"),
    sumColumn(side, "count_high"),
  ]);
  if (low === high && wasLow === wasHigh) return "";
  return low > wasHigh || high < wasLow ? "More than counting error" : "Within counting error";
}

function makeCoverageCard(shown, counted) {
  const partly = counted.filter((row) => row.get("status") !== "ok").length;
  const unseen = shown.length - counted.length;
  const lines = [
    partly && `${formatWhole(partly)} of them only partly seen`,
    unseen && `${formatWhole(unseen)} could not be counted`,
    zones.length > shown.length &&
      `${formatWhole(zones.length - shown.length)} imaged only on other dates`,
    rowsNotImaged.length && `${formatWhole(rowsNotImaged.length)} in no scene`,
  ];
  const all = zones.length + rowsNotImaged.length;
  const figure =
    formatWhole(counted.length) + (counted.length < all ? ` of ${formatWhole(all)}` : "");
  return makeCard(
    "coverage",
    "Zones counted",
    figure,
    ...(lines.some(Boolean) ? lines : ["Wholly seen"]),
    describeChecked(counted),
  );
}

function describeChecked(counted) {
  if (!counted.some((row) => row.get("checked")) || counted.some(isCorrected)) return "";
  const [checked, seen] = ["checked", "coverage"].map((name) =>
    sumOf(counted, (row) => row.get("area_m2") * row.get(name)),
  );
  return `${formatPercent(checked / seen)} of the ground seen was checked`;
}

// describe(row) gives the bar's length from 0 to 1, its colour, a figure, and a note.
function drawRanking(id, candidates, size, describe) {
  const top = candidates
    .map((row) => [size(row), row])
    .sort((a, b) => b[0] - a[0] || b[1].get("count") - a[1].get("count"))
    .slice(0, RANKED_ZONES);
  byId(id).hidden = !top.length || zones.length < 2;
  refill(
    byId(id).querySelector("ol"),
    top.map(([, row]) => {
      const [length, colour, figure, note] = describe(row, top[0][0]);
      const bar = swatch(colour, "meter");
      bar.style.setProperty("--length", `${100 * Math.min(length, 1)}%`);
      const parts = [
        make("span", { title: row.zone.name }, row.zone.name),
        bar,
        make("b", {}, figure),
        make("small", {}, note),
      ];
      return make(
        "li",
        {},
        make("button", { value: row.number, onclick: () => showRow(row) }, ...parts),
      );
    }),
  );
}

function drawSummary() {
  const shown = [...(state.snapshot?.rows.values() ?? [])];
  const counted = having(shown, "count");
  const compared = having(shown, "count_change");
  const cards = [
    makeTotalCard(counted),
    makeOccupancyCard(counted),
    makeChangeCard(compared),
    makeCoverageCard(shown, counted),
  ];
  byId("cards").replaceChildren(...cards.filter(Boolean));
  byId("fullest-measure").textContent = measure.name.toLowerCase();
  drawRanking(
    "fullest",
    having(shown, measure.column),
    (row) => row.get(measure.column),
    (row) => {
      const value = row.get(measure.column);
      const spaces = row.get("capacity") ?? row.get("capacity_estimate");
      const note =
        describeGap(row) ||
        (spaces ? `${formatCount(row)} of ${formatWhole(spaces)}` : describeCount(row));
      return [value / measure.full, zoneColour(row), measure.format(value), note];
    },
  );
  drawRanking(
    "most-changed",
    compared.filter((row) => row.get("count_change")),
    (row) => Math.abs(row.get("count_change")),
    (row, most) => {
      const change = row.get("count_change");
      const mark = CHANGE_MARKS[row.get("change")] ?? "";
      return [
        Math.abs(change) / most,
        change > 0 ? "#fb9a45" : "#3b8fd9",
        formatSigned(change) + mark,
        `${formatWhole(row.get("count") - change)} to ${formatCount(row)}`,
      ];
    },
  );
}

function drawHeading() {
  const shown = state.snapshot?.scenes ?? [];
  const dates = shown.map((scene) => formatDate(scene.date)).filter(Boolean);
  const when = dates.length ? [...new Set([dates[0], dates.at(-1)])].join(" to ") : "";
  byId("subtitle").textContent = [
    when,
    shown.length === 1 ? shown[0].name : plural(shown.length, "scene"),
  ]
    .filter(Boolean)
    .join(" · ");
  byId("snapshot").selectedIndex = snapshots.indexOf(state.snapshot);
}

byId("snapshot").append(
  ...snapshots.map((snapshot) => make("option", {}, describeSnapshot(snapshot))),
);
byId("snapshot").onchange = ({ target }) => chooseSnapshot(snapshots[target.selectedIndex]);
byId("snapshot-choice").hidden = snapshots.length < 2;
byId("snapshot-name").textContent = scenes.some((scene) => scene.date) ? "Date" : "Scene";
readingParts.push(
  drawHeading,
  onlyOnChange(() => [state.snapshot, steps.at(-1)], drawSummary),
);
