import json
import os

import numpy as np
import pandas as pd
import pytest
from dataset.miniatures import boxes_dataset, picture

from skytally import embed_datasets
from skytally.datasets import ImageInfo, write_dataset
from skytally.datasets.embedding import load_encoder
from skytally.errors import ModelError

torch = pytest.importorskip("torch")
pytest.importorskip("sklearn")


@pytest.fixture
def domains(tmp_path):
    rng, folders = np.random.default_rng(0), []
    for name, colour in (("desert", (200, 170, 90)), ("forest", (20, 90, 30))):
        pixels = rng.normal(colour, 12, (8, 48, 64, 3)).clip(0, 255).astype(np.uint8)
        paths = [picture(tmp_path / name / f"{n}.png", value=each) for n, each in enumerate(pixels)]
        images = [(ImageInfo(path.name, 64, 48, path), []) for path in paths]
        write_dataset(boxes_dataset(images), tmp_path / name / "labels.json")
        folders.append(tmp_path / name)
    return folders


def test_a_timm_folder_shows_two_domains_apart(domains, tmp_path, cli):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    timm.models._hub.save_for_hf(
        timm.create_model("test_resnet"), tmp_path / "net", safe_serialization=True
    )
    result = cli(
        "dataset", "embed", *domains, "--encoder", tmp_path / "net", "-o", tmp_path / "out"
    )
    assert result.code == 0, result.err
    points = pd.read_csv(tmp_path / "out/embedding.csv")
    xy = points[["x", "y"]].to_numpy()
    nearest = np.argsort(np.linalg.norm(xy[:, None] - xy, axis=2), axis=1)[:, 1]
    assert (points["dataset"].to_numpy()[nearest] == points["dataset"]).all()
    assert "data:image/png" in (tmp_path / "out/report.html").read_text()
    again = embed_datasets(domains, tmp_path / "net")
    assert again.points[["x", "y"]].to_numpy() == pytest.approx(xy, rel=1e-4)
    assert again.neighbours["own_neighbours"].tolist() == [1, 1]


def test_a_transformers_folder(domains, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path / "net")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
        tmp_path / "net"
    )
    embedding = embed_datasets(domains, tmp_path / "net", per_dataset=6)
    assert embedding.features.shape == (12, 32)
    assert embedding.neighbours["own_neighbours"].tolist() == [1, 1]


def test_what_is_no_encoder_gets_one_line(tmp_path):
    pytest.importorskip("timm")
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": {}}))
    for name in ("no_such_network", str(tmp_path)):
        with pytest.raises(ModelError, match=r"^The encoder [^\n]*$"):
            load_encoder(name)


@pytest.mark.slow
def test_prithvi_with_random_weights_gets_red_green_and_blue_on_its_own_bands(domains, tmp_path):
    os.environ["LIGHTLY_DID_VERSION_CHECK"] = "1"
    terratorch = pytest.importorskip("terratorch")
    six_bands = terratorch.BACKBONE_REGISTRY.build(
        "terratorch_prithvi_eo_v1_100", num_frames=1
    ).eval()
    stored = {f"encoder.{key}": value for key, value in six_bands.state_dict().items()}
    torch.save(stored, tmp_path / "random.pt")

    rgb = np.random.default_rng(0).integers(0, 255, (224, 224, 3), np.uint8)
    blue_first = (rgb[..., ::-1] / 255 * 3000 - [775, 1081, 1229]) / [1282, 1270, 1399]
    padded = np.dstack([blue_first, np.zeros((224, 224, 3))]).transpose(2, 0, 1)[None]
    with torch.inference_mode():
        expected = six_bands(torch.from_numpy(padded).float())[-1][:, 1:].mean(1).numpy()
    features = load_encoder("prithvi", tmp_path / "random.pt").features([rgb])
    assert features == pytest.approx(expected, abs=1e-3)

    embedding = embed_datasets(domains, "prithvi", weights=tmp_path / "random.pt", per_dataset=6)
    assert embedding.neighbours["own_neighbours"].tolist() == [1, 1]
    torch.save({k: v for k, v in stored.items() if "blocks.11" not in k}, tmp_path / "random.pt")
    with pytest.raises(ModelError, match="lacks blocks.11"):
        load_encoder("prithvi", tmp_path / "random.pt")
