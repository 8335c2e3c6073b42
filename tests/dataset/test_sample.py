import itertools
import json

import numpy as np
import pytest
import rasterio
import shapely
from dataset.miniatures import WhiteBoxes, geotiff, text

from skytally import sample_chips
from skytally.datasets import load_image, read_dataset
from skytally.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")


def noise(side=400):
    return np.random.default_rng(0).integers(30, 120, (side, side, 3), np.uint8)


def names(dataset):
    return [image.name for image in dataset.images]


@pytest.mark.parametrize("seed", range(4))
def test_chips_lack_no_pixel_do_not_overlap_and_keep_their_place(tmp_path, seed):
    pixels = noise(640)
    pixels[np.add.outer(range(640), range(640)) < 333] = 0
    scene = geotiff(tmp_path / "scene.tif", pixels)
    with pytest.warns(DataWarning, match="of 999 chips"):
        chips = sample_chips(scene, tmp_path / "out", count=999, size_px=100, seed=seed)
    assert len(chips.images) > 20
    outlines = []
    for image in read_dataset(tmp_path / "out").images:
        with rasterio.open(image.path) as chip, rasterio.open(scene) as whole:
            assert chip.crs == whole.crs
            assert (chip.read() == whole.read(window=whole.window(*chip.bounds))).all()
            outlines.append(shapely.box(*chip.bounds))
        assert load_image(image).rgb.all()
    assert not any(a.intersection(b).area for a, b in itertools.combinations(outlines, 2))


def test_chips_are_seeded_and_shared_among_the_scenes(tmp_path):
    scenes = [
        geotiff(tmp_path / f"{name}.tif", noise(side)) for name, side in (("a", 400), ("b", 130))
    ]
    runs = [
        names(sample_chips(scenes, tmp_path / f"out{run}", count=10, size_px=64, seed=seed))
        for run, seed in enumerate([1, 1, 2])
    ]
    assert runs[0] == runs[1] != runs[2]
    assert "".join(sorted(name[0] for name in runs[0])) == "aaaaaabbbb"


def test_scenes_are_filtered_by_their_imd_files_and_stac_items(tmp_path, cli):
    imd = "BEGIN_GROUP = IMAGE_1\n\tcloudCover = {};\n\tmeanOffNadirViewAngle = {};\nEND;\n"
    for name, cloud, angle in [("good", 0.19, 29.9), ("cloudy", 0.2, 5), ("oblique", 0, 30)]:
        geotiff(tmp_path / f"in/{name}.tif", noise(100))
        text(tmp_path / f"in/{name}.IMD", imd.format(cloud, angle))
    for name, cloud, gsd_m in [("clear", 3, 0.5), ("hazy", 45, 0.5), ("coarse", 3, 0.6)]:
        geotiff(tmp_path / f"in/{name}.tif", noise(100), gsd_m)
        properties = {
            "datetime": "2020-01-02T03:04:05Z",
            "eo:cloud_cover": cloud,
            "view:off_nadir": 9,
        }
        assets = {"visual": {"href": f"./{name}.tif", "type": "image/tiff", "roles": ["visual"]}}
        item = {"stac_version": "1.0.0", "type": "Feature", "id": name, "links": []}
        text(
            tmp_path / f"in/{name}.json",
            json.dumps({**item, "properties": properties, "assets": assets}),
        )
    result = cli(
        "dataset", "sample", tmp_path / "in", "-o", tmp_path / "out", "--size", 64, "--json"
    )
    assert {drop["example"]: drop["cause"] for drop in json.loads(result.out)["dropped"]} == {
        "cloudy": "20% cloud, not under 20%",
        "hazy": "45% cloud, not under 20%",
        "oblique": "30° off nadir, not under 30°",
        "coarse": "0.6 m pixels, coarser than 0.5 m",
    }
    chips = {image.name.split("_")[0]: image for image in read_dataset(tmp_path / "out").images}
    assert {name: chip.fields["cloud_percent"] for name, chip in chips.items()} == {
        "good": 19,
        "clear": 3,
    }
    with pytest.raises(InputError, match="No scene passes.*--max-cloud"):
        sample_chips(tmp_path / "in/hazy.json", tmp_path / "none")


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_pre_labels_are_marked_and_empty_chips_left_out(tmp_path, to):
    pixels = noise()
    pixels[20:26, 20:30] = pixels[320:326, 230:240] = 255
    scene = geotiff(tmp_path / "scene.tif", pixels)
    chips = sample_chips(scene, tmp_path / "out", to, size_px=100, model=WhiteBoxes())
    assert [(drop.cause, drop.count) for drop in chips.dropped] == [("the model found nothing", 14)]
    for source in ("out", "out/labels.gpkg"):
        back = read_dataset(tmp_path / source)
        assert sorted(back.labels.xyxy.round(3).tolist()) == [[20, 20, 30, 26], [30, 20, 40, 26]]
        assert set(back.labels.columns["labelled_by"]) == {"model"}
