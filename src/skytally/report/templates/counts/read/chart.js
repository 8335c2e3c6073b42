// A chart of counts over time. It is drawn at the width that it has, so its text keeps its size.
const CHANGE_MARKS = { up: " ▲", down: " ▼" };
const dayOf = (date) => date.split("T")[0];

// The middle of a year, a month, or a span of two.
function timeOf(date) {
  const ends = date
    .split("/")
    .map((end) => Date.parse(end + ({ 4: "-07-02", 7: "-15" }[end.length] ?? "")));
  return (ends[0] + ends.at(-1)) / 2;
}

// Points have date, count, low, high, change, isPartial and isChosen. `limit` has a name and value.
function drawChart(chart, width, points, limit) {
  const add = (tag, attributes, text = "") => {
    const element = chart.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
  };
  const [height, left, right, bottom, margin] = [220, 56, 72, 192, 20];
  chart.replaceChildren();
  chart.setAttribute("viewBox", `0 0 ${width} ${height}`);
  chart.ariaLabel = points
    .map((point) => `${formatDate(point.date)}: ${formatWhole(point.count)}`)
    .join("; ");
  const times = points.map((point) => timeOf(point.date));
  const first = Math.min(...times);
  const span = Math.max(...times) - first;
  const most =
    1.15 * Math.max(limit?.value ?? 0, 4, ...points.map((point) => point.high ?? point.count));
  const x = (i) =>
    left + margin + (span ? (times[i] - first) / span : 0.5) * (width - left - margin - right);
  const y = (count) => bottom - (count / most) * (bottom - 8);
  const across = (count, className) =>
    add("line", { class: className, x1: left, x2: width, y1: y(count), y2: y(count) });

  for (let tick = 0; tick <= most; tick += Math.max(roundBelow(most / 2.5), 1)) {
    across(tick, "grid");
    add(
      "text",
      { class: "axis", x: left - 6, y: y(tick) + 4, "text-anchor": "end" },
      formatWhole(tick),
    );
  }
  if (limit) across(limit.value, "limit");
  add("polyline", {
    points: points.flatMap((point, i) => (point.isPartial ? [] : [x(i), y(point.count)])).join(" "),
  });
  points.forEach((point, i) => {
    if (point.low !== null)
      add("line", { class: "interval", x1: x(i), x2: x(i), y1: y(point.low), y2: y(point.high) });
    add("circle", {
      class: point.isPartial ? "partial" : "",
      cx: x(i),
      cy: y(point.count),
      r: point.isChosen ? 6 : 4,
    });
  });

  // The chosen date is labelled first, and the others where there is room.
  const labelled = [];
  const room = 8 * Math.max(5, ...points.map((point) => dayOf(point.date).length));
  for (const [i, point] of [...points.entries()].sort((a, b) => b[1].isChosen - a[1].isChosen)) {
    const fits = labelled.every((other) => Math.abs(x(i) - other) >= room);
    const text = (fits ? formatWhole(point.count) : "") + (CHANGE_MARKS[point.change] ?? "");
    if (text) add("text", { class: "value", x: x(i) + 7, y: y(point.count) - 8 }, text);
    if (!fits) continue;
    add(
      "text",
      {
        class: "axis",
        x: Math.min(Math.max(x(i), room / 2), width - room / 2),
        y: bottom + 20,
        "text-anchor": "middle",
      },
      dayOf(point.date),
    );
    labelled.push(x(i));
  }
}
