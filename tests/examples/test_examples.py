"""Each example, run as a user would run it, at small settings."""

import gzip
import json
import re
import shutil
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
def example(python):
    def run(name, *args, extras=True, fails=False):
        runner = [] if extras else ["-c", WITHOUT_EXTRAS]
        return python(*runner, EXAMPLES / f"{name}.py", *args, fails=fails)

    return run


def last_number(done, label):
    return float(re.match(rf"{label}: (\d\.\d+)", done.stdout.splitlines()[-1])[1])


def test_forward_pass(example):
    assert example("forward_pass").stdout == "1.166 0.872\n"


def test_mnist_learns_compiled_and_draws_its_pictures(example, tmp_path):
    pytest.importorskip("matplotlib")
    done = example("mnist")
    assert last_number(done, "test accuracy") >= 0.92
    assert "Warning" not in done.stderr
    assert "cross_entropy" in (tmp_path / "out" / "graph.svg").read_text("utf-8")
    assert (tmp_path / "out" / "learning-curve.png").read_bytes().startswith(PNG)


def test_mnist_without_extras_says_what_it_skipped(example):
    done = example("mnist", "--epochs", 1, extras=False)
    assert re.fullmatch(
        "skipped compiling.*graph.svg.*learning-curve.png.*", done.stdout.split("\n")[0]
    )
    assert last_number(done, "test accuracy") > 0.8


def test_mnist_with_a_convolutional_network(example, tmp_path):
    for file in SAMPLE.glob("t10k*"):  # a quarter of the work
        for name in file.name, file.name.replace("t10k", "train"):
            shutil.copy(file, tmp_path / name)
    done = example("mnist", "--model", "cnn", "--epochs", 3, "--data", ".", extras=False)
    assert last_number(done, "test accuracy") > 0.7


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
    assert re.fullmatch(f"error: .*{cause}.*\n", example(name, "--data", "data", fails=True).stderr)


def test_online_mnist_starts_as_published(example):
    done = example("online_mnist", "--epochs", 2)
    first, second = re.findall(r"^epoch \d accuracy (\S+) loss (\S+)$", done.stdout, re.M)
    assert list(map(float, first)) == pytest.approx([0.153, 13.62], rel=0.3)
    assert list(map(float, second)) == pytest.approx([0.462, 8.58], rel=0.3)
    assert last_number(done, "test accuracy") > 0.3
    assert not done.stderr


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
    assert "resuming from step 77" in resumed.stdout
    assert "Größe 大小\n" in unbroken.stdout
    assert resumed.stdout[-31:] == unbroken.stdout[-31:]
    one, other = (tl.load(tmp_path / n / "char_gpt.safetensors") for n in ("unbroken", "resumed"))
    assert all(tl.equal(weight, other["model"][name]) for name, weight in one["model"].items())
    other_size = example(*small, "--width", 8, "--out", "resumed", fails=True)
    assert "another text or model size" in other_size.stderr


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
