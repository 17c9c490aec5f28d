"""What a compiled call returns and leaves behind is what the eager call would."""

import collections
import copy
import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pytest

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tests.compiler.support import assert_same, state_of, training_step
from tinygrad_like import nn
from tinygrad_like.compiler.runtime import libraries

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Result:
    loss: tl.Tensor
    name: str


def compiled(function):
    return tl.compile(function, fullgraph=True)


def test_containers_and_objects_are_made_afresh():
    step = compiled(lambda x: {"a": [x + 1, None], "b": Pair(x * 2, 3), "c": Result(-x, "n")})
    first, second = step(tl.ones(2)), step(tl.zeros(2))
    assert first["a"][0].tolist() == [2, 2] and second["a"][0].tolist() == [1, 1]
    assert first["b"].first.tolist() == [2, 2] and second["b"].second == 3
    assert first["c"].loss.tolist() == [-1, -1] and second["c"].name == "n"
    assert first["a"] is not second["a"]


def test_results_alias_what_they_alias_eagerly():
    def step(x):
        y = x * 2
        return x, x[1:], y, y, y.T[0], y.detach(), x.clone(), tl.zeros(2)

    def run(function):
        results = []
        for start in range(3):
            whole = tl.arange(start, start + 12.0).reshape(3, 2, 2)
            outputs = function(whole[start])
            assert outputs[2] is outputs[3]
            for n, output in enumerate(outputs):
                output.add_(2**n)
            results += [whole, *outputs]
        return results

    assert_same(run(compiled(step)), run(step))


@pytest.mark.parametrize(
    "take",
    [
        lambda y: y[:, :2],
        lambda y: y[1:],
        lambda y: y.T,
        lambda y: y.diagonal(),
        lambda y: y[:1].expand(2, 4),
        lambda y: y.view(-1).detach()[::2],
    ],
)
def test_a_view_that_is_returned_without_its_base_lies_in_memory_as_it_does_eagerly(take):
    def run(function):
        results = []
        for start in range(2):
            x = tl.arange(start, start + 12.0).reshape(3, 4).requires_grad_()
            y = function(x)
            around = y.as_strided((2, 3), (3, 1), 1)
            if around.requires_grad:
                around.square().sum().backward()
            y.detach().contiguous().add_(1)  # which changes y only if that needs no copy
            results += [y, around, x.grad, tl.tensor([*y.stride(), y.storage_offset()])]
        return results

    assert_same(run(compiled(lambda x: take(x * 2))), run(lambda x: take(x * 2)))


def test_a_gradient_that_is_set_to_a_view_stays_one():
    weight = nn.Parameter(tl.zeros(2, 2))
    step = compiled(lambda x: setattr(weight, "grad", (x * 2)[:, 1:]))
    for _ in range(2):
        step(tl.arange(6.0).reshape(2, 3))
        assert weight.grad.tolist() == [[2, 4], [8, 10]] and weight.grad.stride() == (3, 1)


def test_arguments_are_written_in_place():
    def step(a, b):
        a[0] = b[1] + 1
        b.copy_(b.flip(0) * a)
        return a + b

    def run(function):
        array = np.arange(4, dtype=np.float32)
        a, b, c = tl.ones(4), tl.arange(4.0), tl.from_numpy(array)
        pairs = [(a, b), (a, b), (b, a), (a, a), (a, a.detach()), (c, b), (c, b), (a, c)]
        return [*[function(*pair) for pair in pairs], a, b, tl.tensor(array)]

    assert_same(run(compiled(step)), run(step))


def test_two_tensors_can_be_exchanged():
    a, b = tl.ones(3, 3), tl.arange(9.0).reshape(3, 3)

    @compiled
    def exchange():
        old = a.clone()
        a.copy_(b.T)
        b.copy_(old)

    for _ in range(4):
        exchange()
    assert_same([a, b], [tl.ones(3, 3), tl.arange(9.0).reshape(3, 3)])


def test_a_gradient_that_was_never_stored_reads_right_later():
    def run(wrap):
        tl.manual_seed(0)
        model, x = nn.Linear(40, 30), tl.randn(2, 40)
        step, gradients = wrap(training_step(model, tl.optim.SGD(model.parameters(), 0.1))), []
        for _ in range(5):
            step(x)
            x.mul_(2)
            gradients.append(model.weight.grad)
        step(x)
        model(x).sum().backward()
        return gradients + state_of(model)

    assert_same(run(compiled), run(lambda step: step))


def test_the_loss_is_as_spent_as_it_is_eagerly():
    model = nn.Linear(2, 2)
    step = compiled(training_step(model, tl.optim.SGD(model.parameters(), 0.1)))
    loss = [step(tl.ones(1, 2)) for _ in range(2)][-1]
    assert loss.requires_grad
    with pytest.raises(RuntimeError, match="freed"):
        loss.backward()


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_bad_index_raises_and_changes_nothing(label):
    def run(wrap):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Embedding(3, 4), nn.Dropout(), nn.Linear(4, 3))
        optimizer = tl.optim.Adam(model.parameters(), 0.1)
        step = wrap(training_step(model, optimizer, lambda m, x, y: F.cross_entropy(m(x), y)))
        good, bad = tl.tensor([0, 1, 2]), tl.tensor([0, label, 2])
        losses = [step(good, good) for _ in range(3)]
        for batch in ((good, bad), (bad, good)):
            before = copy.deepcopy(list(model.parameters()))
            with pytest.raises(IndexError, match=str(label)):
                step(*batch)
            assert all(map(tl.equal, before, model.parameters()))
            assert [held["step"] for held in optimizer.state.values()] == [3] * 3
        return [*losses, step(good, good), *state_of(model)]

    assert_same(run(compiled), run(lambda step: step))


def test_an_error_from_numpy_comes_after_the_same_writes_as_eagerly():
    total = tl.zeros(2)
    step = compiled(lambda a: total.add_(1) + tl.linalg.solve(a, total))
    step(tl.eye(2))
    assert [kernel.kind for kernel in step.report().kernels].count("numpy") == 1
    with pytest.raises(RuntimeError, match="Singular"):
        step(tl.zeros(2, 2))
    assert total.tolist() == [2, 2]  # once for each call, as eagerly


# Outputs that eager code goes on to differentiate


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.2))
        self.head = nn.Linear(6, 4)

    def forward(self, x):
        hidden = self.body(x)
        return (*self.head(hidden).chunk(2, 1), hidden.square().mean())

    def describe(self):
        return len(list(self.parameters()))


def test_a_compiled_module_is_differentiated_by_eager_code():
    def run(wrap):
        tl.manual_seed(0)
        before, model = nn.Linear(3, 4), wrap(Network())
        optimizer, seen = tl.optim.SGD([*before.parameters(), *model.parameters()], 0.1), []
        for turn in range(4):
            optimizer.zero_grad()
            x = before(tl.randn(5, 3))
            x.register_hook(seen.append)
            (a, b, penalty), (again, _, _) = model(x), model(x * 2)
            a.mul_(3)
            loss = a.sin().sum() + again.sum() + (b.sum() + penalty if turn % 2 else 0)
            loss.backward(retain_graph=True)
            loss.backward()
            optimizer.step()
        return seen + state_of(model) + state_of(before)

    assert_same(run(compiled), run(lambda model: model))


@pytest.mark.parametrize("last", range(1, 6))
def test_outputs_lead_to_each_other_as_they_do_eagerly(last):
    def function(x):
        trunk = x.exp()
        features = trunk.sin()
        row = features[0]
        mixed = features * trunk
        return features, row, mixed, (mixed * row).sum(), trunk.cos(), x * 2

    def run(function):
        seen = []
        for _ in range(2):
            x = tl.linspace(0, 1, 6).reshape(2, 3).requires_grad_()
            outputs = function(x)
            outputs[0].register_hook(lambda gradient: gradient * 2)
            for output in outputs:
                output.retain_grad()
            total = outputs[last].square().sum()
            seen += tl.autograd.grad(total, outputs, retain_graph=True, allow_unused=True)
            (total + outputs[3]).backward()
            seen += [x.grad, *[output.grad for output in outputs]]
        return seen

    assert_same(run(compiled(function)), run(function))


def test_outputs_that_share_nothing_have_backward_passes_of_their_own():
    x = tl.ones(2, requires_grad=True)
    a, b, total = compiled(lambda x: (x.exp().sum(), x.sin().sum(), x.sum()))(x)
    for output in (a, b, total, total):
        output.backward()
    assert_same(x.grad, (x.exp() + x.cos() + 2).detach())
    with pytest.raises(RuntimeError, match="freed"):
        a.backward()


def test_second_derivatives_pass_through_a_compiled_function():
    def function(x, y):
        return (x * y).tanh() @ x

    def run(function):
        x = tl.linspace(0, 1, 4, requires_grad=True)
        (slope,) = tl.autograd.grad(function(x, x.exp()), x, create_graph=True)
        return [slope, *tl.autograd.grad(slope.square().sum(), x)]

    assert_same(run(compiled(function)), run(function))


def test_a_graph_keeps_the_weights_that_it_was_made_with():
    layer, x = nn.Linear(2, 1), tl.ones(1, 2, requires_grad=True)
    output, expected = compiled(layer)(x), layer.weight.detach().clone()
    layer.weight.data.mul_(5)
    output.backward()
    assert_same(x.grad, expected)


def test_a_compiled_module_is_still_the_module():
    original = Network()
    model = compiled(original)
    assert isinstance(model, Network) and model.describe() == 6
    assert list(model.state_dict()) == list(original.state_dict())
    assert model.eval() is model and not original.training
    x = tl.randn(3, 4)
    with tl.no_grad():
        for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert_same(twin(x), original(x))
            assert twin.report().kernels and not twin(x)[0].requires_grad


def test_a_method_can_be_decorated():
    class Scaled(nn.Linear):
        @tl.compile(fullgraph=True)
        def forward(self, x):
            return super().forward(x) * 2

    for layer in (Scaled(2, 2), Scaled(2, 2)):
        assert_same(layer(tl.ones(2)), F.linear(tl.ones(2), layer.weight, layer.bias) * 2)


def test_code_and_arenas_are_freed_with_the_function():
    model = nn.Linear(31, 29)
    step = compiled(training_step(model, tl.optim.SGD(model.parameters(), 0.123)))
    step(tl.ones(23, 31))
    program = step._entries[0].replay.program
    held = [*program.arenas._blocks, program.image.libraries[-1].engine, program]
    held = [weakref.ref(each) for each in held]
    del step, program
    libraries.recent.clear()
    gc.collect()
    assert [each() for each in held] == [None] * 3
    assert model.weight.grad.shape == (29, 31)


def test_a_view_taken_under_no_grad_cannot_be_written_with_gradients_on():
    def function(x):
        y = x * 2
        with tl.no_grad():
            return y, y[:2]

    compiled = tl.compile(function, fullgraph=True)
    for call in (function, compiled, compiled):
        _, view = call(tl.ones(3, requires_grad=True))
        assert not view.requires_grad
        with pytest.raises(RuntimeError, match="taken under no_grad"):
            view.mul_(2)
