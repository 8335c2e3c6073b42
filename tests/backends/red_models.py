"""Small real networks that report a 16 px box for each 8 px cell that holds a red pixel."""

import warnings

import numpy as np
import pytest
import rasterio
from rasterio.transform import from_origin

from skytally import load_detector

RED, BLUE, GREEN = (255, 0, 0), (0, 0, 255), (0, 255, 0)


def load_on_scene_pixels(model=None, **settings):
    """These networks see no drawn car, so their pixel size cannot be found."""
    return load_detector(model, **{"gsd_m": "scene", **settings})


def picture(spots, width=640, height=640):
    """Dark ground with one coloured pixel at each (x, y, colour)."""
    image = np.full((height, width, 3), 40, np.uint8)
    for x, y, colour in spots:
        image[y, x] = colour
    return image


def crowd(count, colour=RED, top=12):
    return [(12 + 24 * (n % 25), top + 24 * (n // 25), colour) for n in range(count)]


def write_scene(path, image, gsd_m=0.3):
    height, width, _ = image.shape
    place = {"crs": "EPSG:32633", "transform": from_origin(500_000, 5_000_000, gsd_m, gsd_m)}
    with rasterio.open(path, "w", "GTiff", width, height, 3, dtype="uint8", **place) as scene:
        scene.write(image.transpose(2, 0, 1))
    return path


def write_onnx(path, layout, *, classes=1, cap=300, size=640, batch=1, dynamic=False, **metadata):
    """Class 0 is red, and class 1 is green."""
    torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")

    class Network(torch.nn.Module):
        def forward(self, image):
            colours = (image[:, :2] - image[:, 2:]).relu()
            cells = torch.nn.functional.max_pool2d(colours, 8)
            ones = torch.ones_like(cells[:, :1])
            x, y, side = ones.cumsum(3) * 8 - 4, ones.cumsum(2) * 8 - 4, ones * 16
            box = torch.cat([x, y, side, side], 1).flatten(2).transpose(1, 2)
            scores = 0.001 + 0.9 * cells[:, :classes].flatten(2).transpose(1, 2)
            angle = torch.full_like(box[..., :1], np.pi / 2)
            if layout in {"columns", "oriented columns"}:
                parts = [box, scores, angle] if "oriented" in layout else [box, scores]
                return torch.cat(parts, 2).transpose(1, 2)
            if layout == "objectness":  # three anchors for each cell of three strides
                best = scores.amax(2, keepdim=True)
                rows = torch.cat([box, best / 0.95, scores / best * 0.95], 2)
                return torch.cat([rows, rows[:, :1].repeat(1, 25200 - 6400, 1) * 0.01], 1)
            best, ids = scores.max(2, keepdim=True)
            corners = torch.cat([box[..., :2] - 8, box[..., :2] + 8], 2)
            parts = {
                "finished": [corners, best, ids.float()],
                "oriented finished": [box, best, ids.float(), angle],
                "queries": [box / size, best, ids.float()],
                "query scores": [box / size, scores],
            }[layout]
            rows = torch.cat(parts, 2)
            return rows.gather(1, best.topk(cap, 1)[1].expand(-1, -1, rows.shape[2]))

    axes = {"images": {0: "n", 2: "h", 3: "w"}} if dynamic else None
    with warnings.catch_warnings(action="ignore"):
        blank = (torch.zeros(batch, 3, size, size),)
        options = {"input_names": ["images"], "dynamic_axes": axes, "opset_version": 17}
        torch.onnx.export(Network(), blank, path, dynamo=False, **options)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path


def write_car_finder(path, gsd_m):
    """The built-in network as a YOLO export for 0.15, 0.3 or 0.6 m, which it does not record."""
    torch = pytest.importorskip("torch")
    from skytally.detectors.builtin.model import SHIPPED
    from skytally.detectors.builtin.network import load_network

    functional, zoom = torch.nn.functional, gsd_m / 0.3

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = load_network(SHIPPED["builtin"].with_suffix(".safetensors"))

        def forward(self, image):
            image = functional.interpolate(image, scale_factor=zoom, mode="bilinear")
            scores = functional.pixel_shuffle(self.inner(image)[:, :4], 2).sigmoid()
            ones = torch.ones_like(scores)
            box = torch.cat(
                [ones.cumsum(3) * 2 - 1, ones.cumsum(2) * 2 - 1, ones * 12, ones * 12], 1
            )
            scores = scores * (scores >= functional.max_pool2d(scores, 5, 1, 2))
            return torch.cat([box / zoom, scores], 1).flatten(2)

    with warnings.catch_warnings(action="ignore"):
        side = round(192 / zoom)
        blank = (torch.zeros(1, 3, side, side),)
        torch.onnx.export(Network().eval(), blank, path, dynamo=False, opset_version=17)
    return path


def write_checkpoint(path, names=("car",)):
    """An Ultralytics model whose weights carry red, and green as class 1, straight to the head."""
    torch = ultralytics_and_torch()
    from ultralytics.nn.tasks import DetectionModel

    design = {
        "nc": len(names),
        "backbone": [[-1, 1, "Conv", [16, 1, 1]], [-1, 1, "nn.MaxPool2d", [8, 8]]],
        "head": [[[1], 1, "Detect", ["nc"]]],
    }
    network = DetectionModel(design, verbose=False).requires_grad_(False)
    network.names = dict(enumerate(names))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, torch.nn.Conv2d) and layer.out_channels * layer.in_channels > 16:
            layer.weight.zero_()
            for channel in range(min(2, layer.out_channels)):
                layer.weight[channel, channel, layer.padding[0], layer.padding[1]] = 1
    first, head = network.model[0].conv, network.model[-1]
    first.weight[:2, 2] = -1
    first.weight *= 10
    head.cv3[0][-1].weight.zero_()
    for channel in range(len(names)):
        head.cv3[0][-1].weight[channel, channel] = 1
    head.cv3[0][-1].bias.fill_(-8)
    head.cv2[0][-1].weight.zero_()
    head.cv2[0][-1].bias.view(4, 16).fill_(0)[:, 1] = 20  # one cell each way
    torch.save({"model": network, "train_args": {"imgsz": 640}}, path)
    return path


def ultralytics_and_torch():
    from importlib.util import find_spec

    from skytally.detectors.yolo import import_ultralytics

    if not find_spec("ultralytics"):
        pytest.skip("needs the yolo extra")
    import_ultralytics()
    return pytest.importorskip("torch")
