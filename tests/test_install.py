"""The wheel: what it holds, and that it works away from the checkout."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


@pytest.mark.parametrize(
    ("python", "machine", "for_tests", "on_request"),
    [
        ("3.13", "x86_64", {"box2d"}, {"box2d"}),
        ("3.14", "x86_64", set(), {"box2d-py"}),
        ("3.11", "aarch64", set(), {"box2d-py"}),
    ],
)
def test_box2d_is_asked_for_only_where_it_has_a_wheel(python, machine, for_tests, on_request):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    place = {"python_version": python, "platform_machine": machine}

    def packages(extra):
        for each in map(Requirement, extras[extra]):
            if each.name == "dqnkit":
                yield from (name for inner in each.extras for name in packages(inner))
            elif "box2d" in each.name and each.marker.evaluate(place):
                yield each.name

    assert (set(packages("dev")), set(packages("box2d"))) == (for_tests, on_request)
