"""Image features from pretrained networks (timm, Transformers, Prithvi), laid out by t-SNE."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from skytally.datasets.dataset import Dataset
from skytally.datasets.images import cut_example
from skytally.datasets.source import load_json
from skytally.errors import DataWarning, InputError, ModelError, SkytallyError, require
from skytally.options import EmbedOptions
from skytally.progress import progress_bar
from skytally.runtime import check_device, map_ahead

CHIP_PX = 512
MAX_IMAGES = 50_000
_LEAST_IMAGES = 4
_NEIGHBOURS = 5
_BATCH = 16
PAPER_PRITHVI = "prithvi_eo_v1_100"
_PRITHVI_ALIASES = ("prithvi", "ibm-nasa-geospatial/prithvi-100m")
_WHITE_REFLECTANCE = 3000
"""What 255 becomes for Prithvi, whose pixels are reflectances times 10,000."""
# Unless told not to, these libraries report usage or look for updates when they are imported.
_QUIET = ("HF_HUB_DISABLE_TELEMETRY", "NO_ALBUMENTATIONS_UPDATE", "LIGHTLY_DID_VERSION_CHECK")


def embed_images(
    datasets: Sequence[Dataset], encoder: str, options: EmbedOptions, seed: int
) -> tuple[pd.DataFrame, NDArray[Any], str]:
    """Each sampled image's `dataset`, `image`, `x` and `y`; its features; the encoder's name."""
    manifold = require("sklearn.manifold", "embed")
    check_device(options.device)
    rng, chosen = np.random.default_rng(seed), []
    for dataset in datasets:
        present = dataset.drop_absent_images()
        if absent := len(dataset.images) - len(present.images):
            message = f"{absent:,} images of {dataset.name} are absent, and left out."
            warnings.warn(message, DataWarning, stacklevel=3)
        sample = rng.permutation(len(present.images))[: max(options.per_dataset, 0)]
        chosen += [(present, index) for index in sorted(sample.tolist())]
    if not _LEAST_IMAGES <= len(chosen) <= MAX_IMAGES:
        raise InputError(
            f"That is {len(chosen):,} images, and t-SNE takes {_LEAST_IMAGES} to {MAX_IMAGES:,}. "
            "Change --per-dataset, or tile the scenes first."
        )
    network = load_encoder(encoder, None if options.weights is None else Path(options.weights))
    parts = []
    # One reader, so that the chips are drawn in order.
    with progress_bar("Encoding", len(chosen)) as advance, ThreadPoolExecutor(1) as reader:
        chips = map_ahead(
            reader, lambda one: cut_example(*one, CHIP_PX, rng)[0], chosen, 2 * _BATCH
        )
        while batch := list(islice(chips, _BATCH)):
            parts.append(network.features(batch, options.device))
            advance(len(batch))
    features = np.concatenate(parts)
    perplexity = min(30, (len(features) - 1) / 3)
    layout = manifold.TSNE(perplexity=perplexity, metric="cosine", random_state=seed)
    x, y = layout.fit_transform(features).T
    names = [(dataset.name, dataset.images[index].name) for dataset, index in chosen]
    points = pd.DataFrame(names, columns=["dataset", "image"]).assign(x=x, y=y)
    return points, features, network.name


def count_own_neighbours(names: NDArray[Any], features: NDArray[Any]) -> pd.DataFrame:
    """For each dataset in `names`, the share of its images' nearest neighbours that are its own."""
    finder = require("sklearn.neighbors", "embed").NearestNeighbors(metric="cosine")
    count = min(_NEIGHBOURS, len(names) - 1)
    nearest = finder.fit(features).kneighbors(None, count, return_distance=False)
    own = pd.Series((names[nearest] == names[:, None]).mean(axis=1)).groupby(names, sort=False)
    table = pd.DataFrame({"images": own.size(), "own_neighbours": own.mean()})
    table["by_chance"] = (table["images"] - 1) / (len(names) - 1)
    return table.rename_axis("dataset").reset_index()


@dataclass(frozen=True)
class Encoder:
    """A network, and how it wants 8-bit RGB: resized to `side_px`, less `mean`, over `std`."""

    name: str
    network: Any
    pool: Callable[[Any], Any]
    side_px: int
    mean: Sequence[float]
    std: Sequence[float]

    def features(self, images: Sequence[NDArray[np.uint8]], device: str = "cpu") -> NDArray[Any]:
        """A row for each image."""
        import cv2
        import torch

        size = self.side_px, self.side_px
        batch = np.stack([cv2.resize(rgb, size, interpolation=cv2.INTER_AREA) for rgb in images])
        mean, std = (torch.tensor(terms, device=device) for terms in (self.mean, self.std))
        values = (torch.from_numpy(batch).to(device) / 255).sub_(mean).div_(std)
        with torch.inference_mode():
            pooled = self.pool(self.network.eval().float().to(device)(values.permute(0, 3, 1, 2)))
        return np.asarray(pooled.flatten(1).cpu().numpy())


def load_encoder(name: str, weights: Path | None = None) -> Encoder:
    """Load a timm name, a Hugging Face name, a folder saved by either library, or Prithvi.

    A name is downloaded from Hugging Face unless it is cached. Code from a model's repository is
    never run.
    """
    os.environ.update(dict.fromkeys(_QUIET, "1"))
    is_prithvi = "prithvi" in name.lower() and not Path(name).is_dir()
    if weights is not None and not (is_prithvi and weights.is_file()):
        raise InputError(f"--weights {weights} must be a checkpoint file, with --encoder prithvi.")
    try:
        if is_prithvi:
            return _load_prithvi(name, weights)
        if Path(name).is_dir():
            return _load_by_config(name, Path(name, "config.json"), "local-dir:")
        if "/" not in name:
            return _load_timm(name, name)
        hub = require("huggingface_hub", "embed")
        return _load_by_config(name, Path(hub.hf_hub_download(name, "config.json")), "hf-hub:")
    except SkytallyError:
        raise
    except Exception as error:  # the three libraries and the hub have no root error in common
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].split(". ")[0][:200]
        remedy = (
            "Pass its checkpoint with --weights" if is_prithvi else "Check it, or give a folder"
        )
        raise ModelError(f"The encoder {name} cannot be loaded ({cause}). {remedy}.") from error


def _load_by_config(name: str, config_file: Path, timm_prefix: str) -> Encoder:
    if "pretrained_cfg" in load_json(config_file):
        return _load_timm(name, timm_prefix + name)
    transformers = require("transformers", "embed")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModel.from_pretrained(name, trust_remote_code=False)
    network = getattr(network, "vision_model", network)
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    size = getattr(processor, "crop_size", None) or processor.size
    side_px = size.get("height") or size.get("shortest_edge") or 224

    def pool(output: Any) -> Any:
        """The mean over places: a classifier's checkpoint leaves the model's own pooler random."""
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden.mean(1)

    return Encoder(name, network, pool, side_px, processor.image_mean, processor.image_std)


def _load_timm(name: str, source: str) -> Encoder:
    timm = require("timm", "embed")
    network = timm.create_model(source, pretrained=True)
    config = timm.data.resolve_model_data_config(network)
    network.reset_classifier(0)
    side_px = config["input_size"][-1]
    return Encoder(name, network, lambda pooled: pooled, side_px, config["mean"], config["std"])


def _load_prithvi(name: str, weights: Path | None) -> Encoder:
    """TerraTorch keeps the patch weights of the red, green and blue bands, of Prithvi's six."""
    with warnings.catch_warnings(action="ignore"):
        terratorch = require("terratorch", "prithvi")
        prithvi = require("terratorch.models.backbones.prithvi_vit", "prithvi")
    known = {entry["hf_hub_id"].lower(): key for key, entry in prithvi.pretrained_weights.items()}
    known |= dict.fromkeys(_PRITHVI_ALIASES, PAPER_PRITHVI)
    variant = known.get(name.lower(), name.lower())
    if variant not in prithvi.prithvi_cfgs:
        choices = ", ".join(prithvi.pretrained_weights)
        raise InputError(f"{name} is not a Prithvi model. Choose from {choices}.")
    bands = [prithvi.HLSBands.RED, prithvi.HLSBands.GREEN, prithvi.HLSBands.BLUE]
    network = terratorch.BACKBONE_REGISTRY.build(
        f"terratorch_{variant}", pretrained=True, bands=bands, ckpt_path=weights and str(weights)
    )
    if weights is not None:
        _check_loaded(network, weights)
    config = prithvi.prithvi_cfgs[variant]
    mean, std = (
        [config[key][config["bands"].index(band)] / _WHITE_REFLECTANCE for band in bands]
        for key in ("mean", "std")
    )
    return Encoder(variant, network, lambda layers: layers[-1][:, 1:].mean(1), 224, mean, std)


def _check_loaded(network: Any, weights: Path) -> None:
    """TerraTorch only logs the layers that a checkpoint lacks, and leaves them random."""
    import torch

    stored = torch.load(weights, map_location="cpu", weights_only=True, mmap=True)
    held = {key.replace("_timm_module.", "").removeprefix("encoder.") for key in stored}
    if lacking := [key for key, _ in network.named_parameters() if key not in held]:
        raise ModelError(f"{weights} lacks {lacking[0]}, so it is not this model's checkpoint.")
