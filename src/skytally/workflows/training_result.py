"""The result of `train`."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from skytally.training.validation import Validation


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
        return "\n".join([*lines, f"Model: {self.model}"])

    def _repr_html_(self) -> str:
        from skytally.report.page import data_uri

        html, curves = f"<pre>{escape(str(self))}</pre>", self.folder / "curves.png"
        if curves.exists():
            html += f'<img alt="Losses" src="{data_uri(curves.read_bytes(), "image/png")}">'
        return html
