"""Each example, run as a user would run it.

Processors round differently and training magnifies that, as another seed would. So each limit lies
just beyond the spread over a few seeds, which the comment beside it gives.
"""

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
            warnings.filterwarnings(
                "error", "compile: (?!.*llvmlite)"
            )  # a step that is not replayed
            run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def last_number(printed, label):
    return float(re.match(rf"{label}: (\d\.\d+)", printed.splitlines()[-1])[1])


@pytest.mark.parametrize(
    "name",
    [
        *sorted(f.stem for f in EXAMPLES.glob("*.py")),
        "benchmarks/race",
        "benchmarks/repeats",
        "benchmarks/whole_scripts",
        "benchmarks/watching",
    ],
)
def test_help_describes_an_example_and_does_not_run_it(name, example, capsys, monkeypatch):
    file = EXAMPLES / f"{name}.py"
    monkeypatch.syspath_prepend(file.parent)
    with pytest.raises(SystemExit, match="^0$"):
        example(name, "--help")
    printed, first_words = capsys.readouterr().out, file.read_text("utf-8")[3:].split()[:3]
    assert printed.startswith("usage:") and " ".join(first_words) in printed


def test_forward_pass(example):
    assert example("forward_pass") == "1.166 0.872\n"


def test_custom_op_finds_names_and_fixes_its_bug(example):
    innocent, search, model, fixed, numpy = example("custom_op").strip().split("\n\n")
    assert innocent.endswith("True") and fixed.endswith("True")
    assert "of Huber is wrong" in search and "tl.autograd.gradcheck(Huber.apply" in search
    assert "Huber.apply(prediction, y).mean()" in model
    assert "the gradients of prediction and target are swapped" in numpy


def test_mnist_learns_and_draws_its_pictures(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("mnist"), "test accuracy") >= 0.92
    assert "cross_entropy" in (tmp_path / "out" / "graph.svg").read_text("utf-8")
    assert (tmp_path / "out" / "learning-curve.png").read_bytes().startswith(PNG)


@pytest.mark.slow
def test_a_convolutional_network_learns_without_extras_and_says_what_it_skipped(python):
    options = "--model", "cnn", "--epochs", 3
    printed = python("-c", WITHOUT_EXTRAS, EXAMPLES / "mnist.py", *options).stdout
    skipped = "compiling, graph.svg, learning-curve.png: pip install llvmlite pygraphviz matplotlib"
    assert printed.startswith(f"skipped {skipped}\n")
    assert last_number(printed, "test accuracy") > 0.93  # 0.948 to 0.958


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


@pytest.mark.parametrize(
    "command",
    [
        "mnist --epochs",
        "online_mnist --epochs",
        "pinn --steps",
        "char_gpt text --steps",
        "char_gpt text --sample",
        "gpt2 --tokens",
    ],
)
def test_a_negative_count_is_one_line(example, command):
    words = command.split()
    with pytest.raises(SystemExit, match=f"^error: .*{words[-1]}.*at least.*$"):
        example(*words, -1)


def test_online_mnist_starts_as_published(example):
    printed = example("online_mnist", "--epochs", 2)
    first, second = re.findall(r"^epoch \d accuracy (\S+) loss (\S+)$", printed, re.M)
    assert float(first[0]) == pytest.approx(0.153, abs=0.045)  # 0.130 to 0.178
    assert float(first[1]) == pytest.approx(13.62, rel=0.06)  # 13.2 to 14.0
    assert list(map(float, second)) == pytest.approx([0.462, 8.58], rel=0.15)  # within 4%
    assert last_number(printed, "test accuracy") > 0.38  # 0.46 to 0.56


@pytest.mark.slow
def test_online_mnist_ends_near_what_was_published(example):
    """Rounding alone moves one run's score on the 100 test digits from 0.66 to 0.76."""
    runs = [example("online_mnist", "--seed", seed) for seed in "012"]
    for printed in runs:
        assert float(re.search(r"^epoch 99 accuracy (\S+)", printed, re.M)[1]) > 0.8  # 0.85 to 0.91
    assert sum(last_number(printed, "test accuracy") for printed in runs) / len(runs) > 0.66


def test_regression_fits_down_to_the_noise(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("regression"), "mean squared error") < 0.014  # 0.009 to 0.012
    for name in "fit.png", "activations.png":
        assert (tmp_path / "out" / name).read_bytes().startswith(PNG)


def test_pinn_finds_the_exact_solution(example, tmp_path):
    pytest.importorskip("matplotlib")
    assert last_number(example("pinn"), "largest error") < 5e-4  # 4e-5 to 1.6e-4
    assert (tmp_path / "out" / "pinn.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize("mode", [["--eager"], pytest.param([], marks=pytest.mark.slow)])
def test_char_gpt_learns_and_resumes_bit_for_bit(example, tmp_path, mode):
    (tmp_path / "text").write_text("Größe 大小\r\n" * 20, "utf-8-sig", newline="")
    sizes = "--width", 16, "--layers", 1, "--context", 8, "--sample", 60
    small = "char_gpt", "text", *sizes, *mode
    unbroken = example(*small, "--steps", 200, "--out", "unbroken")
    example(*small, "--steps", 77, "--out", "resumed", "--sample", 0)
    resumed = example(*small, "--steps", 200, "--out", "resumed")
    assert "resuming from step 77" in resumed
    assert "Größe 大小\n" in unbroken
    assert resumed[-61:] == unbroken[-61:]
    one, other = (tl.load(tmp_path / n / "char_gpt.safetensors") for n in ("unbroken", "resumed"))
    assert all(tl.equal(weight, other["model"][name]) for name, weight in one["model"].items())
    with pytest.raises(SystemExit, match="another text or model size"):
        example(*small, "--width", 8, "--out", "resumed")


@pytest.fixture
def gpt2(tmp_path):
    """The example's names, with a tiny random model in `tmp_path`."""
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
    return gpt2


def test_gpt2_gives_the_same_logits_with_its_cache_as_without(gpt2, tmp_path):
    model = gpt2["load_model"](tmp_path)
    with tl.no_grad():
        tokens = tl.tensor([3, 1, 4, 1, 5])
        whole, _ = model(tokens)
        start, cache = model(tokens[:3])
        np.testing.assert_allclose(tl.cat([start, model(tokens[3:], cache)[0]]), whole, atol=1e-4)
    assert gpt2["generate"](model, tokens.tolist(), 1, 0) == [whole[-1].argmax().item()]
    with pytest.raises(ValueError, match="exceed"):
        gpt2["generate"](model, tokens.tolist(), 5, 0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "<html>", "config.json does not describe"),
        ('"gpt2"', '"bert"', "needs model_type gpt2"),
        ("n_head", "heads", "config.json does not describe.*n_head"),
        ('"n_layer": 2', '"n_layer": 3', "do not fit"),
    ],
)
def test_gpt2_names_what_is_wrong_with_a_model(gpt2, tmp_path, old, new, cause):
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(ValueError, match=cause):
        gpt2["load_model"](tmp_path)


def test_gpt2_continues_a_prompt_from_a_folder(gpt2, example, tmp_path):
    pytest.importorskip("tokenizers")
    letters = {chr(ord("A") + n): n for n in range(50)}
    tokenizer = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": letters, "merges": []},
        "decoder": {"type": "Fuse"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    made = gpt2["generate"](gpt2["load_model"](tmp_path), [2, 0, 1], 4, 0)
    printed = example("gpt2", "CAB", "--model", ".", "--tokens", 4, "--temperature", 0)
    assert made and [letters[letter] for letter in printed.strip()] == [2, 0, 1, *made]


@pytest.mark.slow
def test_the_race_times_a_step_as_written_compiled_and_eager(python, tmp_path):
    pytest.importorskip("llvmlite")
    pytest.importorskip("matplotlib")
    options = "-w", "tiny", "-e", "tl", "tl.compile", "tl.eager", "-r", 1, "-s", 0
    done = python(EXAMPLES / "benchmarks" / "race.py", *options, "--chart", "race.svg")
    assert re.search(r"^\| tiny( \| [\d,]+){3} \| \d+% \|$", done.stdout, re.M)
    assert "tiny" not in done.stderr  # no engine failed, and the plain loop became native
    assert "as written" in (tmp_path / "race.svg").read_text("utf-8")


def test_whole_scripts_run_on_pytorch_and_here_with_an_empty_cache(torch, python, tmp_path):
    (tmp_path / "probe.py").write_text(
        "import os, torch\n"
        "is_ours = 'tinygrad_like' in torch.__version__\n"
        "assert not (is_ours and os.listdir(os.environ['TINYGRAD_LIKE_CACHE']))\n"
        "print('error', int(is_ours))\n"
    )
    printed = python(EXAMPLES / "benchmarks" / "whole_scripts.py", "probe.py", "--eager").stdout
    assert re.search(r"^\| probe \| .* \| 0, 1 \|$", printed, re.M)


@pytest.mark.slow
def test_the_benchmarks_classifier_learns_from_the_embedded_digits(python):
    printed = python("-m", "tinygrad_like", EXAMPLES / "benchmarks/scripts/digits.py").stdout
    assert float(printed.split()[-1]) < 0.05
