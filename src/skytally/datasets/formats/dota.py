"""DOTA: `x1 y1 ... x4 y4 class difficult` in pixels, after an optional header."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from skytally.datasets.classes import use_class_list
from skytally.datasets.dataset import Dataset
from skytally.datasets.formats.collector import Collector
from skytally.datasets.formats.records import Sidecar, write_label_files, write_sidecar
from skytally.datasets.source import NUMBER, DatasetFiles, read_text, split_label_lines

CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle"),
    *("large-vehicle", "ship", "tennis-court", "basketball-court", "storage-tank"),
    *("soccer-ball-field", "roundabout", "harbor", "swimming-pool", "helicopter"),
    *("container-crane", "airport", "helipad"),
)

_HEADER = re.compile(r"(?i)(imagesource|gsd|acquisition dates?)\s*:")
_GSD = re.compile(r"(?i)\bgsd\s*:\s*(\d*[.,]?\d+)")


def read(source: DatasetFiles) -> Dataset:
    sidecar = Sidecar(source.root)
    spelled = {_one_word(name).lower(): name for name in sidecar.classes}
    collector = Collector(source, "dota", sidecar.classes)
    files = source.files(".txt")
    meta = {path.stem: path for path in files if "meta" in source.relative(path).parts}
    files = [path for path in files if meta.get(path.stem) != path]
    for file in _choose_label_files(source, files, collector):
        text = read_text(file)
        gsd = _GSD.search(text[:500] + "\n" + (read_text(m) if (m := meta.get(file.stem)) else ""))
        collector.add_image(
            file, file.stem, ".png", gsd_m=(gsd and float(gsd[1].replace(",", "."))) or None
        )
        for number, fields in split_label_lines(text):
            try:
                flagged = len(fields) > 9 and bool(NUMBER.fullmatch(fields[-1]))
                name = " ".join(fields[8 : -1 if flagged else None])
                if not name:
                    raise ValueError
                difficult = flagged and float(fields[-1]) != 0
                collector.add_label(
                    fields[:8], spelled.get(name.lower(), name), difficult=difficult
                )
            except ValueError:
                if not _HEADER.match(" ".join(fields)):
                    collector.drop_line(file, number, "eight coordinates and a class")
    dataset = sidecar.restore(collector.finish())
    return dataset if sidecar.classes else use_class_list(dataset, CLASSES)


def _choose_label_files(
    source: DatasetFiles, files: list[Path], collector: Collector
) -> list[Path]:
    """Of several label sets, the latest oriented one."""

    def rank(path: Path) -> tuple[bool, list[str]]:
        folders = str(source.relative(path).parent).lower()
        return "hbb" not in folders, sorted(re.findall(r"v(\d\.\d)", folders))[-1:]

    labelled = [path for path in files if "label" in str(source.relative(path).parent).lower()]
    files = labelled or [path for path in files if not path.stem.lower().startswith("readme")]
    return collector.choose_label_files(files, rank)


def _one_word(name: str) -> str:
    return "-".join(name.split())


def write(dataset: Dataset, folder: Path) -> None:
    labels = dataset.labels
    names = np.array([_one_word(name) for name in labels.classes], object)[labels.class_id]
    write_label_files(
        dataset,
        "%.10g " * 8 + "%s %d",
        [*labels.corners.reshape(-1, 8).round(4).T, names, labels.columns["difficult"]],
        lambda split: folder / split / "labelTxt",
    )
    write_sidecar(dataset, folder, "dota")
