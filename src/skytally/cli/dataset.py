"""The commands that prepare data: `skytally dataset ...` and `skytally pansharpen`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import skytally
from skytally.cli.flags import AsJson, OutputFile, OutputFolder, Overwrite, Report, Seed, add_flags
from skytally.cli.terminal import print_json, print_rows, print_table, printable
from skytally.errors import InputError
from skytally.options import (
    CHIP_IMAGERY,
    AuditOptions,
    ChipOptions,
    DatasetOptions,
    EmbedOptions,
    ImageryOptions,
    ModelOptions,
    TileOptions,
)

if TYPE_CHECKING:
    from skytally.datasets import Dataset

app = Typer(help="Convert, tile, sample and examine labelled imagery.", no_args_is_help=True)

OneSource = Annotated[
    Path, Argument(metavar="SOURCE", help="A dataset's folder, ZIP or label file, or a GeoTIFF.")
]
ManySources = Annotated[list[Path], Argument(metavar="SOURCE...", help="Datasets.")]
Output = Annotated[
    Path,
    Option("--output", "-o", metavar="OUT", help="A folder, a .zip, or a .json for COCO alone."),
]
To = Annotated[str, Option("--to", metavar="FORMAT", help="coco, yolo, yolo-obb, dota or vme.")]
Split = Annotated[
    str | None,
    Option(metavar="80/10/10", help="Split anew into train, val and test that share no ground."),
]
ImageFiles = Annotated[
    str,
    Option(metavar="link|copy|none", help="Hard-link the images, copy them, or leave them out."),
]
By = Annotated[
    str | None, Option(metavar="FIELD", help="Compare by split, source, gsd_m or an image field.")
]


@app.command()
@add_flags(DatasetOptions)
def convert(
    source: OneSource,
    output: Output,
    to: To = "coco",
    split: Split = None,
    seed: Seed = 0,
    image_files: ImageFiles = "link",
    skip_missing: Annotated[
        bool, Option("--skip-missing", help="Leave out images whose files are absent.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Convert the labels of a public dataset, a labelling tool or a GIS to another format."""
    options.update(split=split, seed=seed, image_files=image_files, overwrite=overwrite)
    dataset = skytally.convert_dataset(source, output, to, skip_missing=skip_missing, **options)
    _show_written(dataset, output, as_json)


@app.command()
def consolidate(
    sources: Annotated[
        list[Path],
        Argument(metavar="SOURCE...", help="Any of xView, DOTA, VEDAI, DIOR, FAIR1M and VME."),
    ],
    output: Output,
    setup: Annotated[
        str, Option(metavar="original|car-other|car", help="Which objects to keep.")
    ] = "car-other",
    split_lists: Annotated[
        Path | None, Option(metavar="DIR", help="The published lists, to reproduce the benchmark.")
    ] = None,
    without_vme: Annotated[bool, Option("--without-vme", help="Leave VME out: CDSI*.")] = False,
    to: To = "coco",
    seed: Seed = 0,
    image_files: ImageFiles = "link",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Build the CDSI car benchmark from the sources that you have."""
    options: dict[str, Any] = {"split_lists": split_lists, "without_vme": without_vme}
    options.update(setup=setup, seed=seed, image_files=image_files, overwrite=overwrite)
    _show_written(skytally.build_cdsi(sources, output, to, **options), output, as_json)


@app.command()
@add_flags(TileOptions, DatasetOptions)
def tile(
    source: OneSource,
    output: Output,
    to: To = "coco",
    split: Split = None,
    seed: Seed = 0,
    image_files: ImageFiles = "link",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Slice images and labels into overlapping tiles."""
    options.update(split=split, seed=seed, image_files=image_files, overwrite=overwrite)
    _show_written(skytally.make_tiles(source, output, to, **options), output, as_json)


@app.command()
@add_flags(ImageryOptions, only=CHIP_IMAGERY)
@add_flags(ModelOptions, only=("model_gsd_m",))
@add_flags(ChipOptions)
def sample(
    scenes: Annotated[
        list[str], Argument(metavar="SCENE...", help="Rasters, folders, globs or STAC items.")
    ],
    output: OutputFolder,
    to: To = "coco",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Cut random whole chips from large scenes, for labelling."""
    dataset = skytally.sample_chips(scenes, output, to, seed=seed, overwrite=overwrite, **options)
    _show_written(dataset, output, as_json)


@app.command()
@add_flags(DatasetOptions)
def stats(
    sources: ManySources,
    output: Report = None,
    by: By = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Count images and objects; with -o, also chart sizes, examples and places."""
    from skytally.api.dataset_stats import STATS_FILES
    from skytally.files.output import check_free

    if output:
        check_free([output / name for name in STATS_FILES], overwrite, [sources, options])
    result = skytally.dataset_stats(sources, by=by, seed=seed, **options)
    if as_json:
        print_json(result.rows)
    else:
        print_rows(result.rows["overview"])
        print()
        print_rows(result.rows["classes"])
    if output:
        print(f"Wrote {result.save(output, overwrite=overwrite)}", file=sys.stderr)


@app.command()
@add_flags(AuditOptions, DatasetOptions)
def audit(
    source: OneSource,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="Draw a sample into this folder.")
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="DATASET", help="Score SOURCE against this labelling.")
    ] = None,
    share: Annotated[float, Option("--share", metavar="SHARE", help="The sample's share.")] = 0.05,
    by: Annotated[str, Option(metavar="FIELD,...", help="Stratify by these fields.")] = "",
    fields: Annotated[
        Path | None, Option(metavar="TABLE", help="Fields per image, joined on `image`.")
    ] = None,
    to: To = "coco",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Draw a sample to label again (-o), or score a labelling against another (--reference)."""
    options.update(by=by, fields=fields)
    if output and not reference:
        if any(options.pop(name) != usual for name, usual in vars(AuditOptions()).items()):
            raise InputError("--match, --iou, --distance and --one-class go with --reference.")
        options.update(share=share, seed=seed, overwrite=overwrite)
        _show_written(skytally.draw_audit_sample(source, output, to, **options), output, as_json)
        return
    if output or not reference:
        raise InputError("Pass either -o DIR to draw a sample, or --reference DATASET to score.")
    if (share, to, seed) != (0.05, "coco", 0):
        raise InputError("--share, --to and --seed are for drawing a sample, so they go with -o.")
    result = skytally.audit_labels(source, reference, **options)
    print(result.rule, file=sys.stderr)
    if as_json:
        overall, *groups = result.rows
        del overall["group"]
        print_json({**overall, "groups": groups})
    else:
        print_rows(result.rows, dict.fromkeys(("precision", "recall", "f1"), 3))


@app.command()
@add_flags(EmbedOptions, DatasetOptions)
def embed(
    sources: ManySources,
    output: OutputFolder,
    encoder: Annotated[
        str, Option(metavar="NAME", help="A timm or Hugging Face name, a folder, or prithvi.")
    ],
    by: By = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Plot t-SNE of image features by dataset, to show domain shift."""
    from skytally.api.dataset_stats import EMBED_FILES
    from skytally.files.output import check_free

    check_free([output / name for name in EMBED_FILES], overwrite, [sources, encoder, options])
    result = skytally.embed_datasets(sources, encoder, by=by, seed=seed, **options)
    print_table(result.neighbours)
    print(f"Wrote {result.save(output, overwrite=overwrite)}", file=sys.stderr)


def _show_written(dataset: "Dataset", output: Path, as_json: bool) -> None:
    """What was written goes to stdout, and what was not to stderr."""
    header, *rows = dataset.summary()
    absent = sum(image.path is None for image in dataset.images)
    if as_json:
        splits = {
            row[0]: {"images": row[1], "labels": dict(zip(header[2:], row[2:], strict=True))}
            for row in rows
        }
        totals = {"images": len(dataset.images), "labels": len(dataset.labels), "splits": splits}
        dropped = [asdict(drop) for drop in dataset.dropped]
        print_json({**totals, "absent_images": absent, "dropped": dropped})
    else:
        _print_counts(header, rows)
    notes = [f"Dropped {drop}" for drop in dataset.dropped] + [dataset.description]
    if absent:
        notes.append(f"Images that are absent, so that only their labels were written: {absent:,}")
    for note in filter(None, [*notes, f"Wrote {output}"]):
        print(printable(note), file=sys.stderr)


def _print_counts(header: list[Any], rows: list[list[Any]]) -> None:
    """A column per split, and a row per class that has labels."""
    lines = [list(line) for line in zip(header, *rows, strict=True)]
    lines[0][0] = ""
    lines = lines[:2] + [line for line in lines[2:] if any(line[1:])]
    if len(rows) > 1:
        lines = [[*lines[0], "all"]] + [[*line, sum(line[1:])] for line in lines[1:]]
    cells = [[f"{v:,}" if isinstance(v, int) else printable(v) for v in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        print(name.ljust(widths[0]), *map(str.rjust, values, widths[1:]), sep="  ")


def pansharpen(
    pan: Annotated[str, Argument(metavar="PAN", help="The panchromatic image.")],
    ms: Annotated[str, Argument(metavar="MS", help="The multispectral image.")],
    output: OutputFile,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="Write only these bands, as red, green and blue.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Sharpen a multispectral image by Gram-Schmidt, to a Cloud Optimized GeoTIFF."""
    from skytally.api.pansharpen import pansharpen

    print(pansharpen(pan, ms, output, bands=bands, overwrite=overwrite))
