// Orders two cells: numbers by value, text naturally, and empty ones last in either direction.
const collator = new Intl.Collator(undefined, { numeric: true });
function compareCells(a, b, direction) {
  const missing = (value) => value === null || value === "";
  if (missing(a) || missing(b)) return missing(a) - missing(b);
  return direction * (isNaN(a) || isNaN(b) ? collator.compare(a, b) : a - b);
}

// Makes a heading a button, which calls sort(1) for ascending and sort(-1) for descending in turn.
function makeSortable(heading, sort) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.onclick = () => {
    const ascending = heading.ariaSort !== "ascending";
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = ascending ? "ascending" : "descending";
    sort(ascending ? 1 : -1);
  };
}

for (const heading of document.querySelectorAll("table.sortable th")) {
  makeSortable(heading, (direction) => {
    const body = heading.closest("table").tBodies[0];
    const text = (row) => row.cells[heading.cellIndex].textContent;
    body.append(...[...body.rows].sort((a, b) => compareCells(text(a), text(b), direction)));
  });
}
