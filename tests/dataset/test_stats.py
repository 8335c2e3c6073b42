import json
from dataclasses import replace

import numpy as np
import pytest
from dataset import miniatures as mini

from skytally import dataset_stats
from skytally.datasets import consolidate, read_dataset
from skytally.report.datasets import map_figure, size_figure

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")


def test_counts_per_class_and_split(tmp_path, cli):
    report = json.loads(cli("dataset", "stats", mini.vme(tmp_path / "vme"), "--json").out)
    assert [tuple(row.values())[1:] for row in report["classes"]] == [
        ("train", "all", 1, 1),
        ("train", "Bus", 1, 1),
        ("val", "all", 1, 1),
        ("val", "Car", 1, 1),
        ("test", "all", 1, 2),
        ("test", "Car", 1, 1),
        ("test", "Truck", 1, 1),
        ("unsplit", "all", 1, 0),
    ]
    [overview] = report["overview"]
    assert [overview[key] for key in ("empty_images", "per_image_max", "median_area_px2")] == [
        1,
        2,
        238,
    ]


def test_the_report_overlays_datasets_and_keeps_names_as_text(tmp_path):
    xview = replace(read_dataset(mini.xview(tmp_path / "x")), name="<script>$a^$")
    stats = dataset_stats([xview, mini.vme(tmp_path / "=vme"), mini.boxes_dataset([("a.png", [])])])
    page = stats.save(tmp_path / "out").read_text()
    assert "&lt;script&gt;$a^$" in page
    assert page.count("data:image/jpeg") == 2
    assert page.count("data:image/png") == 3
    assert "\n'=vme," in (tmp_path / "out/overview.csv").read_text()
    assert "&lt;script&gt;" in stats._repr_html_() and "&lt;script&gt;" in xview._repr_html_()


def test_histograms_are_densities_and_the_map_shows_each_image(tmp_path):
    datasets = [read_dataset(make(tmp_path / make.__name__)) for make in (mini.xview, mini.vme)]
    lines = [patch for patch in size_figure(datasets).axes[0].patches if not patch.get_fill()]
    areas = [(line.get_data().values * np.diff(line.get_data().edges)).sum() for line in lines]
    assert areas == pytest.approx([1, 1])
    assert map_figure(datasets).axes[0].collections[0].get_offsets().tolist() == [[3, 45], [4, 45]]
    assert map_figure(datasets[1:]) is None


def test_a_joined_dataset_is_compared_by_source(tmp_path):
    joined = consolidate([mini.vme(tmp_path / "a"), mini.dota(tmp_path / "b")])
    assert dataset_stats(joined).overview["dataset"].tolist() == ["dota", "vme"]
    assert dataset_stats([joined, joined]).overview["dataset"].tolist() == ["CDSI (1)", "CDSI (2)"]
