"""The diagram of a compiled step."""

from types import SimpleNamespace

import pytest

import tinygrad_like as tl


def kernel(kind, operations, share, after=(), shape=(8, 4)):
    return SimpleNamespace(
        kind=kind, operations=operations, shape=shape, threads=2, share=share, after=list(after)
    )


def step_of(kernels, notes=()):
    report = SimpleNamespace(name="step", summary="in brief", kernels=kernels, notes=list(notes))
    return SimpleNamespace(report=lambda: report)


def shares(picture):
    return [float(word[:-1]) for n in picture.nodes for word in n.text.split() if "%" in word]


def test_each_kernel_with_its_operations_and_share(laid_out):
    kernels = [
        kernel("product", ["linear", "relu"], 0.7),
        kernel("numpy", ["solve"], 0.2, after=[0]),
        kernel("loop", ["<b>&"], 0.05, after=[0, 1]),
        kernel("loop", ["exp"], 0.05, after=[0]),
    ]
    picture = laid_out(tl.draw(step_of(kernels, ["captured again: x changed shape"])))
    assert [node.text for node in picture.nodes[:3]] == [
        "linear, relu 70.0% matrix product, 8×4, 2 threads",
        "solve 20.0% left to NumPy, 8×4, 2 threads",
        "<b>& 5.0% fused loop, 8×4, 2 threads",
    ]
    arrows = [(tail, head) for tail, head, _ in picture.arrows()]
    assert arrows == [("linear,", "exp"), ("linear,", "solve"), ("solve", "<b>&")]
    assert "in brief captured again: x changed shape" in picture.legend


def test_hundreds_of_kernels_keep_the_expensive_and_those_in_numpy(laid_out):
    kernels = []
    for turn in range(200):
        kernels.append(kernel("product", ["linear"], 0.003, after=[len(kernels) - 1][:turn]))
        kernels.append(kernel("loop", ["add"], 0.0005, after=[len(kernels) - 1], shape=(turn,)))
    kernels[101], kernels[301] = kernel("loop", ["gelu"], 0.301), kernel("numpy", ["sort"], 0.0)
    picture, opened = (laid_out(tl.draw(step_of(kernels), depth=depth)) for depth in (None, 1))
    assert len(picture.nodes) < len(opened.nodes) <= 48
    assert picture.one("linear").text.startswith("linear × 200 60.0%")
    assert picture.one("gelu").text.startswith("gelu 30.1%")
    assert picture.one("sort").text.startswith("sort 0.0% left to NumPy")
    assert sum(shares(picture)) == pytest.approx(100, abs=1)


def test_it_takes_no_names():
    with pytest.raises(TypeError, match="neither model nor names"):
        tl.draw(step_of([]), names={})


def test_a_real_step_before_and_after_its_first_call(laid_out):
    pytest.importorskip("llvmlite")
    w = tl.randn(32, 32)
    step = tl.compile(lambda x: (x @ w).tanh().sum())
    before = laid_out(tl.draw(step))
    assert not before.nodes
    assert "nothing is compiled" in before.legend
    for _ in range(3):
        step(tl.randn(16, 32))
    after = laid_out(tl.draw(step))
    assert "matmul" in after.one("matrix product").text
    assert sum(shares(after)) == pytest.approx(100, abs=1)


def test_a_compiled_model_is_drawn_as_the_model(laid_out):
    pytest.importorskip("llvmlite")
    model, x = tl.nn.Linear(20, 20), tl.randn(4, 20)
    compiled = tl.compile(model)
    for _ in range(3):
        y = compiled(x)
    closed = laid_out(tl.draw(y, model=model))
    assert (closed.titles("box"), closed.titles("note")) == (["linear"], ["bias", "weight"])
    with tl.debug():
        y = compiled(x)
    assert laid_out(tl.draw(y)).titles("box") == ["linear"]
