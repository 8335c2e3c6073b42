// Small pictures of a site or a zone. They are drawn one at a time, so that no click waits for them.
const THUMBNAIL_SIZE = [280, 210];
const waitingThumbnails = new Set();

function drawNextThumbnail() {
  const [draw] = waitingThumbnails;
  waitingThumbnails.delete(draw);
  draw?.();
  if (waitingThumbnails.size) setTimeout(drawNextThumbnail);
}

function finishThumbnails() {
  for (const draw of waitingThumbnails) draw();
  waitingThumbnails.clear();
}

function makeThumbnail(bounds, shown, zoneRows) {
  const [width, height] = THUMBNAIL_SIZE;
  const canvas = make("canvas", { width, height });
  const draw = () => {
    if (!canvas.isConnected) return;
    const frame = new Frame(
      canvas,
      THUMBNAIL_SIZE,
      middleOf(bounds),
      scaleToFit(bounds, THUMBNAIL_SIZE, 0.08),
    );
    drawImagery(frame, shown, look.showsVehicles, ask);
    drawZones(frame, zoneRows);
  };
  const ask = () => {
    if (!waitingThumbnails.size) requestAnimationFrame(() => setTimeout(drawNextThumbnail, 30));
    waitingThumbnails.add(draw);
  };
  ask();
  return canvas;
}

function makeTile(value, isChosen, onclick, canvas, title, detail) {
  return make(
    "button",
    { className: "tile", value, onclick, ariaPressed: isChosen },
    canvas,
    make("b", {}, title),
    make("span", {}, detail),
  );
}
