import json
import subprocess
import sys

import numpy as np
import pytest
from dataset import miniatures as mini
from dataset.miniatures import drops, listed, picture, text
from PIL import Image

from skytally.datasets import load_image, map_classes, read_dataset, write_dataset
from skytally.errors import DataWarning, ImageryError, InputError

pytestmark = pytest.mark.filterwarnings("ignore::skytally.errors.DataWarning")


def splits(dataset):
    return {image.name: image.split for image in dataset.images}


def test_xview_drops_only_the_bad_items_and_reports_them(tmp_path):
    with pytest.warns(DataWarning, match="1 label: type_id 75.*2 files: a macOS"):
        dataset = read_dataset(mini.xview(tmp_path))
    assert listed(dataset) == [
        ("10.tif", "Bus", [-3, 20, 30, 30]),
        ("10.tif", "Passenger Car", [40, 4, 50, 40]),
        ("10.tif", "Small Car", [4, 4, 16, 12]),
        ("11.tif", "Building", [0, 0, 20, 20]),
    ]
    assert drops(dataset) == {
        ("labels", "type_id 75 is not an xView class"): 1,
        ("labels", "type_id 82 is not an xView class"): 1,
        ("labels", "empty or unreadable bounds_imcoords"): 1,
        ("labels", "zero size"): 1,
        ("labels", "wholly outside the image"): 1,
        ("labels", "the image is missing or unreadable"): 1,
        ("images", "the image is missing or unreadable"): 1,
        ("images", "no label file"): 1,
        ("files", "a macOS ._ stub"): 2,
    }
    assert [(i.width, i.height, i.gsd_m, i.crs) for i in dataset.images] == [
        (64, 48, 0.3, "EPSG:4326")
    ] * 2
    assert listed(read_dataset(tmp_path / "xView_train.geojson")) == listed(dataset)


def test_the_xview_preset_is_the_eleven_road_vehicles(tmp_path):
    dataset = read_dataset(mini.xview(tmp_path))
    by_id = dict.fromkeys(map(str, (18, 19, 20, 21, 23, 24, 25, 26, 27, 28, 29)), "vehicle")
    every_class = dataset.labels[np.zeros(60, int)]
    every_class = type(every_class)(**{**vars(every_class), "class_id": np.arange(60)})
    dataset = type(dataset)(dataset.images, every_class, category_ids=dataset.category_ids)
    mapped = map_classes(dataset, "xview-vehicle")
    assert (mapped.classes, len(mapped.labels)) == (("vehicle",), 11)
    assert drops(mapped) == {("labels", "its class is not in the class map"): 49}
    marked = dataset.labels.with_columns(was=dataset.labels.class_name)
    dataset = type(dataset)(dataset.images, marked, category_ids=dataset.category_ids)
    kept = [set(map_classes(dataset, m).labels.columns["was"]) for m in ("xview-vehicle", by_id)]
    assert kept[0] == kept[1]


def test_xview_names_are_the_official_ones(shared):
    from skytally.datasets.formats.xview import CLASSES

    lines = (shared / "data/formats/xview/xview_class_labels.txt").read_text().splitlines()
    assert {int(line.split(":")[0]): line.split(":")[1] for line in lines} == CLASSES


def test_dota(tmp_path):
    dataset = read_dataset(mini.dota(tmp_path))
    assert listed(dataset) == [
        ("P0001.png", "ship", [-2.5, 1, 30.9, 9]),
        ("P0001.png", "small-vehicle", [6, 4, 20, 18]),
        ("P0003.png", "small-vehicle", [1.9, 1.9, 21.1, 22.5]),
    ]
    assert dataset.labels.corners[0].tolist() == [[10, 4], [20, 14], [16, 18], [6, 8]]
    assert dataset.labels.columns["difficult"].tolist() == [True, False, False]
    assert [(i.split, i.gsd_m) for i in dataset.images] == [
        ("train", 0.25),
        ("train", 0.8),
        ("val", None),
    ]
    assert dataset.classes.index("small-vehicle") == 4
    assert drops(dataset) == {
        ("labels", "unreadable line"): 1,
        ("images", "no label file"): 1,
        ("files", "another label file of its image was read"): 2,
    }
    assert "P0001.txt line 5" in str(dataset.dropped)
    assert load_image(dataset.images[1]).rgb.shape == (20, 30, 3)
    assert read_dataset(tmp_path / "val/labelTxt").images[0].path.name == "P0003.png"


def test_vedai(tmp_path):
    dataset = read_dataset(mini.vedai(tmp_path))
    assert listed(dataset) == [
        ("00000001_co.png", "car", [10, 10, 20, 18]),
        ("00000002_co.png", "bus", [70, 10, 80, 18]),
        ("00000002_co.png", "other", [30, 10, 40, 18]),
        ("00000002_co.png", "pickup", [50, 10, 60, 18]),
        ("00000002_co.png", "van", [-2.5, 10, 8, 18]),
    ]
    assert {(i.width, i.gsd_m, i.path.parent.name) for i in dataset.images} == {
        (512, 0.25, "Vehicules512")
    }
    assert drops(dataset) == {("images", "no label file"): 1}
    large = read_dataset(tmp_path / "Annotations1024")
    assert listed(large) == [("00000001_co.png", "car", [20, 20, 40, 36])]
    assert (large.images[0].width, large.images[0].gsd_m) == (1024, 0.125)


def test_dior(tmp_path):
    dataset = read_dataset(mini.dior(tmp_path))
    assert listed(dataset) == [
        ("00001.jpg", "vehicle", [6, -2, 20, 12]),
        ("11726.jpg", "Expressway-Service-area", [1, 1, 40, 40]),
    ]
    assert dataset.labels.columns["oriented"].tolist() == [True, False]
    assert splits(dataset) == {"00001.jpg": "val", "11726.jpg": "test"}
    assert {(image.width, image.height) for image in dataset.images} == {(64, 48)}
    assert drops(dataset) == {
        ("labels", "zero size"): 1,
        ("files", "another label file of its image was read"): 2,
    }
    level = read_dataset(tmp_path / "Annotations/Horizontal Bounding Boxes")
    assert listed(level)[0] == ("00001.jpg", "vehicle", [6, 0, 20, 12])
    assert level.images[0].path is not None


def test_fair1m_keeps_repeated_names_apart(tmp_path):
    dataset = read_dataset(mini.fair1m(tmp_path))
    assert listed(dataset) == [
        ("train/part1/images/1.tif", "Small Car", [1.5, 2, 11, 8]),
        ("validation/images/1.tif", "Tugboat", [20, 2, 30, 9]),
        ("validation/images/1.tif", "Van", [-2, 2, 9, 8]),
    ]
    assert [(i.split, i.width) for i in dataset.images] == [
        ("train", 64),
        ("train", 64),
        ("val", 80),
    ]
    assert drops(dataset) == {("labels", "zero size"): 1, ("images", "no label file"): 1}
    assert (load_image(dataset.images[0]).rgb == 90).all()


def test_vme_without_images(tmp_path):
    dataset = read_dataset(mini.vme(tmp_path))
    assert listed(dataset)[:3] == [
        ("VME0001.png", "Car", [6, 5, 20, 19]),
        ("VME0002.png", "Car", [1, 1, 21, 21]),
        ("VME0002.png", "Truck", [-5, 1, 30, 9]),
    ]
    assert dataset.labels.corners[0, 0].tolist() == [10.4, 4.6]
    assert list(splits(dataset).values()) == ["val", "test", "train", ""]
    assert {(image.width, image.path) for image in dataset.images} == {(512, None)}


@pytest.mark.parametrize("entry", ["", "data.yaml"])
def test_yolo(tmp_path, entry):
    dataset = read_dataset(mini.yolo(tmp_path) / entry)
    assert listed(dataset) == [
        ("train/images/a.jpg", "car", [12, 18, 20, 30]),
        ("train/images/a.jpg", "no", [32, 24, 48, 36]),
        ("valid/images/a.jpg", "car", [8, 8, 24, 24]),
    ]
    assert dataset.labels.columns["oriented"].tolist() == [False, True, False]
    assert sorted(splits(dataset).values()) == ["train", "train", "val"]
    assert drops(dataset) == {
        ("labels", "its class is not in `names`"): 1,
        ("labels", "coordinates are not shares of the image"): 1,
    }


def test_yolo_whose_data_file_lies_elsewhere_and_lists_images(tmp_path):
    for name in "abc":
        text(tmp_path / f"set/labels/all/{name}.txt", "0 .5 .5 .5 .5")
        picture(tmp_path / f"set/images/all/{name}.png")
    text(tmp_path / "set/one.txt", "./images/all/a.png\n")
    text(tmp_path / "set/two.txt", "/home/someone/set/images/all/b.png\n")
    config = f"path: {tmp_path / 'set'}\ntrain: one.txt\nval: two.txt\nnames:\n  0: car\n"
    dataset = read_dataset(text(tmp_path / "configs/cars.yaml", config))
    assert splits(dataset) == {"a.png": "train", "b.png": "val", "c.png": ""}


def test_labels_alone_need_a_size(tmp_path):
    text(tmp_path / "labels/a.txt", "0 0.5 0.5 0.5 0.25\n")
    with pytest.raises(InputError, match="--image-size"):
        read_dataset(tmp_path)
    assert listed(read_dataset(tmp_path, image_size=(100, 40))) == [
        ("a.jpg", "0", [25, 15, 75, 25])
    ]


def coco(path, annotations, file_name="a.png", **image):
    images = [{"id": 0, "file_name": file_name, "width": 64, "height": 48, **image}]
    images.append({"id": 1, "file_name": "empty.png", "width": 64, "height": 48})
    content = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": 0, "name": "Car"}],
    }
    return text(path, json.dumps(content))


BOX = {"id": 0, "image_id": 0, "category_id": 0, "bbox": [1, 2, 10, 5]}


def test_bare_coco_with_ids_from_zero_and_an_empty_image(tmp_path):
    picture(tmp_path / "val2017/a.png")
    stray = [{**BOX, "image_id": 9}, {**BOX, "category_id": 9}, {**BOX, "bbox": []}]
    crowd = {**BOX, "iscrowd": 1, "segmentation": {"counts": "x", "size": [48, 64]}}
    file = coco(tmp_path / "annotations/instances_val2017.json", [BOX, crowd, *stray], city="Doha")
    for source in (file, tmp_path):
        dataset = read_dataset(source)
        assert listed(dataset) == [("a.png", "Car", [1, 2, 11, 7])] * 2
        assert dataset.labels.columns["ignore"].tolist() == [False, True]
        assert [(i.id, i.split, bool(i.path)) for i in dataset.images] == [
            (0, "val", True),
            (1, "val", False),
        ]
        assert dataset.images[0].fields == {"city": "Doha"}
        assert sum(drops(dataset).values()) == 3


@pytest.mark.parametrize("gsd", ["n/a", float("inf"), None, -1])
def test_coco_as_a_spreadsheet_or_script_leaves_it(tmp_path, gsd):
    box = {**BOX, "image_id": "0", "category_id": 0.0}
    dataset = read_dataset(coco(tmp_path / "c.json", [box], id=0.0, gsd=gsd))
    assert (listed(dataset), dataset.images[0].gsd_m) == ([("a.png", "Car", [1, 2, 11, 7])], None)


def test_an_image_of_another_size_than_its_labels_is_refused(tmp_path):
    picture(tmp_path / "a.png", 128, 96)
    with pytest.raises(ImageryError, match="128 × 96 px, but its labels are for 64 × 48"):
        load_image(read_dataset(coco(tmp_path / "c.json", [BOX])).images[0])


@pytest.mark.parametrize(
    "content",
    ["", "{", "[]", '{"images": 3, "annotations": []}', '{"images": [{}], "annotations": [1]}'],
)
def test_broken_coco_gets_one_line(tmp_path, content):
    with pytest.raises(InputError, match=r"^\S*c.json[^\n]*$"):
        read_dataset(text(tmp_path / "c.json", content))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("make", [mini.dota, mini.vedai, mini.dior, mini.vme, mini.yolo])
def test_label_files_as_windows_saves_them(tmp_path, make, encoding):
    clean = listed(read_dataset(make(tmp_path)))
    for path in tmp_path.rglob("*"):
        if path.suffix in (".txt", ".xml", ".json", ".yaml"):
            path.write_bytes((path.read_text() + "\n\n").replace("\n", "\r\n").encode(encoding))
    assert listed(read_dataset(tmp_path)) == clean


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("entity", ['"aaaaaaaaaa"', 'SYSTEM "secret.txt"'])
@pytest.mark.parametrize("kind", ["dior", "fair1m"])
def test_xml_entities_are_refused(tmp_path, kind, entity, encoding):
    prologue = f'<!DOCTYPE annotation [<!ENTITY a {entity}><!ENTITY b "&a;&a;&a;&a;">]>'
    content = {
        "dior": mini.voc(mini.bndbox("&b;", 1, 1, 9, 9), prologue=prologue),
        "fair1m": mini.fair1m_xml([("&b;", 1, 1, 9, 9)], prologue=prologue),
    }
    text(tmp_path / "1.xml", content[kind].encode(encoding))
    with pytest.raises(InputError, match="entities"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "name", ["../outside.png", "/tmp/outside.png", "..\\outside.png", "C:\\x.png"]
)
@pytest.mark.parametrize("kind", ["coco", "xview", "dior", "fair1m", "yolo", "yolo list", "vme"])
def test_paths_that_leave_the_dataset_are_refused(tmp_path, kind, name):
    picture(tmp_path / "outside.png")
    root = tmp_path / "set"
    if kind == "coco":
        coco(root / "c.json", [BOX], name)
    elif kind == "vme":
        coco(mini.vme(root) / "annotations_HBB/val.json", [BOX], name)
    elif kind == "xview":
        properties = {"image_id": name, "type_id": 18, "bounds_imcoords": "1,1,9,9"}
        text(root / "x.geojson", json.dumps({"features": [{"properties": properties}]}))
    elif kind == "dior":
        text(root / "1.xml", mini.voc(mini.bndbox("ship", 1, 1, 9, 9), filename=name))
    elif kind == "fair1m":
        text(root / "1.xml", mini.fair1m_xml([("Van", 1, 1, 9, 9)], filename=name))
    else:
        text(mini.yolo(root) / "list.txt", name)
        text(root / "data.yaml", f"train: '{name if kind == 'yolo' else 'list.txt'}'\nnames: [car]")
    with pytest.raises(InputError, match="leaves the dataset"):
        read_dataset(root)


def test_paths_of_another_machine_are_looked_up_by_file_name(tmp_path):
    path = picture(tmp_path / "pictures/deep/a.png")
    file = coco(tmp_path / "c.json", [BOX], "C:\\Users\\me\\a.png")
    assert read_dataset(file, images=tmp_path / "pictures").images[0].path == path


def test_one_damaged_file_costs_only_itself(tmp_path):
    mini.fair1m(tmp_path)
    text(tmp_path / "train/part2/labelXml/2.xml", "<annotation><objects>")
    text(tmp_path / "validation/images/1.tif", b"II*\0")
    dataset = read_dataset(tmp_path)
    assert [name for _, name, _ in listed(dataset)] == ["Small Car"]
    assert drops(dataset)["files", "not well-formed XML"] == 1
    assert drops(dataset)["images", "the image is missing or unreadable"] == 1


def test_what_is_no_dataset_is_refused_with_a_remedy(tmp_path):
    for source, message in [
        (tmp_path / "absent", "does not exist"),
        (text(tmp_path / "a/notes.txt", "hello").parent, "--from"),
        (text(tmp_path / "vme.tar", b"\0"), "Unpack"),
    ]:
        with pytest.raises(InputError, match=message):
            read_dataset(source)
    with pytest.raises(InputError, match="no vme labels.* not eight coordinates"):
        read_dataset(mini.dota(tmp_path / "dota") / "val", "vme")


def test_class_maps_in_every_form(tmp_path):
    dataset = read_dataset(mini.vme(tmp_path / "vme"))
    expected = ["car", "large", "car", "large"]
    for class_map in [
        "CAR=car, bus=large,2=large",
        {"Car": "car", "*": "large"},
        text(tmp_path / "map.json", '{"Car": "car", "Bus": "large", "Truck": "large"}'),
        text(tmp_path / "map.csv", "From;To\r\nCar;car\r\n\r\nBus;large\r\nTruck;large\r\n"),
    ]:
        assert map_classes(dataset, class_map).labels.class_name.tolist() == expected
    for class_map, message in [
        ("Cra=car", "Car, Bus, Truck"),
        ("Car=a,Car=b", "both"),
        ("x", "preset"),
    ]:
        with pytest.raises(InputError, match=message):
            map_classes(dataset, class_map)


def test_coco_and_its_images_need_only_numpy_msgspec_and_opencv(tmp_path):
    picture(tmp_path / "a.png")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(sys.argv[2:]))\n"
        "from skytally.datasets import load_image, read_dataset\n"
        "print(load_image(read_dataset(sys.argv[1]).images[0]).rgb.shape)"
    )
    absent = [
        "rasterio",
        "shapely",
        "pyproj",
        "pandas",
        "geopandas",
        "scipy",
        "PIL",
        "yaml",
        "affine",
    ]
    command = [sys.executable, "-c", script, coco(tmp_path / "c.json", [BOX]), *absent]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "(48, 64, 3)\n"


def test_the_real_samples(shared):
    formats = shared / "data/formats"
    assert len(read_dataset(formats / "dota", image_size=(5000, 5000)).labels) == 984
    assert listed(read_dataset(formats / "dior")) == [
        ("00001.jpg", "golffield", [133, 237, 684, 672])
    ]
    assert listed(read_dataset(formats / "xview"))[0] == (
        "2355.tif",
        "Building",
        [2712, 1145, 2746, 1177],
    )
    vedai = read_dataset(formats / "vedai")
    assert (len(vedai.images), len(vedai.labels), vedai.dropped) == (1246, 3757, ())


def test_the_real_training_sets_read_whole(shared):
    train, pool = (
        read_dataset(shared / f"data/vehicles/{n}.json", clean=False) for n in ("train", "pool")
    )
    assert (len(train.labels), len(pool.labels)) == (9583, 58786)
    assert all(i.path and i.gsd_m and i.source for i in (*train.images, *pool.images))
    assert train.labels.columns["point_only"].sum() == 2791
    assert (train.labels.columns["outline_by"] == "model").sum() == 5528
    assert set(train.labels.columns["labelled_by"]) == {""}
    assert set(pool.labels.columns["labelled_by"]) == {"model"}
    assert (pool.labels.score >= 0.35).sum() == 50311


@pytest.mark.parametrize(
    ("size", "bright"), [((64, 48), np.s_[:8, :8]), ((48, 64), np.s_[:8, -8:])]
)
def test_a_photograph_is_turned_as_it_was_when_labelled(tmp_path, size, bright):
    stored = mini.grey(64, 48)
    stored[:16, :16] = 250
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    dataset = read_dataset(coco(tmp_path / "c.json", [BOX], "a.jpg", width=size[0], height=size[1]))
    write_dataset(dataset, tmp_path / "out", "yolo")
    (tmp_path / "out/skytally.json").unlink()
    for image in (dataset.images[0], read_dataset(tmp_path / "out", image_size=size).images[0]):
        assert (image.width, image.height) == size
        assert load_image(image).rgb[bright].min() > 200


def test_a_16_bit_png_is_stretched(tmp_path):
    picture(
        tmp_path / "a.png", value=np.random.default_rng(0).integers(1, 2048, (48, 64, 3), "uint16")
    )
    assert load_image(read_dataset(coco(tmp_path / "c.json", [BOX])).images[0]).rgb.max() > 250
