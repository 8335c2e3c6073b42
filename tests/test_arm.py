"""The demo on an emulated 64-bit ARM, with the real ARM wheels of every dependency."""

import csv
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
[OLDEST] = re.findall(r'"openvino>=([\d.]+)', (ROOT / "pyproject.toml").read_text())


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("openvino", [f"openvino=={OLDEST}", "openvino"], ids=["oldest", "newest"])
def test_the_demo_counts_its_lots_on_arm(shared, tmp_path, openvino):
    for program in ("qemu-aarch64-static", "micromamba"):
        if not shutil.which(program):
            pytest.skip(f"needs {program}, to set up and emulate an ARM machine")
    (constraints := tmp_path / "constraints.txt").write_text(openvino)
    environment = os.environ | {"PIP_CONSTRAINT": str(constraints)}
    on_arm = ["bash", shared / "tools/on_arm.sh", tmp_path / "arm", ROOT]
    subprocess.run(
        [*on_arm, "-m", "skytally", "demo", "-o", tmp_path / "demo"], env=environment, check=True
    )

    [installed] = (tmp_path / "arm/site").glob("openvino-*.dist-info")
    assert installed.name.startswith(f"openvino-{OLDEST}.") or openvino == "openvino"
    with (tmp_path / "demo/zones.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["count"], row["status"]) for row in csv.DictReader(file)]
    assert rows == [("130", "ok"), ("34", "ok"), ("28", "ok")]
    shutil.rmtree(tmp_path / "arm")  # over a gigabyte, and pytest keeps its last three runs
