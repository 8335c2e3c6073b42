"""Ground that was not searched, seen or labelled is neither empty nor missed."""

import json
from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import geopandas as gpd
import msgspec
import numpy as np
import pandas as pd
import pytest
from affine import Affine
from drawn import UTM, Bright, box_m, draw, lattice, utm, write, zones_m

import skytally
from skytally import Dataset, Detections
from skytally.datasets import ImageInfo
from skytally.errors import DataWarning, InputError, OutputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")

CARS = lattice(400, 400)
WEST, EAST = (0, 0, 60, 120), (60, 0, 120, 120)
BOXES = Detections.from_xywhr([(x, y, 15, 6, 0) for x, y in CARS], classes=["car"])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """100 cars, and the file in which `count` kept the 50 of the western half."""
    folder = tmp_path_factory.mktemp("site")
    scene, west = write(folder / "site.tif", draw(400, 400, CARS)), zones_m(WEST, name=["west"])
    counts = skytally.count(scene, west, model=Bright())
    counts.vehicles.save(kept := folder / "vehicles.gpkg")
    labels = BOXES.transformed(utm(), UTM)
    return SimpleNamespace(scene=scene, west=west, counts=counts, kept=kept, labels=labels)


def tally(truth, found, **options):
    [m] = skytally.evaluate_boxes(truth, found, **options).metrics.values()
    return m.true_positives, m.false_positives, m.false_negatives


def as_dataset(*images):
    labels = Detections.concat([BOXES.with_columns(image=image.name) for image in images])
    return Dataset(images, labels)


def image_at(path, transform):
    return ImageInfo(path.name, 400, 400, path, crs=UTM, transform=transform[:6])


def test_counts_vehicles_as_predictions_miss_nothing_outside_the_zones(site):
    for truth in (site.labels, as_dataset(image_at(site.scene, utm()))):
        for found in (site.kept, site.counts, site.counts.vehicles.to_geodataframe()):
            with pytest.warns(DataWarning, match="50 labels are on ground that .* did not search"):
                assert tally(truth, found) == (50, 0, 0)


def test_counts_vehicles_as_truth_make_nothing_false_outside_the_zones(site):
    for truth in (site.kept, site.counts):
        with pytest.warns(DataWarning, match="only the vehicles in its zones"):
            assert tally(truth, site.labels) == (50, 0, 0)


def test_ground_under_a_mask_is_not_scored_for_any_model(site):
    masked = skytally.detect(site.scene, model=Bright(), mask=zones_m(EAST))
    assert tally(masked, site.labels) == tally(site.labels, masked) == (50, 0, 0)
    both = skytally.evaluate_boxes(site.labels, {"masked": masked, "all": site.labels})
    assert [(m.labels, m.f1) for m in both.metrics.values()] == [(50, 1), (50, 1)]


def test_a_model_gains_nothing_by_calling_ground_unreadable(site):
    found = skytally.detect(site.scene, model=Bright())
    [scene] = found.record.scenes
    scenes = (msgspec.structs.replace(scene, unreadable=box_m(*EAST).wkb),)
    west = found.detections[box_m(*WEST).contains(found.detections.polygons())]
    found = skytally.Vehicles(west, msgspec.structs.replace(found.record, scenes=scenes))
    assert tally(site.labels, found) == (50, 0, 50)
    assert tally(found, site.labels) == (50, 0, 0)

    lots = zones_m(WEST, EAST)
    counts = skytally.count(site.scene, lots, detections=found)
    assert counts.table["status"].tolist() == ["ok", "unreadable"]
    for vehicles in (found, counts.vehicles):
        vehicles.save(saved := site.scene.with_name("gave_up.gpkg"), overwrite=True)
        row = skytally.compare(site.scene, [saved], truth=site.labels, zones=lots).models.iloc[0]
        assert row[["reference", "count", "recall"]].tolist() == [100, 50, 0.5]


def test_images_that_were_not_searched_hold_no_misses_and_tiles_keep_their_boxes(tmp_path):
    places = {"a": 0, "b": 400, "far": 5000, "skipped": 9000}
    places = {name: utm() @ Affine.translation(x, 0) for name, x in places.items()}
    files = [
        write(tmp_path / f"{k}_2020-06-01.tif", draw(400, 400, CARS), t) for k, t in places.items()
    ]
    truth = as_dataset(*map(image_at, files, places.values()))
    for mosaic in (None, False, True):
        assert tally(truth, skytally.detect(files[:3], model=Bright(), mosaic=mosaic)) == (
            300,
            0,
            0,
        )
    assert len(skytally.compare(truth, [Bright()]).tables["zone_errors"]) == 4

    by_tile = skytally.detect(files[:3], model=Bright(), mosaic=False)
    by_tile.save(saved := tmp_path / "by_tile.gpkg")
    for models in ([Bright()], [saved]):
        row = skytally.compare(files[:3], models, truth=by_tile).tables["models"].iloc[0]
        assert (row["reference"], row["count"], row["f1"]) == (300, 300, 1)


def test_a_label_added_in_a_gis_counts(site):
    labels = site.counts.vehicles.to_geodataframe()
    labels.loc[:4, "scene"] = None
    assert tally(labels, skytally.detect(site.scene, model=Bright())) == (50, 0, 0)
    assert skytally.compare(site.scene, [Bright()], truth=labels).tables["models"]["f1"][0] == 1


def test_a_file_of_0_2_0_or_an_export_needs_its_zones(site, tmp_path):
    site.counts.vehicles.save(old := tmp_path / "old.gpkg")
    frame = gpd.read_file(old)
    record = json.dumps({"scenes": ["site"], "zones": site.counts.vehicles.record.zones})
    frame.to_file(old, layer_metadata={"skytally": record})
    frame[["scene", "class", "zone", "length_m", "width_m", "geometry"]].to_file(tmp_path / "a.shp")
    files = old, tmp_path / "a.shp", site.counts.vehicles.detections
    for sides in (pair for file in files for pair in permutations([file, site.labels])):
        with pytest.raises(InputError, match="give the zones with --within"):
            tally(*sides)
        assert tally(*sides, within=site.west) == (50, 0, 0)


def test_compare_scores_only_the_zones_that_the_truth_was_counted_in(site):
    result = skytally.compare(site.scene, [Bright()], truth=site.kept)
    assert result.tables["models"].loc[0, ["reference", "count", "f1"]].tolist() == [50, 50, 1]
    lots = zones_m(WEST, EAST, name=["west", "east"])
    result = skytally.compare(site.scene, [Bright()], truth=site.kept, zones=lots)
    assert result.unscored["zone"].tolist() == ["east"]
    assert result.tables["rules"]["rule"].tolist() == ["centroid"]


def test_compare_takes_counts_vehicles_as_a_model_for_the_same_zones_only(site, tmp_path):
    result = skytally.compare(site.scene, [site.kept, Bright()], truth=site.labels, zones=site.west)
    assert result.tables["models"][["count", "f1"]].values.tolist() == [[50, 1], [50, 1]]
    saved = result.save(tmp_path, overlays=0).with_name("boxes_vehicles.gpkg")
    assert tally(site.labels, saved) == (50, 0, 0)
    for zones in (None, zones_m(EAST)):
        with pytest.raises(InputError, match="only the vehicles of the zones"):
            skytally.compare(site.scene, [saved], truth=site.labels, zones=zones)


def test_what_was_masked_for_saved_vehicles_is_masked_for_every_model(site, tmp_path):
    cloud = zones_m((84, 0, 120, 120))
    skytally.detect(site.scene, model=Bright(), mask=cloud).save(saved := tmp_path / "masked.gpkg")
    for zones in (None, zones_m(WEST, EAST)):
        models = skytally.compare(site.scene, [saved, Bright()], truth=site.labels, zones=zones)
        assert (
            models.tables["models"][["mean_abs_count_error", "f1"]].values.tolist() == [[0, 1]] * 2
        )


@pytest.mark.parametrize("unseen", ["mask", "nodata", "cloud", "uncounted"])
def test_calibrate_cuts_no_zone_where_a_perfect_model_would_seem_wrong(
    tmp_path, monkeypatch, unseen
):
    monkeypatch.setattr("skytally.evaluation.fitting._ZONES_PER_SCENE", 60)
    starts_m, labels = (0, 600, 1200), []
    for start_m in starts_m:
        image, transform = draw(400, 400, CARS), Affine.translation(start_m, 0) @ utm()
        image[:, 200:] = {"cloud": 255, "nodata": 0}.get(unseen, image[:, 200:])
        write(tmp_path / f"{start_m}.tif", image, transform, nodata=0)
        labels.append(BOXES.transformed(transform, UTM))
    east = zones_m(*((x + 60, 0, x + 120, 120) for x in starts_m))
    options = {"truth": Detections.concat(labels), "mask": east if unseen == "mask" else None}
    if unseen == "uncounted":
        options["truth"] = skytally.count(tmp_path, east, model=Bright())
    interval = skytally.calibrate(tmp_path, model=Bright(), **options).calibration.interval
    assert not any([*vars(interval.below).values(), *vars(interval.above).values()])


def test_labels_of_two_dates_are_not_stacked_on_one_scene(site):
    twice = Detections.concat([site.labels.with_columns(scene=name) for name in ("may", "june")])
    with pytest.raises(InputError, match="may and june, which show the same ground"):
        skytally.compare(site.scene, [Bright()], truth=twice)
    with pytest.raises(InputError, match="may and june, which show the same ground"):
        skytally.evaluate_boxes(twice, site.labels)


def test_other_programs_files_that_cover_different_ground_are_refused(site):
    west = site.labels[BOXES.centres[:, 0] < 200]
    for truth, found in permutations([site.labels, west]):
        with pytest.raises(InputError, match="50% of the .* lie beyond.*--within"):
            tally(truth, found)
        assert tally(truth, found, within=site.west) == (50, 0, 0)
    assert tally(site.labels, west, images=site.scene) == (50, 0, 50)
    assert tally(west, replace(site.labels, score=np.full(100, 0.1))) == (50, 50, 0)


def test_a_model_that_searched_everything_has_missed_what_it_did_not_find(site, tmp_path):
    scene = write(tmp_path / "site.tif", draw(400, 400, [c for c in CARS if c[0] < 200]))
    assert tally(site.labels, skytally.detect(scene, model=Bright())) == (50, 0, 50)


def test_compare_and_fuse_replace_no_input(site, cli, tmp_path):
    out = skytally.compare(site.scene, {"a": Bright()}, truth=site.labels).save(
        tmp_path, overlays=0
    )
    boxes = out.with_name("boxes_a.gpkg")
    before = boxes.read_bytes()
    for truth, model in ((boxes, Bright()), (site.labels, boxes)):
        skytally.compare(site.scene, {"a": model}, truth=truth).save(
            tmp_path, overwrite=True, overlays=0
        )
        assert boxes.read_bytes() == before
    for named in (boxes, f"b={boxes}"):
        arguments = "--truth", site.kept, "--model", named, "--overlays", 0, "--overwrite"
        assert cli("compare", site.scene, *arguments, "-o", tmp_path).code == 0
    with pytest.raises(OutputError, match="is an input"):
        skytally.fuse([boxes, site.kept], boxes, overwrite=True)
    with pytest.raises(OutputError, match="is an input"):
        skytally.fuse([boxes, site.kept]).save(boxes, overwrite=True)
    assert boxes.read_bytes() == before


def test_no_result_replaces_what_it_was_made_from(site, cli, tmp_path):
    skytally.evaluate_boxes(site.labels[:90], site.labels).save(tmp_path, overlays=0)
    mistakes = tmp_path / "mistakes.gpkg"
    before = mistakes.read_bytes()
    with pytest.raises(OutputError, match="is an input"):
        skytally.evaluate_boxes(mistakes, site.labels).save(tmp_path, overwrite=True, overlays=0)
    result = cli("evaluate", "boxes", site.kept, f"named={mistakes}", "-o", tmp_path, "--overwrite")
    assert "is an input" in result.err
    assert mistakes.read_bytes() == before

    table = pd.DataFrame({"zone": ["a", "b"], "reference": [5, 8], "count": 7})
    errors = skytally.evaluate_counts(table).save(tmp_path / "counts").with_name("zone_errors.csv")
    with pytest.raises(OutputError, match="is an input"):
        skytally.evaluate_counts(errors).save(errors.parent, overwrite=True)

    strips = zones_m(*((0, y, 120, y + 24) for y in range(0, 120, 24)), reference=[20] * 5)
    strips.to_file(zones := tmp_path / "zones.geojson")
    with pytest.raises(OutputError, match="is an input"):
        skytally.calibrate(site.scene, zones, model=Bright()).save(zones, overwrite=True)


def test_settings_that_would_do_nothing_are_refused(site):
    with pytest.raises(InputError, match="uses no --distance"):
        skytally.evaluate_boxes(site.labels, site.labels, match="oriented", distance_m=3)
    with pytest.raises(InputError, match="for datasets"):
        skytally.evaluate_boxes(site.labels, site.labels, image_size=(9, 9))
    with pytest.raises(InputError, match="--within for --truth"):
        skytally.compare(site.scene, [Bright()], zones=site.west, within=site.west)
    with pytest.raises(TypeError, match="Give all the models in"):
        skytally.compare(site.scene, [Bright()], truth=site.labels, model=Bright())


def test_compare_runs_a_model_on_the_scenes_own_pixels(site):
    models = [Bright(gsd_m=0.2) for _ in range(3)]
    result = skytally.compare(site.scene, models, truth=site.labels, model_gsd_m="own,scene,0.25")
    sizes = result.tables["models"].set_index("model")["model_gsd_m"].sort_index()
    np.testing.assert_equal(sizes.to_numpy(), [0.2, np.nan, 0.25])
