"""The wheel: what it holds, and that it works away from the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from dqnkit.experiments.shipped import shipped_configs

ROOT = Path(__file__).parents[1]


def test_the_wheel_brings_its_data(tmp_path):
    pytest.importorskip("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path)
    for name in ("py.typed", "report/page.html", "policies/flappy.safetensors"):
        assert (tmp_path / "dqnkit" / name).is_file()
    # `-m` takes the package in the current folder, ahead of the one that is installed.
    listed = subprocess.check_output([sys.executable, "-m", "dqnkit", "configs"], cwd=tmp_path)
    assert [line.split()[0].decode() for line in listed.splitlines()] == list(shipped_configs())
