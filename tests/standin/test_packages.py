"""The real torchvision, timm, transformers and others give PyTorch's results, without PyTorch.

TINYGRAD_LIKE_PACKAGES names the Python of an environment that was made by the recipe in
docs/packages.md. The programs download two small pretrained models.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinygrad_like as tl
from tests.conftest import FOR_CHILDREN, ROOT

PYTHON = os.environ.get("TINYGRAD_LIKE_PACKAGES")
PROGRAMS = Path(__file__).with_name("programs")
needs_packages = pytest.mark.skipif(not PYTHON, reason="TINYGRAD_LIKE_PACKAGES is not set")


def run(*command, folder, **variables):
    environment = os.environ | FOR_CHILDREN | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.slow
@needs_packages
@pytest.mark.parametrize("name", ["vision", "language", "small"])
def test_a_program_gives_pytorchs_results(name, torch, tmp_path):
    program = PROGRAMS / f"{name}.py"
    packages = run(PYTHON, "-c", "import site; print(*site.getsitepackages())", folder=tmp_path)
    assert not Path(packages, "torch").exists()
    run(sys.executable, program, "theirs", folder=tmp_path, PYTHONPATH=packages)
    run(PYTHON, "-m", "tinygrad_like", program, "ours", folder=tmp_path)
    ours, theirs = (pickle.loads((tmp_path / side).read_bytes()) for side in ("ours", "theirs"))
    assert ours.keys() == theirs.keys()
    assert [key for key in theirs if not agree(ours[key], theirs[key])] == []


@pytest.mark.slow
@needs_packages
def test_the_example_fine_tunes_a_pretrained_model(tmp_path):
    from PIL import Image

    generator = np.random.default_rng(0)
    for name, stripes in {"across": (64, 1, 3), "down": (1, 64, 3)}.items():
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(20):
            pixels = np.broadcast_to(generator.integers(0, 256, stripes, np.uint8), (64, 64, 3))
            Image.fromarray(pixels).save(folder / f"{number}.jpg")
    command = PYTHON, ROOT / "examples/finetune.py", "photos", "--size", "64", "--batch", "8"
    # After three epochs, the last image still hangs on how the BLAS rounds.
    assert "epoch 8: accuracy 1.000" in run(*command, "--epochs", "8", folder=tmp_path)
    assert tl.load(tmp_path / "out/finetuned.pt")["classes"] == ["across", "down"]


@pytest.mark.slow
@needs_packages
def test_libraries_do_not_take_the_built_in_torchvision_for_the_real_one(tmp_path):
    code = """if True:
        import tinygrad_like as tl
        from tinygrad_like.standin import adapting
        adapting.has_real_torchvision = lambda: False
        tl.stand_in_for_torch()
        from torchvision.datasets import MNIST
        from transformers import pipeline
        import torchmetrics
        print(MNIST.__module__)
    """
    assert run(PYTHON, "-c", code, folder=tmp_path).startswith("tinygrad_like")


def agree(ours, theirs):
    if not isinstance(theirs, np.ndarray):
        return ours == theirs
    return ours.shape == theirs.shape and abs(ours - theirs).max() <= 1e-3 * abs(theirs).max()


def test_ci_installs_by_the_recipe_in_the_docs():
    page, script = ((ROOT / file).read_text("utf-8") for file in ("docs/packages.md", ".ci/run"))
    recipe = page.split("## Installing")[1].split("```")[1]
    installs = [line.split("pip install ")[1] for line in recipe.splitlines() if "pip" in line]
    assert len(installs) == 2 and all(line in script for line in installs)
