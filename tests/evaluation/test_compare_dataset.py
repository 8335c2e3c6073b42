"""`compare` on a dataset's own split, and its tables for a paper."""

import warnings
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from drawn import Bright, draw, lattice

import skytally
from skytally import Dataset, Detections
from skytally.datasets import ImageInfo, write_dataset
from skytally.datasets.dataset import with_boxes
from skytally.errors import DataWarning, InputError
from skytally.report.latex import write_latex


class Level(Bright):
    def find(self, window):
        found = super().find(window).horizontal()
        return replace(found, score=np.where(np.arange(len(found)) % 5, 0.9, 0.3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Slanted cars, whose stated boxes are looser than their outlines."""
    top, cars = tmp_path_factory.mktemp("splits"), lattice(200, 200)
    cv2.imwrite(path := top / "a.png", draw(200, 200, [(x, y, 30) for x, y in cars]))
    images = [ImageInfo(f"{s}.png", 200, 200, path, 0.3, split=s) for s in ("train", "val", "test")]
    outlines = Detections.from_xywhr([(x, y, 15, 6, np.pi / 6) for x, y in cars], classes=["car"])
    outlines = with_boxes(outlines, outlines.xyxy + np.array([-2.7, -2.7, 2.7, 2.7]))
    labels = Detections.concat([outlines.with_columns(image=image.name) for image in images])
    write_dataset(Dataset(tuple(images), labels), top / "cars")
    return top / "cars"


def scenes_of(result):
    return result.tables["zone_errors"]["scene"].tolist()


def test_only_the_test_split_is_scored_unless_another_is_named(folder):
    assert scenes_of(skytally.compare(folder, [Level()])) == ["test"]
    assert scenes_of(skytally.compare([folder / "test.json"], [Level()])) == ["test"]
    assert scenes_of(skytally.compare(folder, [Level()], truth=folder, split="val")) == ["val"]
    for truth in (folder, folder / "test.json"):
        with pytest.warns(DataWarning, match="Of 3 scenes, the 1 test images"):
            assert scenes_of(skytally.compare(folder / "images", [Level()], truth=truth)) == [
                "test"
            ]


def test_its_saved_boxes_score_and_count_the_same_everywhere(folder, tmp_path):
    first = skytally.compare(folder, {"level": Level()}, conf=0.5)
    first.save(tmp_path)
    saved, keys = tmp_path / "boxes_level.gpkg", ["map50", "map75", "map", "f1"]
    expected = first.tables["models"].iloc[0]
    assert (expected["count"], expected["map75"]) == (20, 0)
    again = skytally.compare(folder, [saved]).tables["models"].iloc[0]
    scored = skytally.evaluate_boxes(folder, saved).summary.iloc[0]
    for row in (again, scored):
        assert row[keys].tolist() == pytest.approx(expected[keys].tolist())
    counted = skytally.count(folder / "images/test.png", gsd_m=0.3, detections=saved)
    assert counted.table["count"].tolist() == [20]
    assert "level & 0.500 & 0.200" in (tmp_path / "tables.tex").read_text()


def test_classes_that_cannot_match_are_named_and_can_be_mapped(folder):
    truth = skytally.read_dataset(folder).split("test")
    kinds = np.arange(len(truth.labels)) % 2
    found = replace(truth.labels, class_id=kinds, classes=("car", "large"))
    truth = replace(truth, labels=replace(found, classes=("Car", "Bus")))
    with pytest.raises(InputError, match="large, which cannot match the labels' bus"):
        skytally.evaluate_boxes(truth, found)
    assert (
        skytally.evaluate_boxes(truth, found, class_map="Car=car,Bus=large").summary["f1"][0] == 1
    )


def test_a_name_stays_text_in_latex(tmp_path):
    table = pd.DataFrame({"model": [r"\input{x} 5% a_b"], "global_rel_error": [-0.01234]})
    write_latex({"models": table}, tmp_path)
    row = r"\textbackslash{}input\{x\} 5\% a\_b & $-$0.012 \\"
    assert row in (tmp_path / "tables.tex").read_text().splitlines()


@pytest.mark.parametrize("splits", [("val", "test"), ("test", "val"), ("", "")])
def test_namesakes_keep_their_own_labels_and_boxes(tmp_path, splits):
    images, labels = [], []
    for top, count, split in zip("ab", (5, 20), splits, strict=True):
        (tmp_path / top).mkdir()
        cars = lattice(200, 200)[:count]
        cv2.imwrite(path := tmp_path / top / "0.png", draw(200, 200, cars))
        images.append(ImageInfo(f"{top}/0.png", 200, 200, path, 0.3, split=split))
        boxes = Detections.from_xywhr([(x, y, 15, 6, 0) for x, y in cars], classes=["car"])
        labels.append(boxes.with_columns(image=images[-1].name))
    truth = Dataset(tuple(images), Detections.concat(labels))
    first = skytally.compare(truth, {"own": Bright()})
    assert ("test split" in first.findings()[-1]) == bool(splits[0])
    saved = first.save(tmp_path / "out").with_name("boxes_own.gpkg")
    with warnings.catch_warnings(action="ignore"):
        by_path = skytally.compare([image.path for image in images], [Bright()], truth=truth)
    expected = [n for n, split in zip((5, 20), splits, strict=True) if split != "val"]
    for result in (first, by_path, skytally.compare(truth, [saved])):
        rows = result.tables["zone_errors"]
        assert rows["reference"].tolist() == rows["count"].tolist() == expected
