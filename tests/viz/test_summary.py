"""`summary` counts what runs, in either library, and leaves no trace."""

import dataclasses
import random
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_like as tl
from tests.viz.zoo import models


def calling(lib, function, **members):
    module = type("Calling", (lib.nn.Module,), {"forward": function})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def rows(table):
    return {row.name: row for row in table.rows}


def test_the_table_of_a_perceptron(lib):
    nn = lib.nn
    hidden = [each for _ in range(3) for each in (nn.Linear(20, 20), nn.ReLU())]
    model = nn.Sequential(nn.Linear(30, 20), nn.Tanh(), *hidden, nn.Linear(20, 5))
    table = tl.summary(model, lib.randn(100, 30)[:8])
    assert (table.parameters, table.multiply_adds) == (1985, 8 * (600 + 3 * 400 + 100))
    assert table.kept_bytes == 4 * 8 * (30 + 4 * 20)  # the input, and each activation's output
    line = next(each for each in str(table).splitlines() if "x 3" in each)
    assert " ".join(line.split()) == "2,4..6 x 3 Linear (8, 20) 1,260 63.5% 9,600 63.2%"
    assert table._repr_html_().count("<tr>") == 1 + len(table.rows) == 7


LAYERS = {
    "grouped": (lambda nn: nn.Conv2d(4, 6, 3, 2, groups=2), (2, 4, 9, 9), 2 * 6 * 16 * 18),
    "conv1d": (lambda nn: nn.Conv1d(4, 6, 3), (2, 4, 9), 2 * 6 * 7 * 12),
    "transposed": (lambda nn: nn.ConvTranspose2d(4, 6, 3, 2), (2, 4, 5, 5), 2 * 4 * 25 * 54),
    "lstm": (lambda nn: nn.LSTM(4, 6, 2), (7, 2, 4), 14 * 24 * (4 + 6 + 6 + 6)),
    "gru": (lambda nn: nn.GRU(4, 6, bidirectional=True), (7, 2, 4), 2 * 14 * 18 * 10),
    "encoder": (
        lambda nn: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        (3, 5, 8),
        15 * (4 * 64 + 2 * 128) + 2 * 3 * 25 * 8,
    ),
}


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_multiply_adds_of_layers(lib, name, is_frozen):
    make, shape, expected = LAYERS[name]
    layer = make(lib.nn).requires_grad_(not is_frozen).train(not is_frozen)
    assert tl.summary(layer, lib.randn(shape)).multiply_adds == expected


def test_functional_calls_count(lib):
    def forward(self, x, *, rounds):
        for _ in range(rounds):
            x = lib.nn.functional.scaled_dot_product_attention(x, x, self.value(x))
        return lib.einsum("bhld,de->bhle", x, self.mix) @ x[0, 0, 0]

    model = calling(lib, forward, value=lib.nn.Linear(4, 4), mix=lib.nn.Parameter(lib.ones(4, 4)))
    x = lib.randn(2, 3, 5, 4)
    with lib.inference_mode():
        table = tl.summary(model, x, rounds=2)
    _, value, own = table.rows
    assert (value.calls, value.multiply_adds) == (2, 2 * 30 * 16)
    assert (own.parameters, own.multiply_adds) == (16, 2 * 2 * 30 * 5 * 4 + 30 * 16 + 30 * 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet", "resnet", "translator", "experts"])
def test_the_totals_are_those_of_pytorchs_own_counter(torch, name):
    from torch.utils.flop_counter import FlopCounterMode

    ours, theirs = (models(lib)[name]() for lib in (tl, torch))
    with FlopCounterMode(display=False) as counter:
        theirs.model(*theirs.inputs)
    expected = sum(p.numel() for p in theirs.model.parameters()), counter.get_total_flops() // 2
    for case in ours, theirs:
        table = tl.summary(case.model, *case.inputs, depth=1)
        assert (table.parameters, table.multiply_adds) == expected
        for total in "parameters", "multiply_adds", "kept_bytes":
            assert sum(getattr(row, total) for row in table.rows[1:]) == getattr(table, total)


def test_tied_frozen_and_unused_parameters(lib):
    nn = lib.nn
    parts = {"embed": nn.Embedding(10, 4), "head": nn.Linear(4, 10), "<b>": nn.Linear(3, 3)}
    parts["head"].weight = parts["embed"].weight
    parts["<b>"].requires_grad_(False)
    model = calling(lib, lambda self, x: {"logits": self.head(self.embed(x))}, **parts)
    table = tl.summary(model, lib.tensor([1, 2]))
    assert (table.parameters, table.trainable) == (62, 50)
    assert [row.parameters for row in table.rows] == [62, 40, 10, 12]
    assert table.rows[0].shapes == [(2, 10)]
    assert "Linear (shared)" in str(table)
    assert "Linear (not called, frozen)" in str(table)
    assert "<b>" not in table._repr_html_()


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(lib, fails):
    def forward(self, x):
        self.calls += 1
        self.log.append(x)
        self.cache = self.drop(self.norm(x))
        with lib.no_grad():
            self.norm.weight.mul_(2)
        return self.cache[99 * fails]

    members = {"norm": lib.nn.BatchNorm1d(3), "drop": lib.nn.Dropout(), "calls": 0, "log": []}
    model, x = calling(lib, forward, **members), lib.randn(4, 3)

    def state():
        tensors = {name: each.tolist() for name, each in model.state_dict().items()}
        spaces = [repr(vars(module)) for module in model.modules()]
        return tensors, spaces, model.norm.weight.grad, lib.get_rng_state().tolist()

    before = state()
    with pytest.raises(IndexError) if fails else lib.no_grad():
        tl.summary(model, x)
    assert state() == before


def test_state_of_any_kind_and_nested_inputs_are_left_as_they_were(lib):
    def forward(self, batch):
        out = self.layer(batch["x"][0].mul_(2))
        batch["past"].append(out)
        self.keys[:2] = out
        self.count += 1
        self.state.seen["all"].append(self.state.pair[0].add_(1))
        self.table += self.numbers.random() + np.random.rand() + random.random()
        lib.rand(2, generator=self.stream)
        out.sum().backward()
        self.layer.bias.requires_grad_(False)
        return Output(out)

    state = SimpleNamespace(seen={"all": []}, pair=(lib.zeros(1), 1))
    state.seen["itself"] = state
    members = {"count": lib.zeros(1), "state": state, "table": np.zeros(1)}
    members |= {"stream": lib.Generator(), "numbers": np.random.default_rng(0)}
    model = calling(lib, forward, layer=lib.nn.Linear(3, 4), **members)
    model.register_buffer("keys", lib.zeros(5, 4))
    model.layer.weight.grad = lib.ones(4, 3)
    batch = {"x": (lib.ones(2, 3),), "past": []}

    def everything():
        streams = random.getstate(), np.random.get_state()[2], model.numbers.bit_generator.state
        weights = [(p.grad, p.requires_grad) for p in model.parameters()]
        held = vars(model), model.keys.requires_grad, model.stream.get_state().tolist()
        return repr((streams, weights, held, batch))

    before = everything()
    assert tl.summary(model, batch).rows[0].shapes == [(2, 4)]
    assert everything() == before


@dataclasses.dataclass
class Output:
    logits: object


def test_compiled_modules_count_as_plain_ones():
    inner, x = tl.nn.MLP([3, 4, 2]), tl.ones(5, 3)
    plain = str(tl.summary(tl.nn.Sequential(inner), x))
    assert str(tl.summary(tl.compile(tl.nn.Sequential(tl.compile(inner))), x)) == plain


def test_depth_and_bad_input(torch):
    case = models(tl)["resnet"]()
    table = tl.summary(case.model, *case.inputs, depth=2)
    assert rows(table)["layer1.0, layer1.1"].times == 2
    assert rows(table)["conv1"].kind == "Conv2d 7×7, stride 2"
    assert str(table).endswith("depth=3 lists more.")
    with pytest.raises(ValueError, match="depth is -1"):
        tl.summary(case.model, depth=-1)
    with pytest.raises(TypeError, match="needs an nn.Module"):
        tl.summary(len, *case.inputs)
    with pytest.raises(TypeError, match="two libraries"):
        tl.summary(case.model, torch.ones(1))
    with pytest.raises(ValueError, match="lazy layers"):
        tl.summary(torch.nn.LazyLinear(2), torch.ones(1))
