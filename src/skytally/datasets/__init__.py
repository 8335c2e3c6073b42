"""Labelled imagery: one type, with a reader and a writer per format.

Importing this package needs only numpy and msgspec. The libraries for maps load when a file calls
for them.
"""

from skytally.datasets.cdsi import consolidate
from skytally.datasets.classes import map_classes
from skytally.datasets.dataset import Dataset, Drop, ImageInfo
from skytally.datasets.images import load_image, open_pixels
from skytally.datasets.read import read_dataset
from skytally.datasets.splits import split_dataset
from skytally.datasets.tiling import tile_dataset
from skytally.datasets.write import write_dataset

__all__ = [
    "Dataset",
    "Drop",
    "ImageInfo",
    "consolidate",
    "load_image",
    "map_classes",
    "open_pixels",
    "read_dataset",
    "split_dataset",
    "tile_dataset",
    "write_dataset",
]
