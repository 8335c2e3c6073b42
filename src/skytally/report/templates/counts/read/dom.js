// Making elements. Children that are not elements become text, so users' text is never markup.
const byId = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function swatch(colour, className = "swatch") {
  const element = make("i", { className });
  element.style.setProperty("--colour", colour);
  return element;
}

// Replaces what an element holds. The keyboard's focus stays on the button of the same `value`.
function refill(element, children) {
  const focused = element.contains(document.activeElement)
    ? document.activeElement.value
    : undefined;
  element.replaceChildren(...children);
  if (focused !== undefined)
    [...element.querySelectorAll("button")]
      .find((button) => button.value === focused)
      ?.focus({ preventScroll: true });
}

// Wraps a function so that it runs only when one of the things that it shows is another.
function onlyOnChange(listShown, draw) {
  let before = null;
  return (...given) => {
    const now = listShown(...given);
    if (before?.length !== now.length || now.some((each, i) => each !== before[i])) draw(...given);
    before = now;
  };
}

// Whether the page is being laid out for paper.
let isPrinting = false;
