"""A real PyTorch run is drawn as ours is, and is none the worse for it."""

import gc
import io
import math
import re
import threading
import weakref

import pytest

import tinygrad_like as tl
from tests.viz.zoo import models


def texts(picture):
    return [each.text for each in picture.nodes + picture.clusters]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet", "resnet", "translator"])
def test_the_two_libraries_give_one_picture(torch, laid_out, name):
    ours, theirs = (models(lib)[name]() for lib in (tl, torch))
    weights = {key: tl.tensor(x.numpy()) for key, x in theirs.model.state_dict().items()}
    ours.model.load_state_dict(weights)
    outputs = []
    for lib, case in (tl, ours), (torch, theirs):
        inputs = [lib.tensor(x.numpy()) for x in theirs.inputs]
        with tl.debug():
            outputs.append(case.model.eval()(*inputs).square().mean())
            outputs[-1].backward()
    one, other = (" ".join(texts(laid_out(tl.draw(y)))) for y in outputs)
    number = r"\d+\.\d+(?:e-?\d+)?|\d+e-?\d+"
    assert re.sub(number, "", one) == re.sub(number, "", other)
    numbers = ([*map(float, re.findall(number, each))] for each in (one, other))
    assert next(numbers) == pytest.approx(next(numbers), rel=0.1)


def test_values_gradients_and_lines(torch, laid_out):
    a, b = (torch.tensor(each, requires_grad=True) for each in (2.0, -3.0))
    with tl.debug():
        loss = (1 - a * b) * 4  # the line
        loss.backward()
        torch.optim.SGD([a], lr=1).step()
        (a * 100).backward()
    diagram = tl.draw(loss, names={"a": a, "b": b})
    assert {"a 2 grad 12", "b -3 grad -8", "mul -6 grad -4"} <= set(texts(laid_out(diagram)))
    assert "loss = (1 - a * b) * 4" in diagram.source


def test_nan_in_either_pass(torch, laid_out):
    with tl.debug():
        scores = torch.tensor([1.0, 100.0], requires_grad=True).exp()
        forward = (scores / scores.sum()).sin().mean()
        x = torch.zeros(2, requires_grad=True)
        (backward := (x * x).sum().sqrt() + x.sum()).backward()
    marks = {
        words: laid_out(tl.draw(root)).one(words).text.split()[0]
        for root, pair in (
            (forward, ("first NaN", "first infinity")),
            (backward, ("first NaN gradient", "first infinite gradient")),
        )
        for words in pair
    }
    assert list(marks.values()) == ["div", "exp", "mul", "sqrt"]


def test_unused_cut_and_frozen_parameters(torch, laid_out):
    model = torch.nn.ModuleDict(
        {name: torch.nn.Linear(20, 20, bias=False) for name in ("frozen", "used", "spare", "cut")}
    )
    model["frozen"].requires_grad_(False)
    x = torch.randn(4, 20)
    with tl.debug():
        h = model["used"](model["frozen"](x / 255))
        (loss := (h.sin() * h.detach() + model["cut"](x).detach()).sum()).backward()
    picture = laid_out(tl.draw(loss, model=model, names={"x": x}))
    assert picture.one("no gradient").text == "spare.weight cut.weight no gradient"
    assert picture.one("frozen.weight").text == "frozen.weight frozen"
    assert {("x", "div", "(4, 20)"), ("linear", "mul", "(4, 20) detached")} <= {*picture.arrows()}


def test_writes_custom_functions_and_checkpoints(torch, laid_out):
    from torch.utils.checkpoint import checkpoint

    class Round(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.round())
        backward = staticmethod(lambda _, g: g)

    x = torch.randn(3, 4, requires_grad=True)
    with tl.debug():
        table = torch.zeros(3, 4)
        row = table[0]
        table[:, :2] = checkpoint(torch.nn.Linear(4, 2), Round.apply(x), use_reentrant=False)
        table[1].add_(x[0])
        (loss := row.sum()).backward()
    picture = laid_out(tl.draw(loss, names={"x": x}))
    assert picture.titles("box") == sorted(
        ["round", "linear", "setitem", "index", "index", "add_", "view", "sum"]
    )
    assert f"|grad| {x.grad.norm():.2g}" in picture.one("round").text


@pytest.mark.parametrize("kind", ["bfloat16", "meta", "inference", "sparse"])
def test_tensors_of_other_kinds(torch, laid_out, kind):
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.Linear(4, 4))
    model.append(torch.nn.ReLU(inplace=True))
    model.to({"bfloat16": torch.bfloat16, "meta": "meta"}.get(kind, "cpu"))
    with tl.debug(), torch.inference_mode(kind == "inference"):
        y = model(torch.arange(5, device=model[0].weight.device))
        if y.requires_grad:
            y.sum().backward()
    assert laid_out(tl.draw(y)).titles("box") == ["embedding", "linear", "relu"]
    assert '"arithmetic":80' in tl.explore(y).html


def test_a_result_that_is_written_to_keeps_its_gradient(torch, laid_out):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(inplace=True))
    with tl.debug():
        (loss := (y := model(torch.randn(2, 5, 4))).sum()).backward()
    picture = laid_out(tl.draw(loss))
    assert picture.one("linear").text == f"linear |grad| {(y > 0).sum().sqrt():.2g}"
    assert picture.one("relu").text == "relu |grad| 6.3"


def test_training_is_the_same_and_nothing_stays_behind(torch, recwarn):
    def trained(context):
        torch.manual_seed(0)
        case = models(torch)["translator"](layers=1)
        optimizer = torch.optim.Adam(case.model.parameters())
        with context:
            for _ in range(2):
                optimizer.zero_grad()
                (loss := case.loss()).backward()
                optimizer.step()
            torch.save(case.model.head, io.BytesIO())
        return case.model, loss

    (model, loss), (_, expected) = trained(tl.debug()), trained(torch.enable_grad())
    assert loss.item() == expected.item()
    assert not any(p._backward_hooks for p in model.parameters())
    assert not torch.nn.modules.module._global_forward_hooks
    assert not [each for each in recwarn if "hook" in str(each.message)]
    model.kept, model = loss, weakref.ref(model)
    gc.collect()
    assert model() is None
    assert "decoder" in tl.draw(loss).source


def test_other_threads_and_unrecorded_tensors(torch):
    model, results = torch.nn.Linear(2, 2), []
    with tl.debug(), tl.debug():
        thread = threading.Thread(target=lambda: results.append(model(torch.ones(2))))
        thread.start()
        thread.join()
    with pytest.raises(RuntimeError, match="not computed inside `with tl.debug"):
        tl.draw(results)
    with pytest.raises(TypeError, match="needs an nn.Module of PyTorch"):
        tl.draw(torch.ones(1), model=tl.nn.ReLU())
    with pytest.raises(TypeError, match=r"Tensor \(PyTorch's\), needs a tensor"):
        tl.draw([tl.ones(1), torch.full((1,), math.pi)])


def test_the_tools_do_not_import_pytorch_nor_mistake_the_stand_in_for_it(python, tmp_path):
    (tmp_path / "script.py").write_text(
        """if True:
        import sys, torch, tinygrad_like as tl
        model, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
        with tl.watch(model) as history, tl.debug():
            (loss := model(x).sum()).backward()
        print(tl.summary(model, x).multiply_adds, len(history.samples))
        print("weight" in tl.draw(loss).source)
        print([name for name in sys.modules if name == "torch._C" or ".pytorch." in name])
        """
    )
    assert python("-m", "tinygrad_like", "script.py").stdout == "24 1\nTrue\n[]\n"
