"""What `draw` shows of a graph without `debug`, and what it refuses."""

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn


def leaf(values):
    return tl.tensor(values, requires_grad=True)


def test_operations_roles_and_shapes(laid_out):
    model, x, y = nn.MLP([20, 30, 10]), tl.randn(16, 20), tl.randint(10, (16,))
    loss = F.cross_entropy(model(x), y) * 0.5
    picture = laid_out(tl.draw(loss, model=model, names={"x": x, "y": y, "loss": loss}))
    assert picture.arrows() == [
        ("0.5", "mul", ""),
        ("0.bias", "linear", "(30,)"),
        ("0.weight", "linear", "(30, 20)"),
        ("2.bias", "linear", "(10,)"),
        ("2.weight", "linear", "(10, 30)"),
        ("cross_entropy", "mul", ""),
        ("linear", "cross_entropy", "(16, 10)"),
        ("linear", "relu", "(16, 30)"),
        ("mul", "loss", ""),
        ("relu", "linear", "(16, 30)"),
        ("x", "linear", "(16, 20)"),
        ("y", "cross_entropy", "(16,)"),
    ]
    kinds = [picture.one(words) for words in ("0.weight", "0.5", "relu", "loss")]
    kinds += [node for node in picture.nodes if node.text == "x"]
    assert len({node.shape for node in kinds}) == len({node.fillcolor for node in kinds}) == 5
    assert picture.legend == "input parameter constant operation result"


def test_small_tensors_show_their_values(laid_out):
    w, big = leaf([[1.5, 2.0], [3.0, 4.0]]), leaf([7.25] * 50)
    h = w @ tl.tensor([1.0, 10.0])
    picture = laid_out(tl.draw([h.sum(), big * 1.00001], names={"w": w, "h": h, "big": big}))
    assert picture.one("w ").text == "w 1.5 2 3 4"
    assert picture.one("matmul").text == "h = matmul 21.5 43"
    assert picture.one("64.5").shape == "octagon"
    assert picture.one("big").text == "big"
    assert picture.titles("hexagon") == ["1.00001"]


def test_a_function_is_one_operation_with_its_own_name(laid_out):
    class Halves(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.sin() / 2, x.cos() / 2

    a, b = Halves.apply(leaf([1.0, 2.0]))
    assert laid_out(tl.draw(a + b)).titles("box") == ["Halves", "add"]


@pytest.mark.parametrize("debugging", [False, True])
@pytest.mark.parametrize(
    ("layer", "name"), [(nn.ReLU(inplace=True), "relu"), (nn.Dropout(), "dropout")]
)
def test_the_insides_of_an_operation_stay_hidden(laid_out, debugging, layer, name):
    with tl.debug() if debugging else tl.enable_grad():
        y = layer(tl.randn(40, requires_grad=True).exp())
    assert [node.text for node in laid_out(tl.draw(y)).nodes if node.shape == "hexagon"] == []
    assert laid_out(tl.draw(y)).titles("box") == sorted(["exp", name])


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (F.cross_entropy, tl.arange(16) % 10),
        (F.cross_entropy, tl.full((16, 10), 0.1)),
        (F.nll_loss, tl.arange(16) % 10),
        (F.huber_loss, tl.ones(16, 10)),
        (F.binary_cross_entropy_with_logits, tl.full((16, 10), 0.25)),
    ],
)
def test_a_loss_has_one_target_whatever_it_made_of_it(laid_out, named, loss, y):
    result = loss(tl.randn(16, 10, requires_grad=True).exp(), y)
    picture = laid_out(tl.draw(result, names={"y": y} if named else None))
    assert len(picture.nodes) == 5
    assert ("y" if named else "input", loss.__name__, str(tuple(y.shape))) in picture.arrows()


def test_a_dict_of_roots_names_them_and_shared_work_appears_once(laid_out):
    h = leaf(1.0).exp()
    picture = laid_out(tl.draw({"a": h.sin(), "b": h.cos()}))
    assert picture.titles("octagon") == ["a", "b"]
    assert picture.titles("box") == ["cos", "exp", "sin"]


def test_a_gradient_draws_as_the_backward_pass(laid_out):
    x = leaf(0.5)
    (slope,) = tl.autograd.grad(x.sin(), x, create_graph=True)
    picture = laid_out(tl.draw(slope, names={"x": x}))
    assert ("x", "cos", "") in picture.arrows()
    assert picture.one("result").text == "result 0.8776"


def test_an_input_is_named_though_the_graph_has_only_pieces_or_a_copy(laid_out):
    w, rows, shared = leaf([1.0] * 20), tl.randn(2, 20), tl.from_numpy(np.arange(20, dtype="f4"))
    y = (w * rows[0]).exp() * rows[1] + shared
    picture = laid_out(tl.draw(y, names={"rows": rows, "shared": shared, "other": tl.ones(2)}))
    assert picture.titles("ellipse") == ["rows", "shared"]
    assert "Not found in this graph: other." in picture.legend


def test_a_tensor_without_history_says_so(laid_out):
    with tl.no_grad():
        y = leaf(2.0) * 3
    picture = laid_out(tl.draw(y))
    assert picture.one("result").text == "result 6"
    assert "no_grad" in picture.legend


def test_drawing_changes_neither_graph_nor_gradients_nor_random_state():
    x = leaf([1.0, 2.0])
    loss, random_state = (x * x).sum(), tl.get_rng_state()
    tl.draw(loss)
    assert x.grad is None
    loss.backward(retain_graph=True)
    tl.draw(loss)
    loss.backward()
    assert x.grad.tolist() == [4, 8]
    assert tl.equal(tl.get_rng_state(), random_state)


def test_a_graph_that_backward_only_lightened_invents_no_values(laid_out):
    loss = (tl.randn(40, requires_grad=True).clone() + tl.randn(40)).sum()
    loss.backward()
    assert laid_out(tl.draw(loss)).titles("hexagon") == ["constant"]


def test_a_freed_graph_says_what_to_do():
    loss = (leaf(1.0) * 2).exp()
    loss.backward()
    with pytest.raises(RuntimeError, match=r"freed.*retain_graph=True.*tl\.debug"):
        tl.draw(loss)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"root": 3.0}, TypeError, "root is of type float"),
        ({"root": nn.Linear(2, 2)}, TypeError, "root is of type Linear"),
        ({"root": np.ones(3)}, TypeError, "root is of type ndarray"),
        ({"root": []}, ValueError, "root is empty"),
        ({"names": {"x": 1}}, TypeError, r"names\['x'\] is of type int"),
        ({"names": ["x"]}, TypeError, "names is of type list"),
        ({"model": len}, TypeError, "needs an nn.Module"),
        ({"depth": -1}, ValueError, "depth is -1"),
        ({"depth": 1.5}, TypeError, "integer"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        tl.draw(**{"root": leaf(1.0), **arguments})
