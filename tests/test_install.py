"""The lowest versions of the dependencies work, and each platform has wheels of them."""

import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

ROOT = Path(__file__).parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
WHEELS_ONLY = ["-m", "pip", "install", "--quiet", "--only-binary", ":all:"]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the oldest wheels are for Python 3.11")
def test_the_lowest_versions_count_right(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    python = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    lowest = [each.replace(">=", "==") for each in DEPENDENCIES]
    tools = ["pytest", "pytest-timeout", "hypothesis", "openpyxl"]
    subprocess.run([python, *WHEELS_ONLY, *lowest, *tools], check=True)
    subprocess.run(
        [python, "-m", "pytest", "--quiet", "tests/count", "tests/zones", "tests/files"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(ROOT / "src")},
        check=True,
    )


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("platform", ["win_amd64", "macosx_14_0_arm64", "macosx_14_0_x86_64"])
def test_wheels_exist(tmp_path, platform, python):
    target = ["--target", tmp_path, "--platform", platform, "--python-version", python]
    subprocess.run([sys.executable, *WHEELS_ONLY, "--dry-run", *target, *DEPENDENCIES], check=True)
