"""`train`: train or fine-tune a detector."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytally.datasets import Dataset
from skytally.options import PathLike, TrainOptions, check_keywords, document_options
from skytally.training.run import train_model

if TYPE_CHECKING:
    from skytally.training.builtin.predict import Validation


@document_options(TrainOptions)
def train(
    dataset: PathLike | Dataset, output: PathLike, *, overwrite: bool = False, **options: Any
) -> TrainingResult:
    """Train a detector. Called again after a kill, it resumes.

    >>> labels, quick = "demo/synthetic_truth.gpkg", {"steps": 1, "conf": 0.4}
    >>> skytally.train("demo/synthetic.tif", "tuned", labels=labels, settings=quick).model.name
    'model.onnx'

    Args:
        dataset: Anything that `read_dataset` reads. Its `test` split is never used.
        output: The folder for the model, its curves and `run.json`.
        overwrite: Replace another run in that folder.
    """
    check_keywords(options, TrainOptions)
    model, before, after = train_model(dataset, Path(output), TrainOptions(**options), overwrite)
    return TrainingResult(model, Path(output), before, after)


@dataclass(frozen=True)
class TrainingResult:
    """A trained model.

    Attributes:
        model: What `--model`, `model=` and `init=` take.
        folder: Where the curves and `run.json` are.
        before, after: For the built-in network, how the starting and the trained model did.
    """

    model: Path
    folder: Path
    before: Validation | None = None
    after: Validation | None = None

    def __str__(self) -> str:
        lines = []
        if self.after:
            lines.append(f"On {self.after.vehicles:,} validation vehicles:")
            lines += [f"  before: {self.before}"] if self.before else []
            lines.append(f"  after:  {self.after}")
            lines += [self.after.judge_against(self.before)] if self.before else []
        return "\n".join([*lines, f"Model: {self.model}"])

    def _repr_html_(self) -> str:
        from skytally.report.page import data_uri

        html, curves = f"<pre>{escape(str(self))}</pre>", self.folder / "curves.png"
        if curves.exists():
            html += f'<img alt="Losses" src="{data_uri(curves.read_bytes(), "image/png")}">'
        return html
