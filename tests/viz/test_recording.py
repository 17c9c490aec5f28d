"""What `debug` adds: modules, lines, gradients, and the places where they went wrong."""

import collections
import gc
import math
import threading
import weakref

import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.paths.support import deferring
from tinygrad_like import nn
from tinygrad_like.core.modes import state


def leaf(values):
    return tl.tensor(values, requires_grad=True)


def trained(model, x):
    with tl.debug():
        loss = model(x).square().mean()
        loss.backward()
    return loss


def blueness(node):
    red, _, blue = bytes.fromhex(node.fillcolor[1:])
    return blue - red


def test_small_gradients_show_their_values_and_others_their_norm(laid_out):
    a, b, wide = leaf(2.0), leaf(-3.0), leaf([1.0] * 100)
    with tl.debug():
        loss = a * b * 4 + (wide * 3).sum()
        loss.backward()
    picture = laid_out(tl.draw(loss, names={"a": a, "b": b, "wide": wide}))
    assert picture.one("a 2").text == "a 2 grad -12"
    assert picture.one("b -3").text == "b -3 grad 8"
    assert picture.one("mul -6").text == "mul -6 grad 4"
    assert picture.one("wide").text == "wide |grad| 30"


def test_several_outputs_show_the_norm_of_all_their_gradients(laid_out):
    with tl.debug():
        a, b = leaf([1.0, 1.0]).exp().chunk(2)
        loss = (3 * a + 4 * b).sum()
        loss.backward()
    assert laid_out(tl.draw(loss)).one("chunk").text == "chunk |grad| 5"


def test_the_picture_is_of_the_pass_and_not_of_what_came_after(laid_out):
    w = leaf(2.0)
    with tl.debug():
        loss = w * 3
        loss.backward()
        tl.optim.SGD([w], lr=1.0).step()
        (w * 100).backward()
    assert laid_out(tl.draw(loss, names={"w": w})).one("w ").text == "w 2 grad 3"


def test_modules_nest_with_their_counts_even_if_the_model_is_gone(laid_out):
    loss = trained(nn.Sequential(nn.MLP([20, 30, 10]), nn.Linear(10, 12)), tl.randn(4, 20))
    gc.collect()
    picture = laid_out(tl.draw(loss))
    assert sorted(cluster.text for cluster in picture.clusters) == [
        "0 MLP 940 parameters",
        "0.0 Linear 630 parameters",
        "0.2 Linear 310 parameters",
        "1 Linear 132 parameters",
        "Sequential 1,072 parameters",
    ]
    inner = {node.text.split()[0] for node in picture.inside("MLP")}
    assert inner == {"0.0.weight", "0.0.bias", "0.2.weight", "0.2.bias", "linear", "relu"}


def test_tooltips_give_the_line_but_not_the_folder():
    with tl.debug():
        y = leaf(1.0).sinh()  # the line
    svg = tl.draw(y).pipe("svg", encoding="utf-8")
    assert "sinh at test_recording.py:" in svg
    assert "y = leaf(1.0).sinh()" in svg
    assert "tests/viz" not in svg


def test_colours_tell_vanishing_from_exploding(laid_out):
    tiny, usual, huge = (leaf([1.0] * 16) for _ in range(3))
    with tl.debug():
        loss = (tiny * 1e-30 + usual * 0.1 + huge * 1e30).sum()
        loss.backward()
    picture = laid_out(tl.draw(loss, names={"tiny": tiny, "usual": usual, "huge": huge}))
    nodes = [picture.one(name) for name in ("tiny", "usual", "huge")]
    assert [node.text.split()[-1] for node in nodes] == ["4e-30", "0.4", "4e30"]
    assert blueness(nodes[0]) > blueness(nodes[1]) + 50 > blueness(nodes[2]) + 100
    assert "|grad|" in picture.legend


def test_a_nan_is_marked_once_with_the_infinity_behind_it(laid_out):
    with tl.debug():
        scores = leaf([1.0, 100.0]).exp()
        loss = (scores / scores.sum()).sin().mean()
        loss.backward()
    picture = laid_out(tl.draw(loss))
    assert picture.one("first NaN").text.startswith("div")
    assert picture.one("first infinity").text.startswith("exp")


def test_a_nan_that_was_handed_in_is_blamed_on_the_input(laid_out):
    x = tl.full((4, 20), math.nan)
    picture = laid_out(tl.draw(trained(nn.Linear(20, 20), x), names={"x": x}))
    assert picture.one("first NaN").text == "x first NaN"


def test_a_nan_in_the_backward_pass_alone(laid_out):
    x = leaf([0.0, 0.0])
    with tl.debug():
        loss = (x * x).sum().sqrt()
        loss.backward()
    picture = laid_out(tl.draw(loss))
    assert picture.one("first infinite gradient").text.startswith("sqrt")
    assert picture.one("first NaN gradient").text.startswith("mul")


def test_a_mask_of_minus_infinity_is_no_fault(laid_out):
    with tl.debug():
        masked = leaf([1.0, 2.0]).masked_fill(tl.tensor([False, True]), -math.inf)
        loss = F.softmax(masked, 0)[0]
        loss.backward()
    picture = laid_out(tl.draw(loss))
    assert not picture.having("first")
    assert "NaN" not in picture.legend


class Leaky(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(20, 20, bias=False).requires_grad_(False)
        self.used, self.spare, self.cut = (nn.Linear(20, 20, bias=False) for _ in range(3))

    def forward(self, x):
        return self.used(self.frozen(x / 255)) + self.cut(x).detach()


def test_parameters_without_a_gradient_are_named_and_frozen_ones_are_no_fault(laid_out):
    x = tl.randn(4, 20)
    picture = laid_out(tl.draw(trained(Leaky(), x), names={"x": x}))
    assert picture.one("no gradient").text == "spare.weight cut.weight no gradient"
    assert picture.one("frozen.weight").text == "frozen.weight frozen"
    assert ("x", "div", "(4, 20)") in picture.arrows()


def test_a_detached_use_is_labelled(laid_out):
    x = leaf([1.0, 2.0])
    with tl.debug():
        h = x.exp()
        y = h.sin() * h.detach()
    assert ("exp", "mul", "(2,) detached") in laid_out(tl.draw(y)).arrows()


def test_a_model_under_no_grad_can_be_drawn(laid_out):
    model = nn.Sequential(nn.Linear(20, 20), nn.BatchNorm1d(20), nn.ReLU(inplace=True))
    with tl.debug(), tl.no_grad():
        model(tl.randn(4, 20))  # leaves running statistics, whose history is of no interest
        y = model.eval()(tl.randn(4, 20))
    assert laid_out(tl.draw(y)).titles("box") == ["batch_norm", "linear", "relu"]
    y += 1
    assert laid_out(tl.draw(y)).titles("box") == []


def test_the_backward_pass_says_what_it_differentiates(laid_out):
    x = leaf(0.5)
    with tl.debug():
        (slope,) = tl.autograd.grad(x.sin() + x.exp(), x, create_graph=True)
    picture = laid_out(tl.draw(slope))
    assert picture.one("cos").text == "cos backward of sin 0.8776"
    assert picture.one("sums gradients").text.startswith("add")


def test_training_gives_the_same_numbers_inside():
    def weights(context):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 2))
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        with context:
            for _ in range(3):
                optimizer.zero_grad()
                model(tl.randn(8, 5)).square().mean().backward()
                optimizer.step()
        return tl.cat([each.flatten().float() for each in model.state_dict().values()])

    assert tl.allclose(weights(tl.debug()), weights(tl.enable_grad()), atol=1e-6)


def test_graphs_are_freed_with_their_tensors_even_inside_the_block():
    model, seen = nn.Sequential(nn.Linear(20, 20), nn.BatchNorm1d(20)), []
    gc.disable()
    try:
        with tl.debug():
            for _ in range(3):
                x = tl.randn(4, 20)
                loss = model(x / 255).sum()
                loss.backward()
                seen += [weakref.ref(loss._node), weakref.ref(x._cell.array)]
            del loss, x
            assert [each() for each in seen] == [None] * 6
    finally:
        gc.enable()


def test_a_model_that_keeps_what_it_computed_is_freed():
    class Router(nn.Linear):
        def forward(self, x):
            scores = super().forward(x)
            self.choice, self.log = scores.argmax(1), {"masks": [scores > 0]}
            return scores

    model = nn.Sequential(Router(3, 3))
    with tl.debug():
        model(tl.randn(2, 3))
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_a_mask_that_the_model_is_given_later_does_not_keep_it():
    model = nn.Linear(3, 3)
    with tl.debug():
        mask = model(tl.randn(2, 3)) > 0
    assert "linear" in tl.draw(mask).source
    model.masks, model = collections.deque([mask]), weakref.ref(model)
    del mask
    gc.collect()
    assert model() is None


def test_masks_that_a_training_loop_stores_let_go_of_their_steps():
    model, masks, seen = nn.Linear(20, 20), [tl.ones(4, 20) > 0], []
    optimizer = tl.optim.SGD(model.parameters(), lr=0.1)
    with tl.debug():
        for _ in range(6):
            h = model(tl.randn(4, 20)) * masks[-1]
            masks.append(h > 0)
            seen.append(weakref.ref(h._node))
            h.sum().backward()
            optimizer.step()
    del h
    gc.collect()
    assert [each() for each in seen[:-1]] == [None] * 5
    assert "linear" in tl.draw(masks[-1]).source


def test_a_mask_of_a_native_step_is_called_a_mask_or_by_its_name(laid_out):
    pytest.importorskip("llvmlite")
    model, x = nn.Linear(20, 20), tl.randn(8, 20)
    with deferring(at_once=True, native=True):
        for _ in range(20):
            mask = (h := model(x)) > 0
            (loss := h.masked_fill(mask, 0).sum()).item()
        assert ("mask", "masked_fill", "(8, 20)") in laid_out(tl.draw(loss)).arrows()
        assert laid_out(tl.draw(loss, names={"off": mask})).having("off")[0].text == "off"


def test_it_ends_with_the_block_and_leaves_other_threads_alone():
    notes = []
    with pytest.raises(KeyError), tl.debug(), tl.debug():
        thread = threading.Thread(target=lambda: notes.append((leaf(1.0) * 2)._node.note))
        thread.start()
        thread.join()
        raise KeyError
    assert notes == [None]
    assert state.watchers == ()
