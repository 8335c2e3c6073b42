import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from skytally.cli.flags import OutputFolder, Overwrite
from skytally.errors import InputError


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


def command(
    dataset: Annotated[Path, Argument(help="A dataset of any format, or a labelled GeoTIFF.")],
    output: OutputFolder,
    arch: Annotated[
        str,
        Option(
            metavar="NAME",
            help="builtin, yolov9, yolov10, yolo11, yolo12, yolo26, rtdetr, tood, dino-swin-l, "
            "cascade-rcnn or swin-t.",
        ),
    ] = "builtin",
    init: Annotated[str | None, _option("MODEL", "A model to start from, or scratch.")] = None,
    val: Annotated[Path | None, _option("DATASET", "What the threshold is chosen on.")] = None,
    pool: Annotated[Path | None, _option("PATH", "Scenes to self-train on.")] = None,
    images: Annotated[Path | None, _option("DIR", "The images, if they lie elsewhere.")] = None,
    labels: Annotated[Path | None, _option("FILE", "Points or boxes from a GIS.")] = None,
    area: Annotated[
        str | None, _option("FILE", "The ground that was labelled, or near-labels.")
    ] = None,
    gsd_m: Annotated[
        float | None, Option("--gsd", metavar="M", help="Pixel size of images that state none.")
    ] = None,
    bands: Annotated[str | None, _option("R,G,B", "Band numbers, counted from 1.")] = None,
    classes: Annotated[
        str | None, _option("A,B", "Classes to learn. [default: road vehicles]")
    ] = None,
    device: Annotated[str, _option("cpu|cuda", "Where to train.")] = "cpu",
    minutes: Annotated[float | None, Option(help="How long to train.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the imagery.")] = None,
    batch: Annotated[int | None, Option(help="Crops in a step.")] = None,
    lr: Annotated[float | None, Option(help="The learning rate.")] = None,
    seed: Annotated[int | None, Option(help="Seeds every random choice. [default: 42]")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any other setting; repeatable."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Fine-tune the built-in detector on your imagery, or train any other. Repeat it to resume."""
    arguments = {**locals(), "settings": dict(map(_setting, settings or []))}
    from skytally.api.train import train

    print(train(**arguments))


def _setting(text: str) -> tuple[str, Any]:
    """A value is JSON, or else text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write KEY=VALUE, as in --set steps=500.")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
