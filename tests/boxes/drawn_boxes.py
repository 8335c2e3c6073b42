"""Random boxes, and their overlaps as shapely measures them."""

import numpy as np
import shapely
from hypothesis import strategies as st

from skytally.boxes import Detections


def scattered(count, extent, turned=True, seed=0):
    random = np.random.default_rng(seed)
    low, high = [20, 20, 12, 5, 0], [20 + extent, 20 + extent, 18, 8, np.pi * turned]
    return Detections.from_xywhr(
        random.uniform(low, high, (count, 5)), random.uniform(0.25, 1, count)
    )


def overlap_matrix(first, second, metric="iou"):
    a, b = first.polygons()[:, None], second.polygons()[None]
    common, own, other = shapely.area(shapely.intersection(a, b)), shapely.area(a), shapely.area(b)
    return common / {"iou": own + other - common, "ios": np.minimum(own, other)}[metric]


scenes = st.builds(
    scattered, st.integers(0, 50), st.sampled_from([3, 30, 150]), st.booleans(), st.integers(0, 999)
)
