// Keeping the reader's work: in the browser after every step, and in corrections.geojson.
const WORK_KEY = `skytally:work:1:${location.pathname}:${data.scenesId}`;

// `saved` is how many of the steps the last saved file holds; null if it holds one since undone.
const work = { saved: 0, isKept: true };
const hasUnsavedWork = () => work.saved !== steps.length;

function keepWork() {
  if (work.saved > steps.length) work.saved = null;
  const stored = {
    report: data.reportId,
    saved: work.saved,
    steps: steps.map(({ kind, features }) => ({ kind, features })),
  };
  work.isKept = remember("localStorage", WORK_KEY, stored);
  refresh();
}

// If the report was written again meanwhile, only the steps that no file holds carry over.
function restoreWork() {
  while (steps.length) undoStep();
  const stored = recall("localStorage", WORK_KEY) ?? { saved: 0, steps: [] };
  const isSame = stored.report === data.reportId;
  for (const { kind, features } of stored.steps.slice(isSame ? 0 : (stored.saved ?? 0)))
    applyStep(kind, features);
  work.saved = isSame ? stored.saved : 0;
}

function saveWork() {
  const file = new Blob([formatCorrections(listCorrections())], { type: "application/geo+json" });
  make("a", { href: URL.createObjectURL(file), download: "corrections.geojson" }).click();
  work.saved = steps.length;
  keepWork();
}

// Says in words what came of it.
async function loadWork(file) {
  try {
    applyStep("file", parseCorrections(await file.text()));
    if (steps.length === 1) work.saved = 1; // the file holds all the work
    keepWork();
    const { areas, vehicles } = steps.at(-1);
    return `Loaded ${plural(areas.length, "area")} and ${plural(vehicles.length, "vehicle")}.`;
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    return `${file.name} was not loaded: ${error.message}.`;
  }
}

function discardWork() {
  while (steps.length) undoStep();
  work.saved = 0;
  keepWork();
}

// Two tabs of one report share their work, so that neither overwrites the other's.
addEventListener("storage", (event) => {
  if (event.key !== WORK_KEY) return;
  restoreWork();
  refresh();
});
addEventListener(
  "beforeunload",
  (event) => !work.isKept && hasUnsavedWork() && event.preventDefault(),
);
