"""Making a full output cap show, where boxes that are not counted have filled it."""

import numpy as np

from skytally.boxes import Detections

SPENT = "(not counted)"
"""The class of rows that took up a model's output without being vehicles."""


def with_spent(found: Detections, taken: int, cap: int | None) -> Detections:
    """What is left of `taken` rows. If those filled the cap, it is made up to that many again."""
    if cap is None or not len(found) < cap <= taken:
        return found
    spent = Detections.from_xyxy(np.zeros((cap - len(found), 4)), classes=[SPENT])
    return Detections.concat([found, spent])
