"""What developers write, right and wrong."""

from dataclasses import replace

import numpy as np
import pytest
from drawn import Bright, draw, lattice, write

import skytally
from skytally import Detections
from skytally.errors import ModelError

CARS = 100


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write(tmp_path_factory.mktemp("own") / "a.tif", draw(400, 400, lattice(400, 400)))


def model(change, **spec):
    """`Bright`, with each window's boxes passed through `change`."""
    detector = Bright(**spec)
    plain = Bright(max_detections=spec.get("max_detections"))
    detector.find = lambda window: change(plain.find(window))
    return detector


def named(*classes):
    return lambda found: replace(
        found, class_id=np.arange(len(found)) % len(classes), classes=classes
    )


@pytest.mark.parametrize("options", [{}, {"conf": 0.5}, {"tile_px": 128}])
@pytest.mark.parametrize("cap", [None, 20])
@pytest.mark.parametrize("classes", [("vehicle",), ("Car",)])
def test_an_unnamed_or_respelt_class_is_the_specs(scene, classes, cap, options):
    found = skytally.detect(scene, model=model(named(*classes), max_detections=cap), **options)
    assert list(found.detections.class_name) == ["car"] * CARS


def test_only_its_vehicles_count_unless_all_are_asked_for(scene):
    both = model(
        lambda f: Detections.concat([f, replace(f.shifted(0, 12), classes=("person",))]),
        classes=("car", "person"),
        max_detections=60,
    )
    assert len(skytally.detect(scene, model=both)) == CARS
    assert len(skytally.detect(scene, model=both, classes="all")) == 2 * CARS


def test_duplicates_are_one_vehicle(scene):
    twice = model(lambda found: Detections.concat([found, found.shifted(0.3, 0.3)]))
    assert len(skytally.detect(scene, model=twice)) == CARS


def test_it_may_write_into_its_windows_and_reuse_its_arrays(scene):
    class Thrifty(Bright):
        buffer = np.zeros((50, 4, 2))

        def find(self, window):
            found = super().find(window)
            window[:] = 0
            self.buffer[: len(found)] = found.corners
            return replace(found, corners=self.buffer[: len(found)])

    expected = skytally.detect(scene, model=Bright(max_detections=20)).detections.corners
    found = skytally.detect(scene, model=Thrifty(max_detections=20)).detections.corners
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (named("auto"), "same names"),
        (lambda f: replace(f, score=f.score * 100), "score of 90"),
        (lambda f: replace(f, score=-f.score), "score of -0.9"),
        (lambda f: replace(f, corners=f.corners / 256), "from 0 to 1"),
        (lambda f: replace(f, corners=f.corners * np.nan), "not numbers"),
        (lambda f: f.shifted(5000, 0), "outside the window"),
        (lambda f: Detections.from_xyxy(np.c_[f.xyxy[:, :2], [[15, 6]] * len(f)]), "two corners"),
        (lambda f: Detections.from_xyxy(np.ones((2, 6))), "shape"),
        (lambda f: f.xyxy, "gave ndarray items"),
        (lambda f: None, "one Detections for each"),
    ],
)
def test_a_mistake_is_named_and_not_counted(scene, change, message):
    with pytest.raises(skytally.SkytallyError, match=message):
        skytally.detect(scene, model=model(change), conf=0.5)


@pytest.mark.parametrize(
    ("given", "message"), [(Bright, "Give an instance"), (len, "not a model"), ({}, "not a model")]
)
def test_what_is_no_model_is_named(scene, given, message):
    for run in (skytally.detect, skytally.count):
        with pytest.raises(ModelError, match=message):
            run(scene, model=given)


def test_a_spec_names_its_bad_value():
    with pytest.raises(ModelError, match="conf must be from 0 to 1, not 25"):
        skytally.DetectorSpec("mine", conf=25)


@pytest.mark.parametrize(("name", "score"), [("building", 0.9), ("car", 0.06)])
def test_large_boxes_that_do_not_count_are_no_mistake(scene, name, score):
    large = Detections.from_xyxy([[n, 0, n + 200, 200] for n in range(200)], score, classes=[name])
    both = model(lambda found: Detections.concat([found, large]), classes=("car", "building"))
    assert len(skytally.detect(scene, model=both)) == CARS
