"""The result of `calibrate`."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from skytally.evaluation.calibration import Calibration
from skytally.files.output import staged_file
from skytally.options import PathLike


@dataclass(frozen=True, repr=False)
class Calibrated:
    """What `calibrate` fitted, and how well that holds on what was left out of the fit.

    Attributes:
        calibration: For `count`.
        errors: Counting errors before and after, each zone counted at the threshold that is best
            for the others. None if the threshold was not fitted.
        intervals: How often the intervals held the reference, and how wide they were.
    """

    calibration: Calibration
    errors: pd.DataFrame | None
    intervals: pd.DataFrame

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with staged_file(path, overwrite) as scratch:
            scratch.write_text(self.calibration.to_json(), "utf-8")

    @property
    def headline(self) -> str:
        model, conf = self.calibration.model, self.calibration.conf
        if conf is not None:
            return f"Threshold for {model}: {conf:g}"
        why = "" if self.errors is None else ", as a fitted one does no better on zones left out"
        return f"Threshold for {model}: its own{why}"

    @property
    def tables(self) -> list[pd.DataFrame]:
        return [table for table in (self.errors, self.intervals) if table is not None]

    def __repr__(self) -> str:
        return "\n\n".join([self.headline, *(t.to_string(index=False) for t in self.tables)])

    def _repr_html_(self) -> str:
        tables = (table.to_html(index=False, na_rep="") for table in self.tables)
        return f"<p>{escape(self.headline)}</p>{''.join(tables)}"
