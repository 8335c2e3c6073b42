"""Tiny datasets in the layouts of the real ones, each with its known dirt."""

import json
import warnings

import cv2
import geopandas as gpd
import numpy as np
import rasterio
from affine import Affine

from skytally.boxes import Detections
from skytally.datasets import Dataset, ImageInfo
from skytally.detectors import DetectorSpec

UTM = "EPSG:32631"


def text(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, width=64, height=48, value=90):
    pixels = value if np.ndim(value) else np.full((height, width, 3), value, np.uint8)
    return text(path, cv2.imencode(path.suffix, pixels[..., ::-1])[1].tobytes())


def geotiff(path, pixels, gsd_m=0.5, west=500_000, north=5_000_000, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": UTM, "transform": Affine(gsd_m, 0, west, 0, -gsd_m, north), **profile}
    height, width, count = pixels.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **place) as out,
    ):
        out.write(pixels.transpose(2, 0, 1))
    return path


def draw(path, shapes, crs=UTM, **fields):
    """Shapes given in the pixels of a `geotiff`."""
    frame = gpd.GeoDataFrame(fields, geometry=list(shapes), crs=UTM)
    frame.geometry = frame.affine_transform([0.5, 0, 0, -0.5, 500_000, 5_000_000])
    frame.to_crs(crs).to_file(path)
    return path


def grey(width, height, bands=3):
    return np.full((height, width, bands), 90, np.uint8)


def boxes_dataset(images, classes=("car",)):
    """From pairs of an `ImageInfo`, or a name, and its horizontal boxes."""
    infos = [i if isinstance(i, ImageInfo) else ImageInfo(i, 512, 512) for i, _ in images]
    names = [info.name for info, (_, boxes) in zip(infos, images, strict=True) for _ in boxes]
    labels = Detections.from_xyxy([box for _, boxes in images for box in boxes], classes=classes)
    return Dataset(tuple(infos), labels.with_columns(image=np.array(names, object)))


def listed(dataset):
    """Each label as its image, class and horizontal box."""
    labels = dataset.horizontal().labels
    rows = zip(
        labels.columns["image"], labels.class_name, labels.xyxy.round(3).tolist(), strict=True
    )
    return sorted(rows)


def drops(dataset):
    return {(drop.what, drop.cause): drop.count for drop in dataset.dropped}


def xview(root):
    def feature(image, type_id, bounds):
        properties = {"image_id": image, "type_id": type_id, "bounds_imcoords": bounds}
        ring = [[3, 45], [3, 45.1], [3.1, 45.1], [3.1, 45], [3, 45]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {
            "type": "Feature",
            "properties": {**properties, "cat_id": "10400"},
            "geometry": geometry,
        }

    features = [
        feature("10.tif", 18, "4,4,16,12"),
        feature("10.tif", 19, "-3,20,30,30"),
        feature("10.tif", 34, "40,4,50,40"),
        feature("10.tif", 75, "1,1,9,9"),
        feature("10.tif", 82, "1,1,9,9"),
        feature("10.tif", 18, ""),
        feature("10.tif", 18, "5,5,5,9"),
        feature("10.tif", 18, "70,5,80,9"),
        feature("11.tif", 73, "0,0,20,20"),
        feature("1395.tif", 18, "4,4,16,12"),
    ]
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}
    content = {"crs": crs, "type": "FeatureCollection", "features": features}
    text(root / "xView_train.geojson", json.dumps(content))
    for number, name in enumerate(
        ["train_images/10.tif", "train_images/11.tif", "val_images/9.tif"]
    ):
        transform = Affine(3e-6, 0, 3 + number, 0, -3e-6, 45)
        geotiff(root / name, grey(64, 48), crs="EPSG:4326", transform=transform)
    text(root / "train_images/._10.tif", b"\0\5\26\7")
    text(root / "__MACOSX/train_images/._11.tif", b"\0\5\26\7")
    return root


def dota(root):
    header = "imagesource:GoogleEarth\r\ngsd:0.25\r\n"
    text(root / "train/labelTxt-v1.0/P0001.txt", header + "1 1 9 1 9 9 1 9 plane 0\r\n")
    text(
        root / "train/labelTxt-v2.0/DOTA-v2.0_train/P0001.txt",
        header + "10 4 20 14 16 18 6 8 small-vehicle 1\r\n-2.5 1 30.9 1 30.9 9 -2.5 9 ship\r\n"
        "1 2 3 small-vehicle 0\r\n",
    )
    text(root / "train/labelTxt-v2.0/DOTA-v2.0_train_hbb/P0001.txt", "1 1 9 1 9 9 1 9 plane 0")
    text(root / "train/labelTxt-v2.0/DOTA-v2.0_train/P0002.txt", "")
    text(root / "train/meta/P0002.txt", "acquisition dates:None\nimagesource:GF\ngsd:0.8\n")
    text(
        root / "val/labelTxt/P0003.txt",
        "gsd:null\n1.9 1.9 21.1 1.9 21.1 22.5 1.9 22.5 small-vehicle 0",
    )
    picture(root / "train/images/P0001.png")
    text(root / "train/images/P0002.png", cv2.imencode(".png", grey(30, 20, 1))[1].tobytes())
    picture(root / "val/images/P0003.png")
    picture(root / "test/images/P0004.png")
    return root


def vedai(root):
    """Image 1 has a file of its own; the others are only in the combined file."""
    text(root / "Annotations512/00000001.txt", "15 14 0.1 1 1 0 10 20 20 10 10 10 18 18\n")
    text(
        root / "Annotations512/annotation512.txt",
        "00000001 15 14 0.1 10 20 20 10 10 10 18 18 001 1 0\n"
        "00000002\t15 14 0.1 -2.5 8 8 -2.5 10 10 18 18 009 1 5\n"
        "00000002 35 14 0.1 30 40 40 30 10 10 18 18 010 1 0\n"
        "00000002 55 14 0.1 50 60 60 50 10 10 18 18 011 1 0\n"
        "00000002 75 14 0.1 70 80 80 70 10 10 18 18 008 1 0\n",
    )
    text(root / "Annotations512/fold01.txt", "00000001\n00000002\n")
    text(root / "Annotations1024/00000001.txt", "30 28 0.1 1 1 0 20 40 40 20 20 20 36 36\n")
    for name in ("00000001_co", "00000001_ir", "00000002_co", "00000003_co"):
        picture(root / f"Vehicules512/{name}.png", 512, 512)
    picture(root / "Vehicules1024/00000001_co.png", 1024, 1024)
    return root


def voc(objects, size=(800, 800), filename="stale.jpg", prologue=""):
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>" if size else ""
    return f"{prologue}<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def bndbox(name, *box):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in sides)
    return f"<object><name>{name}</name><bndbox>{inner}</bndbox></object>"


def dior(root):
    tags = [
        f"{a}_{c}" for c in ("left_top", "right_top", "right_bottom", "left_bottom") for a in "xy"
    ]
    corners = zip(tags, (10, -2, 20, 8, 16, 12, 6, 2), strict=True)
    turned = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
    turned = f"<object><name>Vehicle</name><robndbox>{turned}</robndbox></object>"
    level, oriented = (root / f"Annotations/{k} Bounding Boxes" for k in ("Horizontal", "Oriented"))
    text(level / "00001.xml", voc(bndbox("vehicle", 6, 0, 20, 12) + bndbox("ship", 5, 5, 5, 9)))
    text(level / "11726.xml", voc(bndbox("expressway-service-area", 1, 1, 40, 40), None))
    prologue = '<?xml version="1.0" encoding="UTF-8"?>\n'
    text(oriented / "00001.xml", voc(turned + bndbox("ship", 5, 5, 5, 9), prologue=prologue))
    text(oriented / "11726.xml", voc(bndbox("expressway-service-area", 1, 1, 40, 40), None))
    text(root / "ImageSets/Main/val.txt", "00001\r\n")
    picture(root / "JPEGImages-trainval/00001.jpg")
    picture(root / "JPEGImages-test/11726.jpg")
    return root


def fair1m_xml(objects, filename="1.tif", prologue='<?xml version="1.0" encoding="utf-8"?>'):
    def item(name, left, top, right, bottom):
        ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        points = "".join(f"<point>{x:f},{y:f}</point>" for x, y in ring)
        result = f"<possibleresult><name>{name}</name></possibleresult>"
        return f"<object>{result}<points>{points}</points></object>"

    inner = "".join(item(*entry) for entry in objects)
    source = f"<source><filename>{filename}</filename></source><research/>"
    return f"{prologue}<annotation>{source}<objects>{inner}</objects></annotation>"


def fair1m(root):
    for folder, labels, stem, width, objects in [
        ("train/part1", "labelXml", "1", 64, [("Small Car", 1.5, 2, 11, 8), ("Van", 3, 3, 3, 9)]),
        ("train/part2", "labelXml", "2", 64, []),
        ("validation", "labelXmls", "1", 80, [("Van", -2, 2, 9, 8), ("Tugboat", 20, 2, 30, 9)]),
    ]:
        text(root / folder / labels / f"{stem}.xml", fair1m_xml(objects))
        pixels = np.dstack(
            [
                grey(width, 48),
                np.full((48, width), 7, np.uint8) * np.eye(48, width, dtype=np.uint8) + 30,
            ]
        )
        geotiff(root / folder / "images" / f"{stem}.tif", pixels, crs=None, transform=None)
    geotiff(root / "test/images/1.tif", grey(64, 48), crs=None, transform=None)
    return root


def vme(root):
    text(root / "annotations_OBB/VME0001.txt", "10.4 4.6 20.4 14.6 16.4 18.6 6.4 8.6 0\n")
    text(root / "annotations_OBB/VME0002.txt", "-5.2 1 30 1 30 9 -5.2 9 2\n1 1 21 1 21 21 1 21 0\n")
    text(root / "annotations_OBB/VME0003.txt", "1 1 9 1 9 5 1 5 1\n")
    text(root / "annotations_OBB/VME0004.txt", "\n")
    for split, name in (("val", "VME0001.png"), ("test", "VME0002.png")):
        images = [{"id": 1, "file_name": name, "width": 512, "height": 512}]
        content = {"images": images, "annotations": [], "categories": [{"id": 0, "name": "Car"}]}
        text(root / f"annotations_HBB/{split}.json", json.dumps(content))
    return root


def yolo(root):
    """As Roboflow exports it."""
    config = (
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [car, no]\n"
    )
    text(root / "data.yaml", config)
    text(
        root / "train/labels/a.txt",
        "0 0.25 0.5 0.125 0.25\n1 .5 .5 .75 .5 .75 .75 .5 .75\n7 .5 .5 .1 .1",
    )
    text(root / "valid/labels/a.txt", "0 0.5 0.5 0.5 0.5\n0 12 30 8 8\n")
    picture(root / "train/images/a.jpg")
    picture(root / "train/images/background.jpg")
    picture(root / "valid/images/a.jpg", 32, 32)
    return root


class WhiteBoxes:
    spec = DetectorSpec("white", ("car",))

    def __call__(self, windows):
        stats = [
            cv2.connectedComponentsWithStats((w[..., 0] > 200).view(np.uint8))[2][1:]
            for w in windows
        ]
        return [
            Detections.from_xyxy(np.c_[s[:, :2], s[:, :2] + s[:, 2:4]], 0.8, 0, ["car"])
            for s in stats
        ]
