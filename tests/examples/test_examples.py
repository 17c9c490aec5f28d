"""Each example, run as a user would run it, at small settings."""

import gzip
import json
import re
import shutil
import sys
import warnings
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.datasets.mnist import SAMPLE

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PNG = b"\x89PNG"
# Runs a script as if only the base install were there, and no Graphviz.
WITHOUT_EXTRAS = """
import os, runpy, sys
sys.modules.update(dict.fromkeys(["llvmlite", "matplotlib", "pooch", "pygraphviz", "hypothesis"]))
os.environ["PATH"] = ""
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs an example in this process, which is quicker, and returns what it printed."""

    def run(name, *args):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "compile: (?!.*llvmlite)")  # a step that runs eagerly
            run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_number(printed, label):
    return float(re.match(rf"{label}: (\d\.\d+)", printed.splitlines()[-1])[1])


def test_forward_pass(example):
    assert example("forward_pass") == "1.166 0.872\n"


def test_mnist_learns_compiled_and_draws_its_pictures(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("mnist"), "test accuracy") >= 0.92
    assert "cross_entropy" in (tmp_path / "out" / "graph.svg").read_text("utf-8")
    assert (tmp_path / "out" / "learning-curve.png").read_bytes().startswith(PNG)


def test_a_convolutional_network_learns_without_extras_and_says_what_it_skipped(python, tmp_path):
    for file in SAMPLE.glob("t10k*"):  # a quarter of the work
        for name in file.name, file.name.replace("t10k", "train"):
            shutil.copy(file, tmp_path / name)
    options = "--model", "cnn", "--epochs", 3, "--data", "."
    printed = python("-c", WITHOUT_EXTRAS, EXAMPLES / "mnist.py", *options).stdout
    assert re.match("skipped compiling.*graph.svg.*learning-curve.png.*\n", printed)
    assert last_number(printed, "test accuracy") > 0.7


@pytest.mark.parametrize("name", ["mnist", "online_mnist"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda labels: b"<html>", "train-labels.*HTML"),
        (lambda labels: labels[:8] + b"\x2a" + labels[9:], "42"),
    ],
    ids=["a web page", "a label out of range"],
)
def test_bad_data_is_one_line(example, tmp_path, name, spoil, cause):
    shutil.copytree(SAMPLE, tmp_path / "data")
    file = tmp_path / "data" / "train-labels-idx1-ubyte.gz"
    file.write_bytes(spoil(gzip.decompress(file.read_bytes())))
    with pytest.raises(SystemExit, match=f"^error: .*{cause}.*$"):
        example(name, "--data", "data")


def test_online_mnist_starts_as_published(example):
    printed = example("online_mnist", "--epochs", 2)
    first, second = re.findall(r"^epoch \d accuracy (\S+) loss (\S+)$", printed, re.M)
    assert list(map(float, first)) == pytest.approx([0.153, 13.62], rel=0.3)
    assert list(map(float, second)) == pytest.approx([0.462, 8.58], rel=0.3)
    assert last_number(printed, "test accuracy") > 0.3


def test_regression_fits_down_to_the_noise(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("regression"), "mean squared error") < 0.015
    for name in "fit.png", "activations.png":
        assert (tmp_path / "out" / name).read_bytes().startswith(PNG)


def test_pinn_finds_the_exact_solution(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("pinn", "--steps", 600), "largest error") < 0.01
    assert (tmp_path / "out" / "pinn.png").read_bytes().startswith(PNG)


def test_char_gpt_learns_and_resumes_bit_for_bit(example, tmp_path):
    (tmp_path / "text").write_text("Größe 大小\r\n" * 20, "utf-8-sig", newline="")
    small = "char_gpt", "text", "--width", 16, "--layers", 1, "--context", 8, "--sample", 30
    unbroken = example(*small, "--steps", 200, "--out", "unbroken")
    example(*small, "--steps", 77, "--out", "resumed")
    resumed = example(*small, "--steps", 200, "--out", "resumed")
    assert "resuming from step 77" in resumed
    assert "Größe 大小\n" in unbroken
    assert resumed[-31:] == unbroken[-31:]
    one, other = (tl.load(tmp_path / n / "char_gpt.safetensors") for n in ("unbroken", "resumed"))
    assert all(tl.equal(weight, other["model"][name]) for name, weight in one["model"].items())
    with pytest.raises(SystemExit, match="another text or model size"):
        example(*small, "--width", 8, "--out", "resumed")


def test_gpt2_gives_the_same_logits_with_its_cache_as_without(tmp_path):
    gpt2 = run_path(str(EXAMPLES / "gpt2.py"))
    config = {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "n_embd": 8,
        "n_head": 2,
        "n_layer": 2,
        "n_positions": 9,
        "vocab_size": 50,
        "eos_token_id": 49,
    }
    tl.manual_seed(0)
    blank = gpt2["Gpt2"](config).state_dict()
    weights = {f"transformer.{name}": tl.randn_like(each) for name, each in blank.items()}
    tl.save({**weights, "transformer.h.0.attn.bias": tl.ones(1)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = gpt2["load_model"](tmp_path)
    with tl.no_grad():
        tokens = tl.tensor([3, 1, 4, 1, 5])
        whole, _ = model(tokens)
        start, cache = model(tokens[:3])
        np.testing.assert_allclose(tl.cat([start, model(tokens[3:], cache)[0]]), whole, atol=1e-4)
    assert gpt2["generate"](model, tokens.tolist(), 1, 0) == [whole[-1].argmax().item()]
    with pytest.raises(ValueError, match="exceed"):
        gpt2["generate"](model, tokens.tolist(), 5, 0)
