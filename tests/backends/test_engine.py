"""An OpenVINO that computes wrongly must not be able to report an empty car park."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import skytally
from skytally.detectors.builtin.detector import cool_down
from skytally.detectors.builtin.model import SHIPPED
from skytally.detectors.engine import ov
from skytally.errors import ModelError

from .red_models import crowd, picture, write_checkpoint, write_onnx, write_scene

FAULTS = {
    "blind": lambda output: ov.opset13.minimum(output, np.float32(0)),
    "faint": lambda output: ov.opset13.multiply(output, np.float32(0.3)),
    "not numbers": lambda output: ov.opset13.multiply(output, np.float32("nan")),
    "raises": None,
}


def broken_core(fault, even_in_float=False):
    class Core(ov.Core):
        def compile_model(self, model, device, settings):
            if even_in_float or settings.get("LP_TRANSFORMS_MODE") != "NO":
                if FAULTS[fault] is None:
                    raise RuntimeError("Check failed\nConvolution input precision should be single")
                model = model.clone()
                output = model.get_results()[0].input_value(0)
                model = ov.Model([FAULTS[fault](output)], model.get_parameters())
            return super().compile_model(model, device, settings)

    return Core


@pytest.fixture(scope="module")
def cases(tmp_path_factory, park):
    """For each kind of model: the arguments of `detect`, and the vehicles that it finds."""
    folder = tmp_path_factory.mktemp("engine")
    lot = write_scene(folder / "lot.tif", park.photograph()[:200, :300])
    spots = write_scene(folder / "spots.tif", picture(crowd(40)))
    given = {
        "builtin": (lot, shutil.copy(SHIPPED["builtin"], folder)),  # the original stays compiled
        "export": (spots, write_onnx(folder / "m.onnx", "columns", task="detect")),
        "checkpoint": (spots, write_checkpoint(folder / "m.pt")),
    }
    return {kind: (each, count_vehicles(*each)) for kind, each in given.items()}


def count_vehicles(scene, model):
    return len(skytally.detect(scene, model=model, model_gsd_m=0.3))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", ["builtin", "export", "checkpoint"])
def test_a_wrong_engine_gives_way_to_floating_point_or_is_refused(cases, monkeypatch, kind, fault):
    arguments, vehicles = cases[kind]
    monkeypatch.setattr(ov, "Core", broken_core(fault))
    assert count_vehicles(*arguments) == pytest.approx(vehicles, abs=1)
    assert vehicles >= 40
    monkeypatch.setattr(ov, "Core", broken_core(fault, even_in_float=True))
    with pytest.raises(ModelError, match=r"^OpenVINO \S+ cannot run .* Install another.*\.$"):
        count_vehicles(*arguments)


@pytest.mark.parametrize("kind", ["builtin", "export", "checkpoint"])
def test_a_sound_engine_keeps_its_fast_settings(cases, monkeypatch, kind):
    modes = []

    class Core(ov.Core):
        def compile_model(self, model, device, settings):
            modes.append(settings.get("LP_TRANSFORMS_MODE"))
            return super().compile_model(model, device, settings)

    monkeypatch.setattr(ov, "Core", Core)
    count_vehicles(*cases[kind][0])
    assert modes == [None]


def test_without_a_second_runtime_floating_point_is_used(cases, monkeypatch):
    arguments, vehicles = cases["builtin"]
    monkeypatch.setattr("cv2.getVersionMajor", lambda: 4)
    monkeypatch.setattr(ov, "Core", broken_core("blind"))
    assert count_vehicles(*arguments) == pytest.approx(vehicles, abs=1)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_is_checked_without_a_second_runtime(cases, monkeypatch, name):
    monkeypatch.setattr("cv2.getVersionMajor", lambda: 4)
    for core, mode in (ov.Core, None), (broken_core("blind"), "NO"):
        modes = []

        class Core(core):
            def compile_model(self, model, device, settings, modes=modes):
                modes.append(settings.get("LP_TRANSFORMS_MODE"))
                return super().compile_model(model, device, settings)

        monkeypatch.setattr(ov, "Core", Core)
        cool_down()
        assert count_vehicles(cases["builtin"][0][0], name) >= 40
        assert modes[-1] == mode
    cool_down()


def test_a_model_that_finds_nothing_is_not_taken_for_a_wrong_engine(cases, tmp_path, park):
    torch = pytest.importorskip("torch")
    from skytally.detectors.builtin.export import export_int8
    from skytally.detectors.builtin.model import ModelInfo
    from skytally.detectors.builtin.network import SIZES, BuiltinNetwork

    torch.manual_seed(0)
    crops, untrained = park.photograph()[None, :64, :64], tmp_path / "untrained.onnx"
    export_int8(BuiltinNetwork(SIZES["slim"]), crops, ModelInfo(), untrained)
    assert count_vehicles(cases["builtin"][0][0], untrained) == 0


def test_the_program_refuses_in_one_line_and_writes_nothing(cases, tmp_path):
    script = (
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r});"
        "from backends.test_engine import broken_core, ov; ov.Core = broken_core('blind', True);"
        "from skytally.__main__ import program; program()"
    )
    command = [sys.executable, "-c", script, "detect", cases["builtin"][0][0], "-o", "v.gpkg"]
    environment = os.environ | {"COLUMNS": "500"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    [line] = run.stderr.splitlines()
    assert "gives wrong numbers" in line
    assert (run.returncode, list(tmp_path.iterdir())) == (1, [])
