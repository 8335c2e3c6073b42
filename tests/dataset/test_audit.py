import json
from collections import Counter
from dataclasses import replace

import pytest
from dataset.miniatures import boxes_dataset, picture, text

from skytally import audit_labels
from skytally.datasets import ImageInfo, read_dataset, write_dataset
from skytally.datasets.audit import draw_stratified_sample
from skytally.errors import InputError


def test_the_papers_audit(tmp_path, cli):
    def labelling(numbers, shift):
        boxes = [[] for _ in range(215)]
        for n in numbers:
            boxes[n % 215].append([n // 215 * 18 + shift, 0, n // 215 * 18 + 10 + shift, 8])
        return [(f"VME{image:04}.png", each) for image, each in enumerate(boxes)]

    crowd = labelling([*range(5496), *range(5664, 5671)], 1)
    crowd.append(("unaudited.png", [[0, 0, 9, 9]]))
    write_dataset(boxes_dataset(crowd), tmp_path / "crowd", "vme")
    write_dataset(boxes_dataset(labelling(range(5664), 0)), tmp_path / "again.json")
    command = "dataset", "audit", tmp_path / "crowd", "--reference", tmp_path / "again.json"
    scores = json.loads(cli(*command, "--json").out)
    assert [scores[key] for key in ("true_positives", "false_positives", "false_negatives")] == [
        5496,
        7,
        168,
    ]
    assert [round(scores[key], 3) for key in ("precision", "recall", "f1")] == [0.999, 0.970, 0.984]
    assert cli(*command).out.split()[-3:] == ["0.999", "0.970", "0.984"]


def test_the_sample_is_seeded_and_in_proportion_with_every_stratum_in_it():
    cities = ["Doha"] * 3000 + ["Riyadh"] * 1279 + ["Muscat"] * 3
    images = [(ImageInfo(f"{n}.png", 9, 9, fields={"City": c}), []) for n, c in enumerate(cities)]
    samples = [
        draw_stratified_sample(boxes_dataset(images), by=["city"], seed=s).images for s in (0, 0, 1)
    ]
    assert samples[0] == samples[1] != samples[2]
    assert Counter(i.fields["City"] for i in samples[0]) == {"Doha": 150, "Riyadh": 64, "Muscat": 1}
    with pytest.raises(InputError, match="Choose from city"):
        draw_stratified_sample(boxes_dataset(images), by=["town"])


def test_draw_label_again_and_score_per_stratum(tmp_path, cli):
    paths = [picture(tmp_path / f"set/{number}.png") for number in range(40)]
    images = [(ImageInfo(path.name, 64, 48, path), [[4, 4, 14, 10]]) for path in paths]
    write_dataset(boxes_dataset(images), tmp_path / "set/labels.json")
    rows = "".join(f"{number};{'Doha' if number < 30 else 'Muscat'}\r\n" for number in range(40))
    table = text(tmp_path / "cities.csv", "\ufeffImage;City\r\n" + rows)
    flags = "dataset", "audit", tmp_path / "set", "--by", "city", "--fields", table
    assert cli(*flags, "-o", tmp_path / "sample", "--share", 0.1, "--to", "yolo").code == 0
    sample = read_dataset(tmp_path / "sample")
    assert (len(sample.images), len(sample.labels)) == (4, 0)
    for image in sample.images:
        line = "0 .14 .15 .16 .12" if image.fields["city"] == "Doha" else "0 .8 .8 .1 .1"
        text(tmp_path / f"sample/labels/{image.stem}.txt", line)
    scores = json.loads(cli(*flags, "--reference", tmp_path / "sample", "--json").out)
    assert {row["group"]: (row["images"], row["f1"]) for row in scores["groups"]} == {
        "Doha": (3, 1),
        "Muscat": (1, 0),
    }


def test_points_match_by_distance_and_only_labelled_ground_counts():
    image = ImageInfo("a.png", 200, 100, gsd_m=0.5)
    checked = boxes_dataset([(image, [[10, 10, 20, 14], [50, 10, 60, 14], [150, 10, 160, 14]])])
    half = (((0, 0), (100, 0), (100, 100), (0, 100)),)
    points = boxes_dataset(
        [(replace(image, labelled_area=half), [[18, 12, 18, 12], [60, 12, 60, 12]])]
    )
    points = replace(points, labels=points.labels.with_columns(point_only=True))
    overall = audit_labels(checked, points).overall
    assert (overall.true_positives, overall.false_positives, overall.false_negatives) == (1, 1, 1)
    with pytest.raises(InputError, match="same files"):
        audit_labels(checked, boxes_dataset([("b.png", [])]))
