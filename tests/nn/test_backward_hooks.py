"""A backward hook that only watches changes neither values nor gradients, whatever is written."""

import pytest

import tinygrad_like as tl
from tinygrad_like import nn


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def zero_a_row(x):
    x[0] = 0
    return x * x


def clamp_unrecorded(x):
    x.data.clamp_(max=1)
    return x * x


MODULES = {
    "in place": lambda: nn.ReLU(inplace=True),
    "identity": nn.Identity,
    "view": lambda: nn.Flatten(0),
    "fresh result": nn.Tanh,
    "writes a part": lambda: Calls(zero_a_row),
    "writes data": lambda: Calls(clamp_unrecorded),
    "nested": lambda: nn.Sequential(nn.ReLU(inplace=True), Calls(zero_a_row)),
}
AFTERWARDS = {
    "nothing": lambda h, y: None,
    "the result": lambda h, y: y.mul_(3),
    "part of the result": lambda h, y: y[1:].mul_(3),
    "the input": lambda h, y: h.mul_(3),
}


def leaf():
    return tl.tensor([[-1.0, 2.0], [3.0, -4.0], [5.0, 6.0]], requires_grad=True)


def watch(module):
    seen = []
    module.register_full_backward_hook(lambda _, i, o: seen.append((i[0].tolist(), o[0].tolist())))
    return seen


@pytest.mark.parametrize("of_view", [False, True])
@pytest.mark.parametrize("written", AFTERWARDS)
@pytest.mark.parametrize("name", MODULES)
def test_watching_changes_nothing(name, written, of_view):
    def outcome(hooks):
        module, x = MODULES[name](), leaf()
        for each in [*module.modules()] * hooks:
            watch(each)
        base = x * 1
        h = base[1:] if of_view else base
        y = module(h)
        AFTERWARDS[written](h, y)
        ((y * y).sum() + (base * base).sum()).backward()
        return tl.cat([each.flatten() for each in (base, y, x.grad)]).tolist()

    assert outcome(1) == outcome(2) == pytest.approx(outcome(0))


def test_the_hook_of_an_in_place_module_sees_uses_of_its_argument():
    relu, h = nn.ReLU(inplace=True), leaf()[0] * 1
    seen = watch(relu)
    assert relu(h) is h
    (h * 5).sum().backward()
    assert seen == [([0, 5], [5, 5])]


def test_a_write_to_a_part_does_not_lead_round_the_hook():
    module = Calls(zero_a_row)
    seen = watch(module)
    y = module(leaf()[:, 0] * 1)
    y[1] = 0
    y.sum().backward()
    assert seen == [([0, 0, 10], [1, 0, 1])]


def test_a_leaf_is_still_protected():
    relu, x = nn.ReLU(inplace=True), leaf()
    watch(relu)
    with pytest.raises(RuntimeError, match="cannot write to a leaf"):
        relu(x)
    assert x.equal(leaf())


@pytest.mark.filterwarnings("ignore:compile")
@pytest.mark.parametrize("name", MODULES)
def test_a_compiled_step_agrees(name):
    pytest.importorskip("llvmlite")
    module = MODULES[name]()
    module.register_full_backward_hook(lambda _, gradients, __: (gradients[0] * 2,))

    def step(x):
        h = x * 1
        y = module(h)
        y[1:].mul_(3)
        (y * y).sum().backward()
        return tl.cat([each.detach().flatten() for each in (h, y, x.grad)])

    compiled = tl.compile(step)
    for scale in (1, -2, 3):
        got, want = (f((leaf().detach() * scale).requires_grad_()) for f in (compiled, step))
        assert got.allclose(want, atol=1e-5)
