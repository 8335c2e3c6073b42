"""`skytally dataset`: convert, consolidate, tile, sample, stats, audit and embed."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from skytally.cli.dataset_flags import (
    By,
    ImageFiles,
    Output,
    SourceArgument,
    SourceArguments,
    Split,
    To,
    with_read_flags,
)
from skytally.cli.dataset_summary import show_written
from skytally.cli.flags import AsJson, OutputFolder, Overwrite, Report, Seed
from skytally.cli.terminal import print_json, print_rows, print_table
from skytally.errors import InputError

app = Typer(help="Convert, tile, sample and examine labelled imagery.", no_args_is_help=True)


@app.command()
@with_read_flags
def convert(
    source: SourceArgument,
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
    """Convert xView, DOTA, VEDAI, DIOR, FAIR1M, VME, COCO, YOLO or GIS labels."""
    from skytally.api.dataset_files import convert_dataset

    options.update(split=split, seed=seed, image_files=image_files, overwrite=overwrite)
    show_written(
        convert_dataset(source, output, to, skip_missing=skip_missing, **options), output, as_json
    )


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
    without_vme: Annotated[bool, Option("--without-vme", help="Build CDSI*.")] = False,
    to: To = "coco",
    seed: Seed = 0,
    image_files: ImageFiles = "link",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Build the CDSI car benchmark from the sources that you have."""
    from skytally.api.dataset_files import build_cdsi

    dataset = build_cdsi(
        *(sources, output, to),
        setup=setup,
        split_lists=split_lists,
        without_vme=without_vme,
        seed=seed,
        image_files=image_files,
        overwrite=overwrite,
    )
    show_written(dataset, output, as_json)


@app.command()
@with_read_flags
def tile(
    source: SourceArgument,
    output: Output,
    to: To = "coco",
    size: Annotated[int, Option(metavar="PX", help="The side of a tile.")] = 640,
    overlap: Annotated[float, Option(metavar="SHARE", help="How much tiles overlap.")] = 0.2,
    gsd: Annotated[float | None, Option(metavar="M", help="Resample to this pixel size.")] = None,
    min_visible: Annotated[
        float, Option(metavar="SHARE", help="How much of a label must be on a tile.")
    ] = 0.3,
    keep_empty: Annotated[
        float, Option(metavar="SHARE", help="The share of tiles without labels to keep.")
    ] = 1.0,
    split: Split = None,
    seed: Seed = 0,
    image_files: ImageFiles = "link",
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Slice images and labels into overlapping tiles."""
    from skytally.api.dataset_files import make_tiles

    options.update(size_px=size, overlap=overlap, gsd_m=gsd, min_visible=min_visible, split=split)
    options.update(keep_empty=keep_empty, seed=seed, image_files=image_files, overwrite=overwrite)
    show_written(make_tiles(source, output, to, **options), output, as_json)


@app.command()
def sample(
    scenes: Annotated[
        list[str], Argument(metavar="SCENE...", help="Rasters, folders, globs or STAC items.")
    ],
    output: OutputFolder,
    count: Annotated[int, Option(metavar="N", help="Chips in all.")] = 100,
    size: Annotated[int, Option(metavar="PX", help="The side of a chip.")] = 512,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Pre-label with this, such as builtin.")
    ] = None,
    conf: Annotated[float | None, Option(metavar="SCORE", help="The model's least score.")] = None,
    keep_empty: Annotated[
        bool, Option("--keep-empty", help="Keep chips in which the model finds nothing.")
    ] = False,
    max_cloud: Annotated[float, Option(metavar="PERCENT", help="Cloud must be under this.")] = 20,
    max_gsd: Annotated[float, Option(metavar="M", help="The coarsest pixel size.")] = 0.5,
    max_off_nadir: Annotated[
        float, Option(metavar="DEGREES", help="The off-nadir angle must be under this.")
    ] = 30,
    gsd: Annotated[
        float | None, Option(metavar="M", help="Pixel size of images that are not on the map.")
    ] = None,
    bands: Annotated[str | None, Option(metavar="R,G,B", help="Band numbers, from 1.")] = None,
    mask: Annotated[Path | None, Option(metavar="FILE", help="Cloud or snow to avoid.")] = None,
    asset: Annotated[str | None, Option(metavar="NAME", help="The asset of STAC items.")] = None,
    to: To = "coco",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Cut random whole chips from large scenes, for labelling."""
    from skytally.api.dataset_sample import sample_chips

    dataset = sample_chips(
        *(scenes, output, to),
        count=count,
        size_px=size,
        seed=seed,
        model=model,
        conf=conf,
        keep_empty=keep_empty,
        max_cloud_percent=max_cloud,
        max_gsd_m=max_gsd,
        max_off_nadir_deg=max_off_nadir,
        gsd_m=gsd,
        bands=bands,
        mask=mask,
        asset=asset,
        overwrite=overwrite,
    )
    show_written(dataset, output, as_json)


@app.command()
@with_read_flags
def stats(
    sources: SourceArguments,
    output: Report = None,
    by: By = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Count images and objects; with -o, also chart sizes, examples and places."""
    from skytally.api.dataset_stats import OUTPUT_FILES, dataset_stats
    from skytally.files.output import check_free

    check_free([output / name for name in OUTPUT_FILES] if output else [], overwrite)
    result = dataset_stats(sources, by=by, seed=seed, **options)
    if as_json:
        print_json(result.rows)
    else:
        print_rows(result.rows["overview"])
        print()
        print_rows(result.rows["classes"])
    if output:
        print(f"Wrote {result.save(output, overwrite=overwrite)}", file=sys.stderr)


@app.command()
@with_read_flags
def audit(
    source: SourceArgument,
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
    match: Annotated[
        str, Option(metavar="HOW", help="auto, horizontal, oriented or distance.")
    ] = "auto",
    iou: Annotated[float, Option(help="The least IoU of a match.")] = 0.5,
    distance: Annotated[float, Option(metavar="M", help="The greatest distance of a match.")] = 2.0,
    one_class: Annotated[bool, Option("--one-class", help="Disregard classes.")] = False,
    to: To = "coco",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Draw a sample to label again (-o), or score a labelling against another (--reference)."""
    from skytally.api.dataset_audit import audit_labels, draw_audit_sample

    options.update(by=by, fields=fields)
    if output and not reference:
        options.update(share=share, seed=seed, overwrite=overwrite)
        show_written(draw_audit_sample(source, output, to, **options), output, as_json)
        return
    if output or not reference:
        raise InputError("Pass either -o DIR to draw a sample, or --reference DATASET to score.")
    options.update(match=match, iou=iou, distance_m=distance, one_class=one_class or None)
    result = audit_labels(source, reference, **options)
    print(result.rule, file=sys.stderr)
    if as_json:
        overall, *groups = result.rows
        del overall["group"]
        print_json({**overall, "groups": groups})
    else:
        print_rows(result.rows, dict.fromkeys(("precision", "recall", "f1"), 3))


@app.command()
@with_read_flags
def embed(
    sources: SourceArguments,
    output: OutputFolder,
    encoder: Annotated[
        str, Option(metavar="NAME", help="A timm or Hugging Face name, a folder, or prithvi.")
    ],
    weights: Annotated[
        Path | None, Option(metavar="FILE", help="Prithvi's weights, instead of downloading them.")
    ] = None,
    per_dataset: Annotated[int, Option(metavar="N", help="The most images of each.")] = 300,
    by: By = None,
    device: Annotated[str, Option(metavar="cpu|cuda", help="Where the encoder runs.")] = "cpu",
    seed: Seed = 0,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Plot t-SNE of image features by dataset, to show domain shift."""
    from skytally.api.dataset_embed import OUTPUT_FILES, embed_datasets
    from skytally.files.output import check_free

    check_free([output / name for name in OUTPUT_FILES], overwrite)
    options.update(weights=weights, per_dataset=per_dataset, by=by, device=device, seed=seed)
    result = embed_datasets(sources, encoder, **options)
    print_table(result.neighbours)
    print(f"Wrote {result.save(output, overwrite=overwrite)}", file=sys.stderr)
