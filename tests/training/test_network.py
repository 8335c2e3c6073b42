"""The network, its export and its decoding."""
# ruff: noqa: E402

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

from skytally.detectors.builtin.decode import decode
from skytally.detectors.builtin.detector import average_views, pad_batch
from skytally.detectors.builtin.export import export_int8
from skytally.detectors.builtin.model import SHIPPED, ModelInfo
from skytally.detectors.builtin.network import load_network, read_info
from skytally.detectors.engine import Engine
from skytally.errors import ModelError
from skytally.imagery.synthetic import draw_car_park

WEIGHTS = SHIPPED["builtin"].with_suffix(".safetensors")


def float_head(batch):
    with torch.no_grad():
        return load_network(WEIGHTS)(torch.tensor(batch).permute(0, 3, 1, 2) / 255).numpy()


def head_showing(x, y, length, width, angle, large):
    """What a perfect network would output for one vehicle in 128 px."""
    ys, xs = np.mgrid[1:128:2, 1:128:2]
    heat = 0.9 * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / 2 / 2.6**2) + 1e-6
    logits = torch.pixel_unshuffle(torch.tensor(np.log(heat / (1 - heat)))[None], 2).numpy()
    box = [
        np.cos(2 * angle),
        np.sin(2 * angle),
        np.log(length / 16),
        np.log(width / 7),
        large - 0.5,
    ]
    return np.vstack([logits, np.ones((5, 32, 32)) * np.reshape(box, (5, 1, 1))]).astype(np.float32)


@given(st.floats(8, 120), st.floats(8, 120), st.floats(12, 70), st.floats(0.1, 3), st.booleans())
def test_decoding_recovers_the_vehicle(x, y, length, angle, large):
    found = decode(head_showing(x, y, length, 8, angle, large), ModelInfo(), 0.4)
    (box,) = found.xywhr
    assert box[:2] == pytest.approx([x, y], abs=0.75)
    assert box[2:] == pytest.approx([length, 8, angle], rel=1e-4)
    assert found.class_name[0] == ("large" if large else "car")


def test_two_peaks_on_one_lorry_are_one_vehicle_and_side_by_side_are_two():
    def count(x, y):
        heads = head_showing(61, 61, 60, 9, 0, True), head_showing(x, y, 60, 9, 0, True)
        return len(decode(np.maximum(*heads), ModelInfo(), 0.4))

    assert (count(77, 61), count(61, 69)) == (1, 2)


def test_a_weak_peak_counts_beside_a_sure_one_and_not_alone():
    def count(x):
        sure, weak = head_showing(11, 61, 15, 6, 1.5, False), head_showing(x, 61, 15, 6, 1.5, False)
        weak[:4] -= 2.4  # a score of 0.45
        return len(decode(np.maximum(sure, weak), ModelInfo(lone_penalty=1), 0.35))

    assert (count(21), count(111)) == (2, 1)


@pytest.mark.parametrize("fresh", [False, True], ids=["shipped", "fresh"])
def test_int8_export_finds_what_the_float_weights_find(tmp_path, fresh):
    batch, info = pad_batch([draw_car_park(3).photograph()]), read_info(WEIGHTS)
    path = SHIPPED["builtin"]
    if fresh:
        path = tmp_path / "model.onnx"
        export_int8(load_network(WEIGHTS), pad_batch([draw_car_park(4).photograph()]), info, path)
    engine = Engine(path)
    assert ModelInfo.from_json(engine.metadata["skytally"]) == info
    exact, quantised = (
        decode(h[0], info, info.conf) for h in (float_head(batch), engine(batch)[0])
    )
    apart = np.linalg.norm(exact.centres[:, None] - quantised.centres, axis=2).min(1)
    assert len(exact) > 150
    assert abs(len(quantised) - len(exact)) <= 2
    assert np.quantile(apart, 0.9) < 0.3


@pytest.mark.parametrize("views", [2, 4, 8])
def test_views_agree_on_headings_and_places(views):
    park = draw_car_park(3)
    engine, truth = Engine(SHIPPED["builtin"]), park.vehicles.xywhr
    head = average_views(lambda batch: engine(batch)[0], pad_batch([park.photograph()]), views)
    found = decode(head[0], ModelInfo(), 0.5).xywhr
    apart_m = np.linalg.norm(found[:, None, :2] * 0.3 - truth[:, :2], axis=2)
    assert np.median(apart_m.min(1)) < 0.35
    assert np.quantile(np.abs(np.sin(found[:, 4] - truth[apart_m.argmin(1), 4])), 0.9) < 0.15


@pytest.mark.parametrize("path", SHIPPED.values(), ids=SHIPPED)
def test_a_shipped_model_fits_in_5_mb(path):
    assert sum(file.stat().st_size for file in path.parent.glob(f"{path.stem}.*")) < 5e6


def test_other_files_are_not_weights(tmp_path):
    (path := tmp_path / "notes.safetensors").write_text("not weights")
    with pytest.raises(ModelError, match="does not hold weights"):
        load_network(path)
