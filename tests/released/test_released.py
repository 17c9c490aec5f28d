"""What version 0.1.0 saved still opens and trains, and the names in its docs still work."""

import importlib
import operator
import pickle
from argparse import Namespace

import pytest

import tinygrad_like as tl
from tests.released import samples
from tests.released.samples import FOLDER
from tinygrad_like import nn
from tinygrad_like.standin import objects

# Each line has a path, and names that the README or the docs of 0.1.0 showed under it.
NAMES = [line.split(": ") for line in (FOLDER / "names.txt").read_text("utf-8").splitlines()]
RESULTS = tl.load(FOLDER / "results.safetensors")


def close_to(numbers):
    return pytest.approx(numbers, rel=1e-4, abs=1e-6)


@pytest.fixture
def saved():
    return objects.load(FOLDER / "objects.safetensors")


@pytest.fixture
def pickled():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


@pytest.fixture(params=["saved", "pickled"])
def modules(request):
    return request.getfixturevalue(request.param)["modules"]


def test_modules_train_as_they_did(modules):
    assert modules.keys() == samples.INPUTS.keys()
    for name, module in modules.items():
        assert samples.train(module, samples.INPUTS[name]) == close_to(RESULTS["modules"][name])


def test_modules_have_the_attributes_of_new_ones(modules):
    """If this fails, give the new attribute a default in its class, or migrate it on loading."""
    for name, new in samples.modules().items():
        assert repr(modules[name]) == repr(new)
        assert list(modules[name].state_dict()) == list(new.state_dict())
        for part, new_part in zip(modules[name].modules(), new.modules(), strict=True):
            assert type(part) is type(new_part)
            assert [key for key in vars(new_part) if not hasattr(part, key)] == [], name
            assert vars(part).keys() <= vars(new_part).keys(), name


def test_ties_and_frozen_weights_are_kept_and_hooks_can_be_added(modules):
    net, seen = modules["Net"], []
    assert net.head.weight is net.embed.weight and net.twice[0] is net.twice[1]
    assert not net.head.bias.requires_grad
    with net.head.register_forward_pre_hook(lambda module, args: seen.append(module)):
        net(*samples.INPUTS["Net"])
    net(*samples.INPUTS["Net"])
    assert seen == [net.head]


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_run_goes_on_as_it_did(name, saved, pickled):
    model, *states = saved["runs"][name]
    trainers = samples.trainers(name, model)
    for trainer, state in zip(trainers, states, strict=True):
        trainer.load_state_dict(state)
    assert samples.train(model, samples.ROWS, *trainers) == close_to(RESULTS["runs"][name])
    assert samples.train(*pickled["runs"][name]) == close_to(RESULTS["runs"][name])


def test_arguments_functions_and_reports(saved):
    assert saved["arguments"] == samples.arguments()
    assert len(saved["constants"]) > 200
    for path, found in saved["constants"].items():
        home, _, name = path.rpartition(".")
        assert found is getattr(nn.functional if home == "functional" else tl, name)
    assert isinstance(saved["report"], Namespace) and saved["report"].name == "relu"
    assert [kernel.kind for kernel in saved["report"].kernels] == ["loop"]


def test_what_only_pickle_stores(pickled):
    found, new = pickled["others"], samples.others()
    assert (found["constants"], found["functions"]) == (new["constants"], new["functions"])
    assert type(found["constants"][0]) is tl.Size and found["tensor"].requires_grad
    for result, expected in zip(samples.use(found), RESULTS["others"], strict=True):
        assert result == close_to(expected)


def test_a_pickle_opens_before_the_library_is_imported(python):
    code = "import pickle; print(pickle.loads(b'ctinygrad_like.tensor\\nTensor\\n.')([1.5]).item())"
    assert python("-c", code).stdout == "1.5\n"


def test_every_documented_name_is_there():
    for path, names in NAMES:
        for name in names.split():
            operator.attrgetter(f"{path}.{name}".removeprefix("tl."))(tl)


def test_every_documented_module_can_be_imported():
    paths = {path.removeprefix("tl.") for path, _ in NAMES if path.islower()} - {"tl", "cuda"}
    assert {"nn.functional", "utils.data", "testing"} <= paths
    for path in paths:
        assert importlib.import_module(f"tinygrad_like.{path}") is operator.attrgetter(path)(tl)
