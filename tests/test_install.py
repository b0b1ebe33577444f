"""Installed outside the checkout, `placer` must find its bundled data."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import placer

pytestmark = pytest.mark.extras

CHECKOUT = Path(__file__).parents[1]


def run(*command, folder=None):
    subprocess.run(command, cwd=folder, check=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_placer_solves_the_sample(programs, tmp_path, source):
    if source == "wheel":
        # A copy, since building leaves files behind.
        shutil.copytree(CHECKOUT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source", folder=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{CHECKOUT.as_uri()}"
    run(programs / "pip", "uninstall", "--quiet", "--yes", "placer")
    run(programs / "pip", "install", "--quiet", requirement)
    for arguments in (
        "solve sample --hardware paper-10-25 --layers 0 -o plan.json",
        "report plan.json sample -o a.html",
    ):
        run(programs / "placer", *arguments.split(), folder=tmp_path)
    assert placer.read_plan(tmp_path / "plan.json").hardware.tflops == 10
    assert "granite-3.1-1b-a400m" in (tmp_path / "a.html").read_text()

    (tmp_path / "chat.txt").write_text("Hello")
    command = [programs / "placer", "record", "model", "chat.txt", "-o", "chat.npz"]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "[torch]" in refused.stderr
