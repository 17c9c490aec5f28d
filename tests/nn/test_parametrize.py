"""Normalised weights in both forms, parametrizations and lazy layers."""

import copy
import operator
import pickle

import numpy as np
import pytest

import tinygrad_like as tl
from tests.compiler.paths.support import deferring
from tests.compiler.support import assert_same, training_step
from tests.nn.beside import compare_modules, normal, twin_modules
from tinygrad_like import nn
from tinygrad_like.nn.utils import parametrizations, parametrize

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
FORMS = [
    f"{where}{kind}_norm" for where in ("", "parametrizations.") for kind in ("weight", "spectral")
]
LAZY = [name for name in nn.__all__ if name.startswith("Lazy") and "Mixin" not in name]


def normalised(library, form, layer="Conv1d", **options):
    return operator.attrgetter(form)(library.nn.utils)(
        getattr(library.nn, layer)(2, 4, 3), **options
    )


@pytest.mark.parametrize("options", [{}, {"dim": 2}, {"dim": None}, {"layer": "ConvTranspose1d"}])
@pytest.mark.parametrize("form", FORMS)
def test_same_as_pytorch_until_and_after_removal(torch, form, options):
    modules = twin_modules(torch, lambda lib: normalised(lib, form, **options), np.float64)
    compare_modules(torch, modules, [normal(2, 2, 5)], {}, np.float64)
    for library, module in zip((tl, torch), modules, strict=True):
        module.zero_grad()
        if "." in form:
            library.nn.utils.parametrize.remove_parametrizations(module, "weight")
        else:
            getattr(library.nn.utils, f"remove_{form}")(module)
    assert type(modules[0]) in (nn.Conv1d, nn.ConvTranspose1d)
    compare_modules(torch, modules, [normal(2, 2, 5)], {}, np.float64)


@pytest.mark.filterwarnings("ignore:compile.*it changes model.weight")  # as the older form does
@pytest.mark.parametrize("form", FORMS)
def test_training_is_the_same_when_deferred_or_compiled(form):
    def run(wrapped):
        tl.manual_seed(0)
        model = normalised(tl, form)
        step = wrapped(training_step(model, tl.optim.SGD(model.parameters(), 0.5)))
        return [*(step(tl.randn(2, 2, 5)) for _ in range(5)), *model.state_dict().values()]

    with tl.eager():
        expected = run(lambda step: step)
    with deferring(native=False):
        assert_same(run(lambda step: step), expected)
    assert_same(run(tl.compile), expected)


def test_the_old_keys_load_into_the_new_form():
    old, new = (nn.Sequential(normalised(tl, form)) for form in FORMS[::2])
    new.load_state_dict(old.state_dict())
    x = tl.randn(2, 5)
    assert new(x).equal(old(x))


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 2

    def right_inverse(self, x):
        return x / 2


def test_parametrizations_stack_and_can_be_assigned_cached_and_copied():
    layer, doubled = nn.Linear(2, 2), Doubled()
    weight, values = layer.weight, layer.weight.tolist()
    parametrize.register_parametrization(layer, "weight", doubled)
    assert layer.parametrizations.weight.original is weight
    assert layer.weight.tolist() == values
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = tl.full((2, 2), 8.0)
    assert weight.tolist() == [[2, 2], [2, 2]]
    before = doubled.calls
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert doubled.calls == before + 1
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is weight
    assert (weight[0, 0], twin.weight[0, 0]) == (2, 8)


def test_what_cannot_be_parametrized_is_refused():
    with pytest.raises(ValueError, match=r"needs to keep float32 \(2, 2\)"):
        parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Flatten(0))
    with pytest.raises(ValueError, match="no parameter or buffer 'gain'"):
        parametrizations.weight_norm(nn.Linear(2, 2), "gain")
    with pytest.raises(RuntimeError, match="normalised already"):
        nn.utils.weight_norm(normalised(tl, "weight_norm"))
    with pytest.raises(ValueError, match="no SpectralNorm of 'weight'"):
        nn.utils.remove_spectral_norm(normalised(tl, "weight_norm"))


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_layer_becomes_what_pytorchs_does(torch, name):
    args = [4] if name == "LazyLinear" else [4, 2] if "Conv" in name else []
    x = normal(2, 3, *[4] * int(name[-2].replace("a", "1")))

    def make(library):
        layer = getattr(library.nn, name)(*args).double()
        assert "Uninitialized" in repr(layer.weight)
        layer(library.tensor(x))
        assert type(layer).__name__ == name.removeprefix("Lazy")
        return layer

    modules = twin_modules(torch, make, np.float64)
    assert repr(modules[0]) == repr(modules[1])
    compare_modules(torch, modules, [x], {}, np.float64)


def lazy_model():
    return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())


def test_a_lazy_model_can_be_given_to_an_optimizer_copied_and_loaded(mode):
    x, model = tl.randn(5, 3), pickle.loads(pickle.dumps(copy.deepcopy(lazy_model())))
    optimizer = tl.optim.Adam(model.parameters())
    first = model(x).detach()
    mode(training_step(model, optimizer))(x)
    assert not model(x).equal(first)
    other = lazy_model()
    other.load_state_dict(model.state_dict())
    assert other(x).equal(model(x))
    assert other[0].in_features == 3


@pytest.mark.filterwarnings("ignore:compile.*it changes model")  # the first call does
def test_the_first_call_of_a_lazy_model_may_be_compiled():
    def run(wrapped):
        tl.manual_seed(0)
        model = lazy_model()
        step = wrapped(training_step(model, tl.optim.SGD(model.parameters(), 0.5)))
        return step, [step(tl.randn(5, 3)) for _ in range(4)]

    step, losses = run(tl.compile)
    assert_same(losses, run(lambda step: step)[1])
    assert step.report().kernels


@pytest.mark.parametrize("use", [tl.exp, tl.numel, nn.init.normal_, lambda p: p + 1])
def test_a_tensor_without_a_shape_cannot_be_used(use):
    with pytest.raises(ValueError, match="no shape or values yet"):
        use(nn.LazyLinear(2).weight)


@pytest.mark.parametrize("assign", [False, True])
def test_a_lazy_layer_keeps_the_part_of_it_that_was_loaded(assign):
    layer, weight = nn.LazyLinear(3), tl.randn(3, 2)
    layer.load_state_dict({"weight": weight.clone()}, strict=False, assign=assign)
    layer(tl.ones(2))
    assert layer.weight.equal(weight)
    assert layer.bias.all()


def test_the_older_form_can_be_removed_from_a_copy():
    layer, x = normalised(tl, "weight_norm"), tl.randn(2, 5)
    twin = nn.utils.remove_weight_norm(copy.deepcopy(layer))
    assert_same(twin(x), layer(x), 1e-6)
