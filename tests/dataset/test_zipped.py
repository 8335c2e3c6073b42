import os
import shutil
import zipfile

import pytest
from dataset import miniatures as mini
from dataset.miniatures import listed, text

from skytally import convert_dataset, evaluate_boxes, read_dataset
from skytally.errors import InputError, OutputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/skytally/datasets"


def zip_folder(folder, name=lambda path: path):
    with zipfile.ZipFile(archive := folder.with_suffix(".ZIP"), "w") as file:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            file.writestr(name(path.relative_to(folder).as_posix()), path.read_bytes())
    return archive


@pytest.mark.parametrize("make", [mini.yolo, mini.dota, mini.dior])
@pytest.mark.parametrize(
    "name", [str, "my_training_set/{}".format, lambda path: path.replace("/", "\\")]
)
def test_an_archive_reads_as_its_folder(tmp_path, make, name):
    plain = read_dataset(make(tmp_path / "set"))
    zipped = read_dataset(zip_folder(tmp_path / "set", name))
    assert listed(zipped) == listed(plain)
    for one, other in zip(zipped.images, plain.images, strict=True):
        assert (one.split, one.path.read_bytes()) == (other.split, other.path.read_bytes())


def test_it_is_unpacked_once_and_cleared_away_when_long_unused(tmp_path, cache):
    archive = zip_folder(mini.yolo(tmp_path / "set"))
    first, again = (read_dataset(archive).images[0].path for _ in range(2))
    assert (first, len(list(cache.iterdir()))) == (again, 1)
    os.utime(next(cache.iterdir()), (0, 0))
    text(tmp_path / "set/valid/labels/a.txt", "")
    assert len(read_dataset(zip_folder(tmp_path / "set")).labels) == 2
    assert (first.exists(), len(list(cache.iterdir()))) == (False, 1)


def test_nothing_is_unpacked_outside_the_cache(tmp_path, cache):
    dataset = read_dataset(zip_folder(mini.yolo(tmp_path / "set"), "../../../../../{}".format))
    assert all(image.path.resolve().is_relative_to(cache) for image in dataset.images)
    assert len(list(tmp_path.rglob("data.yaml"))) == 2


def test_a_damaged_or_too_large_archive_leaves_nothing(tmp_path, cache, monkeypatch):
    archive = zip_folder(mini.yolo(tmp_path / "set"))
    archive.write_bytes(archive.read_bytes().replace(b"0.25", b"0.35"))
    with pytest.raises(InputError, match="cannot be unpacked.*CRC"):
        read_dataset(archive)
    usage = shutil.disk_usage(tmp_path)._replace(free=99)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="MB free"):
        read_dataset(archive)
    assert not list(cache.iterdir())


@pytest.mark.parametrize("format", ["coco", "yolo-obb", "dota"])
def test_a_dataset_is_written_as_an_archive(tmp_path, format):
    source, archive = mini.dota(tmp_path / "set"), tmp_path / "out/cars.zip"
    convert_dataset(source, tmp_path / "plain", format)
    convert_dataset(source, archive, format)
    convert_dataset(source, archive, format, overwrite=True)
    assert [path.name for path in archive.parent.iterdir()] == ["cars.zip"]
    assert listed(read_dataset(archive)) == listed(read_dataset(tmp_path / "plain"))
    with pytest.raises(OutputError, match="is an input"):
        convert_dataset(read_dataset(archive), archive, format, overwrite=True)
    with pytest.raises(OutputError, match="not as skytally wrote it"):
        convert_dataset(source, zip_folder(source), format, overwrite=True)


def test_an_archive_is_ground_truth(tmp_path):
    text(tmp_path / "set/labels/a.txt", "0 .5 .5 .2 .2")
    mini.picture(tmp_path / "set/images/a.png")
    assert evaluate_boxes(zip_folder(tmp_path / "set"), tmp_path / "set").to_dict()["f1"] == 1
