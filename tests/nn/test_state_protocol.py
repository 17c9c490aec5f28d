"""What libraries override or hook in a module: its loading, saving, converting and registers."""

import copy
import pickle

import pytest

import tinygrad_like as tl
from tinygrad_like import nn


class Renamed(nn.Linear):
    """Its first version called the weight "kernel". It keeps a value derived from the weight."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "weight"] = state.pop(prefix + "kernel")
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        self.total = self.weight.sum().item()


def test_an_override_renames_keys_and_sees_what_was_loaded():
    model = nn.Sequential(Renamed(2, 1, bias=False))
    old = {"0.kernel": tl.tensor([[1.0, 2.0]])}
    assert not any(model.load_state_dict(old))
    assert model[0].total == 3 and list(old) == ["0.kernel"]
    assert not any(model.load_state_dict(model.state_dict()))  # which is of version 2


@pytest.mark.parametrize("assign", [False, True])
def test_a_failure_takes_back_what_an_override_has_seen(assign):
    model = nn.Sequential(Renamed(2, 1, bias=False), nn.Linear(1, 1, bias=False))
    weight, before = model[0].weight, model[0].weight.tolist()
    with pytest.raises(RuntimeError, match="size mismatch for 1.weight"):
        model.load_state_dict({"0.kernel": tl.ones(1, 2), "1.weight": tl.ones(3)}, assign=assign)
    assert model[0].weight is weight and weight.tolist() == before


@pytest.mark.parametrize("assign", [False, True])
def test_tied_weights_are_compared_also_after_an_early_write(assign):
    model = nn.Sequential(Renamed(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    state = {"0.kernel": tl.ones(1, 1), "1.weight": tl.zeros(1, 1)}
    with pytest.raises(RuntimeError, match="are tied"):
        model.load_state_dict(state, assign=assign)


def hooked_run(library):
    model = library.nn.Sequential(library.nn.Linear(1, 1), library.nn.Linear(1, 1))
    log = []

    def add(module, state, prefix, metadata):
        state[prefix + "more"] = library.ones(1)

    model[0].register_state_dict_pre_hook(lambda _, prefix, keep: log.append((prefix, keep)))
    model[0].register_state_dict_post_hook(add)
    model[0].register_load_state_dict_pre_hook(lambda _, state, at, *rest: state.pop(at + "more"))
    model[1]._register_load_state_dict_pre_hook(lambda state, *rest: log.append(list(state)))
    model.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.remove("1.bias"))
    state = model.state_dict()
    log.append(list(state))
    del state["1.bias"]
    log.append(tuple(model.load_state_dict(state)))
    strays = {"0.more": 1, "0": 1, "0.weight.x": 1, "2.weight": 1}
    log.append(sorted(model.load_state_dict(strays, strict=False).unexpected_keys))
    return log


def test_state_hooks_are_called_as_pytorch_calls_them(torch):
    ours, theirs = hooked_run(tl), hooked_run(torch)
    assert ours[:-1] == theirs[:-1]
    assert ours[-1] == ["0", "0.weight.x", "2.weight"]


def test_a_write_to_a_register_is_a_write_to_the_module():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.ReLU())
    model._modules["1"] = tanh = nn.Tanh()
    model[0]._buffers["running_mean"] = tl.ones(1)
    del model[0]._parameters["bias"]
    assert model[1] is tanh and model[0].running_mean.item() == 1
    assert [name for name, _ in model.named_parameters()] == ["0.weight"]
    with pytest.raises(TypeError, match="needs a Parameter"):
        model[0]._parameters["weight"] = tl.ones(1)


def test_conversions_go_through_apply():
    class Cached(nn.Linear):
        def _apply(self, fn):
            self.cache = fn(self.cache)
            return super()._apply(fn)

    layer = Cached(1, 1)
    layer.cache = tl.ones(1)
    nn.Sequential(layer).double()
    assert layer.cache.dtype is layer.weight.dtype is tl.float64


def backward_run(library):
    layer, log = library.nn.Linear(2, 1, bias=False), []
    library.nn.init.ones_(layer.weight)
    layer.register_full_backward_hook(lambda _, __, out: log.append(out[0].tolist()))
    layer.register_full_backward_pre_hook(lambda _, out: (out[0] + 1,))
    layer.register_full_backward_pre_hook(lambda _, out: (out[0] * 3,))
    x = library.ones(2, requires_grad=True)
    layer(x).sum().backward()
    return log, x.grad.tolist(), layer.weight.grad.tolist()


def test_backward_pre_hooks_change_the_gradient_in_pytorchs_order(torch):
    assert backward_run(tl) == backward_run(torch)


def test_a_module_compiles_in_place_and_its_copies_use_their_own_weights():
    pytest.importorskip("llvmlite")
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), tl.ones(2)
    expected = model(x)
    model.compile(fullgraph=True)
    for _ in range(3):
        tl.testing.assert_close(model(x), expected)
    assert model._forward_hooks[0].function.run.report().kernels
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        twin[0].weight.data.zero_()
        tl.testing.assert_close(twin(x), twin[0].bias.tanh())


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_file_keeps_the_versions_of_the_modules(name, tmp_path):
    model = nn.Sequential(Renamed(2, 1))
    tl.save({"model": model.state_dict()}, tmp_path / name)
    assert not any(model.load_state_dict(tl.load(tmp_path / name)["model"]))


def test_the_versions_go_to_pytorch_and_back(torch, tmp_path):
    tl.save(nn.Sequential(Renamed(2, 1)).state_dict(), file := tmp_path / "model.pt")
    torch.save(state := torch.load(file, weights_only=True), file)
    assert state._metadata == tl.load(file)._metadata == {"0": {"version": 2}}
