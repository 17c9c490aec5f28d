"""Module and the containers. What PyTorch defines is run in both libraries."""

import copy
import pickle
from collections import OrderedDict

import pytest

import tinygrad_like as tl
from tinygrad_like import nn


@pytest.fixture(params=["tinygrad_like", "torch"])
def lib(request):
    return pytest.importorskip(request.param)


def model_in(lib):
    nn = lib.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.late = None
            self.stem = nn.Sequential(
                OrderedDict(conv=nn.Conv2d(1, 2, 3, padding=1), act=nn.ReLU(True))
            )
            self.scale = nn.Parameter(lib.ones(2))
            self.register_buffer("mask", lib.ones(2), persistent=False)
            self.count = nn.Buffer(lib.tensor(3))
            self.blocks = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2), nn.Dropout(0.1)])
            self.heads = nn.ModuleDict({"b": nn.Embedding(2, 2), "a": nn.LSTM(2, 3, 2)})
            self.again = self.blocks[0]
            self.heads["b"].weight = self.again.weight
            self.late = nn.MaxPool2d(2)

    return Model()


def names(pairs):
    return [name for name, _ in pairs]


def test_walks_and_repr_are_those_of_pytorch(torch):
    def views(model):
        applied = []
        model.apply(lambda module: applied.append(type(module).__name__))
        return [
            names(model.named_parameters()),
            names(model.named_parameters("top", remove_duplicate=False)),
            names(model.named_parameters(recurse=False)),
            names(model.named_buffers()),
            names(model.named_children()),
            names(model.named_modules()),
            list(model.state_dict()),
            applied,
            repr(model),
        ]

    assert views(model_in(tl)) == views(model_in(torch))


@pytest.mark.parametrize("bias", [True, False])
def test_normalisation_layers_print_as_in_pytorch(torch, bias):
    def printed(nn):
        kinds = nn.BatchNorm1d, nn.InstanceNorm2d, nn.LayerNorm
        layers = *(kind(2, bias=bias) for kind in kinds), nn.GroupNorm(1, 2, bias=bias)
        return repr(nn.Sequential(*layers, nn.RMSNorm(2)))

    assert printed(nn) == printed(torch.nn)


def test_lookup_by_path(lib):
    model = model_in(lib)
    assert model.get_parameter("stem.conv.bias") is model.stem.conv.bias
    assert model.get_buffer("mask") is model.mask
    model.set_submodule("blocks.2", lib.nn.Tanh())
    assert type(model.get_submodule("blocks.2")) is type(model.blocks[-1]) is lib.nn.Tanh
    with pytest.raises(AttributeError, match="nope"):
        model.get_submodule("stem.nope")


def test_a_path_may_lead_through_a_property_or_a_wrapper(lib):
    class Wrapper(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model_in(lib)

        @property
        def base(self):
            return self.model

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.model, name)

    wrapper = Wrapper()
    assert wrapper.get_submodule("base.stem") is wrapper.model.stem
    assert wrapper.get_parameter("stem.conv.bias") is wrapper.model.stem.conv.bias
    with pytest.raises(AttributeError, match="nope"):
        wrapper.get_submodule("nope")


def test_a_member_is_replaced_only_by_its_kind(lib):
    model = model_in(lib)
    for name, wrong in (("scale", lib.ones(2)), ("stem", 3), ("mask", [1])):
        with pytest.raises(TypeError, match=name):
            setattr(model, name, wrong)
    model.mask, model.scale = lib.zeros(3), None
    del model.count, model.heads
    assert [tuple(buffer.shape) for buffer in model.buffers()] == [(3,)]
    assert list(model.state_dict())[0] == "stem.conv.weight"
    with pytest.raises(KeyError):
        model.add_module("a.b", lib.nn.ReLU())


def test_forgetting_to_initialise_or_to_write_forward(lib):
    class Hasty(lib.nn.Module):
        def __init__(self):
            self.layer = lib.nn.ReLU()

    with pytest.raises(AttributeError, match="__init__"):
        Hasty()
    with pytest.raises(NotImplementedError, match="forward"):
        lib.nn.Module()(1)


def test_conversion_keeps_objects_ties_gradients_and_integers(lib):
    model = model_in(lib)
    scale = model.scale
    scale.sum().backward()
    assert model.double().to("cpu").scale is scale
    assert scale.dtype == scale.grad.dtype == model.mask.dtype == lib.float64
    assert model.count.dtype == lib.int64
    assert model.heads["b"].weight is model.again.weight
    assert model.type(lib.FloatTensor).scale.dtype == lib.float32
    model.zero_grad(set_to_none=False)
    assert scale.grad.tolist() == [0, 0]
    assert not any(p.requires_grad for p in model.requires_grad_(False).parameters())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_its_ties(copied):
    model = nn.Sequential(
        nn.Linear(2, 2), nn.Linear(2, 2), nn.TransformerEncoderLayer(2, 1, 2)
    ).eval()
    model[1].weight = model[0].weight
    twin, x = copied(model), tl.randn(3, 2)
    assert tl.equal(twin(x), model(x)) and twin[1].weight is twin[0].weight
    assert names(twin.named_parameters()) == names(model.named_parameters())
    nn.init.zeros_(twin[0].weight)
    assert model[0].weight.all()


class TestLoading:
    def test_a_failure_names_every_problem_and_changes_nothing(self):
        model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
        before = copy.deepcopy(model.state_dict())
        given = {"0.weight": tl.zeros(1, 1), "0.bias": [0.0], "1.weight": tl.zeros(2), "x": 1}
        with pytest.raises(RuntimeError, match=r'(?s)"1.bias".*"x".*0.bias.*1.weight: got \(2,\)'):
            model.load_state_dict(given)
        assert all(tl.equal(before[name], now) for name, now in model.state_dict().items())

    def test_not_strict(self, lib):
        layer = lib.nn.BatchNorm1d(1)
        given = {"weight": lib.tensor([2]), "x": lib.ones(1)}
        missing, unexpected = layer.load_state_dict(given, strict=False)
        assert (missing, unexpected) == (["bias", "running_mean", "running_var"], ["x"])
        assert (layer.weight.tolist(), layer.weight.dtype) == ([2], lib.float32)

    def test_assign(self, lib):
        layer, weight = lib.nn.Linear(1, 1, bias=False), lib.ones(1, 1).double()
        layer.load_state_dict({"weight": weight}, assign=True)
        weight += 1
        assert (layer.weight.tolist(), layer.weight.requires_grad) == ([[2]], True)

    def test_extra_state(self, lib):
        class Noted(lib.nn.Module):
            note = "old"

            def get_extra_state(self):
                return self.note

            def set_extra_state(self, state):
                self.note = state

        model = lib.nn.Sequential(Noted())
        assert dict(model.state_dict()) == {"0._extra_state": "old"}
        model.load_state_dict({"0._extra_state": "new"})
        assert model[0].note == "new"


class TestGetattr:
    def test_a_wrapper_may_pass_names_on(self, lib):
        class Wrapper(lib.nn.Module):
            def __getattr__(self, name):
                try:
                    return super().__getattr__(name)
                except AttributeError:
                    return getattr(self.inner, name)

        model = Wrapper()
        model.inner = layer = lib.nn.Linear(1, 2)
        assert (model.__getattr__("inner"), model.out_features) == (layer, 2)
        assert layer.__getattr__("weight") is layer.weight
        with pytest.raises(AttributeError, match="no attribute 'absent'"):
            layer.__getattr__("absent")

    def test_a_property_keeps_its_own_error(self):
        class Model(nn.Module):
            width = property(lambda self: self.misspelt)

        with pytest.raises(AttributeError, match="misspelt"):
            _ = Model().width


class TestHooks:
    def test_pre_hooks_are_listed_and_removed_through_their_dict(self, lib):
        module, hooks = (
            lib.nn.Identity(),
            [lambda _, args: args[0] + 1, lambda _, args: args[0] * 3],
        )
        assert not module._forward_pre_hooks
        module.register_forward_hook(lambda _, args, output: -output)
        for hook in hooks:
            module.register_forward_pre_hook(hook)
        assert list(module._forward_pre_hooks.values()) == hooks
        del module._forward_pre_hooks[next(iter(module._forward_pre_hooks))]
        assert module(lib.ones(())).item() == -3
        module._forward_pre_hooks = {}
        assert module(lib.ones(())).item() == -1

    def test_forward_hooks_change_arguments_and_outputs(self, lib):
        layer, x = lib.nn.Identity(), lib.tensor(1.0)
        layer.register_forward_pre_hook(lambda _, args: args[0] + 1)
        handle = layer.register_forward_hook(lambda _, args, out: out * 10)
        layer.register_forward_hook(lambda _, args, out: out + args[0], prepend=True)
        assert layer(x).item() == 40
        handle.remove()
        assert layer(x).item() == 4

    def test_with_kwargs(self, lib):
        layer, seen = lib.nn.Identity(), []
        layer.register_forward_pre_hook(lambda _, a, k: ((), {"input": k["x"]}), with_kwargs=True)
        layer.register_forward_hook(lambda _, a, k, out: seen.append(k), with_kwargs=True)
        assert layer(x=5) == 5 and seen == [{"input": 5}]

    @pytest.mark.filterwarnings("ignore:Full backward hook")
    def test_backward_hook(self, lib):
        layer, seen = lib.nn.PReLU(), []

        def hook(module, grad_input, grad_output):
            seen.append([None if g is None else g.tolist() for g in (*grad_input, *grad_output)])
            return None if grad_input[0] is None else (grad_input[0] * 2,)

        layer.register_full_backward_hook(hook)
        x = lib.tensor([-1.0, 1.0], requires_grad=True)
        (layer(x).sum() * 4 + x.sum()).backward()
        layer(x.detach()).sum().backward()
        assert seen == [[[1, 4], [4, 4]], [None, [1, 1]]]
        assert x.grad.tolist() == [3, 9]


class TestContainers:
    @pytest.mark.parametrize("kind", ["Sequential", "ModuleList"])
    def test_edits_like_a_list(self, lib, kind):
        a, b, c, d = (lib.nn.Linear(1, 1) for _ in range(4))
        items = getattr(lib.nn, kind)().extend([a, b])
        items.append(c).insert(1, d)
        assert list(items) == [a, d, b, c] and items[-1] is c and list(items[1::2]) == [d, c]
        assert items.pop(0) is a
        items[0] = a
        del items[1]
        assert names(items.named_children()) == ["0", "1"] and list(items + items[:1]) == [a, c, a]
        items.add_module("named", d)
        assert list(items.append(b)) == [a, c, d, b] and len(items) == 4
        assert names(items.named_children()) == ["0", "1", "named", "3"]
        with pytest.raises(IndexError):
            items[4]
        with pytest.raises(TypeError):
            items.append(lib.relu)

    def test_none_keeps_its_place(self, lib):
        items = lib.nn.ModuleList([None, lib.nn.ReLU()])
        items.note = None
        assert len(items) == 2 and items[0] is None and len(list(items.children())) == 1

    def test_dict(self, lib):
        a, b = lib.nn.ReLU(), lib.nn.Tanh()
        items = lib.nn.ModuleDict([("z", a)])
        items.update({"y": b})
        assert (
            list(items.items()) == [("z", a), ("y", b)] and items.y is b and "training" not in items
        )
        assert items.pop("z") is a and list(items) == ["y"]
        items.clear()
        assert len(items) == 0

    def test_parameters(self, lib):
        model = lib.nn.Module()
        model.list = lib.nn.ParameterList([lib.ones(1)]).append(lib.nn.Parameter(lib.ones(2)))
        model.dict = lib.nn.ParameterDict({"w": lib.ones(3), "b": lib.ones(1)})
        assert names(model.named_parameters()) == ["list.0", "list.1", "dict.b", "dict.w"]
        assert model.dict.get("x", 5) == 5
        assert model.list[-1].shape == (2,) and model.dict["w"].requires_grad


class TestPlainContainers:
    @pytest.mark.parametrize(
        "hold", [lambda m: [m], lambda m: OrderedDict(a=(1, [m])), lambda m: {m.weight}]
    )
    def test_weights_that_would_not_train_are_refused(self, hold):
        model, layer = nn.Sequential(nn.Module()), nn.Linear(1, 1)
        model[0].held = hold(layer)
        with pytest.raises(TypeError, match=r"0\.held .*ModuleList"):
            list(model.parameters())
        model.append(layer)
        assert len(list(model.parameters())) == 2

    def test_frozen_layers_and_loops_are_let_be(self):
        model = nn.Linear(1, 1)
        model.teacher = [nn.Linear(1, 1).requires_grad_(False)]
        model.teacher.append(model.teacher)
        assert len(list(model.parameters())) == 2


def test_a_parameter_of_a_whole_slice_is_whole_and_still_shares_its_memory():
    x = tl.arange(3.0)
    whole, flipped = nn.Parameter(x[...][:]), nn.Parameter(x[::-1])
    x += 1
    assert whole._view is None and whole.tolist() == flipped.tolist()[::-1] == [1, 2, 3]
