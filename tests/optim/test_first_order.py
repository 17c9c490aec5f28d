"""The update formulas: beside PyTorch's, and by hand for those that it lacks."""

import itertools

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.core.modes import Watcher, watching
from tinygrad_like.optim.rule import PIECE

DECAY = {"weight_decay": 0.1}
CHOICES = {
    "SGD": [DECAY, {"momentum": 0.8}, {"momentum": 0.8, "dampening": 0.3}],
    "Adam": [DECAY, {"amsgrad": True}, {"betas": (0.5, 0.7), "eps": 1e-2}],
    "AdamW": [DECAY, {"amsgrad": True}],
    "RMSprop": [DECAY, {"momentum": 0.8}, {"centered": True, "alpha": 0.7, "eps": 1e-2}],
    "Adagrad": [DECAY, {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 1e-2}],
    "Adadelta": [DECAY, {"rho": 0.6, "eps": 1e-2}],
    "Adamax": [DECAY, {"betas": (0.5, 0.7), "eps": 1e-2}],
    "RAdam": [DECAY, {"betas": (0.5, 0.9), "eps": 1e-2}, {"decoupled_weight_decay": True}],
    "NAdam": [DECAY, {"momentum_decay": 0.5, "eps": 1e-2}, {"decoupled_weight_decay": True}],
    "Rprop": [{"lr": 0.5}, {"etas": (0.3, 2), "step_sizes": (0.01, 0.05)}],
}
CASES = [
    (name, first | second)
    for name, choices in CHOICES.items()
    for first, second in [({}, {}), *itertools.combinations([{"maximize": True}, *choices], 2)]
]
CASES += [
    ("SGD", {"momentum": 0.8, "nesterov": True, **DECAY}),
    ("Adam", {"decoupled_weight_decay": True, **DECAY}),
]
SHAPES = [(3, 4), (), (0,), (5,)]


@pytest.fixture
def torch(torch):
    """PyTorch keeps NAdam's product of momenta in the default dtype."""
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


def start(library, name, settings, shapes=SHAPES, dtype=np.float64):
    """Parameters, and an optimizer with the last of them in a group of its own."""
    rng = np.random.default_rng(0)
    params = [
        library.tensor(rng.standard_normal(shape).astype(dtype), requires_grad=True)
        for shape in shapes
    ]
    groups = [{"params": params[:-1]}, {"params": params[-1], "lr": 0.03}]
    return params, getattr(library.optim, name)(groups, **settings)


def train(library, params, optimizer, steps):
    """The first parameter has no gradient at every third step, so the counts of steps differ."""
    for step in steps:
        optimizer.zero_grad()
        for p in params[step % 3 == 0 :]:
            (p * (step + 1)).sin().sum().backward()
        optimizer.step()
    return np.concatenate([p.detach().numpy().ravel() for p in params])


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_steps_match_pytorch(torch, name, settings):
    ours, theirs = (train(lib, *start(lib, name, settings), range(8)) for lib in (tl, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", CHOICES)
def test_large_float32_parameters_match_pytorch(torch, name):
    sizes = {"shapes": [(2, PIECE + 7), (3,)], "dtype": np.float32}
    ours, theirs = (
        train(lib, *start(lib, name, {"lr": 0.01}, **sizes), [1, 2]) for lib in (tl, torch)
    )
    assert ours.dtype == np.float32
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings"), [*CASES, ("Momentum", {"lr": 0.1, "bounds": (0, 1)})], ids=str
)
def test_recorded_updates_equal_those_in_place(name, settings):
    in_place = train(tl, *start(tl, name, settings), range(4))
    with watching(Watcher()):
        recorded = train(tl, *start(tl, name, settings), range(4))
    np.testing.assert_allclose(recorded, in_place, rtol=1e-12)


def converted(item, source, target):
    """A state dict of one library, with the tensors of another."""
    if isinstance(item, dict):
        return {key: converted(value, source, target) for key, value in item.items()}
    return target.tensor(item.numpy()) if isinstance(item, source.Tensor) else item


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("name", CHOICES)
def test_state_moves_to_and_from_pytorch(torch, name, ours_first):
    source, target = (tl, torch) if ours_first else (torch, tl)
    params, optimizer = start(source, name, CHOICES[name][1])
    train(source, params, optimizer, range(3))
    moved, resumed = start(target, name, {})
    for old, new in zip(params, moved, strict=True):
        new.data = target.tensor(old.detach().numpy())
    resumed.load_state_dict(converted(optimizer.state_dict(), source, target))
    np.testing.assert_allclose(
        train(target, moved, resumed, range(3, 6)),
        train(source, params, optimizer, range(3, 6)),
        rtol=1e-10,
    )


def test_momentum_remembers_earlier_rates_and_keeps_its_bounds():
    w = tl.tensor([1.0, 1.0, 1.0], requires_grad=True)
    optimizer = tl.optim.Momentum([w], lr=0.1, momentum=0.5, bounds=(0.0, 1.25))
    w.grad = tl.tensor([1.0, -2.0, 20.0])
    optimizer.step()
    assert w.tolist() == pytest.approx([0.9, 1.2, 0.0])
    optimizer.param_groups[0]["lr"] = 0.2
    optimizer.step()
    assert w.tolist() == pytest.approx([0.65, 1.25, 0.0])
    assert optimizer.state[w]["velocity"].tolist() == pytest.approx([-0.25, 0.5, -5.0])


def test_a_decaying_velocity_becomes_zero_and_never_subnormal():
    w = tl.zeros(1, requires_grad=True)
    optimizer = tl.optim.Momentum([w], lr=1.0, momentum=0.1)
    w.grad = tl.ones(1)
    speeds = []
    for _ in range(50):
        optimizer.step()
        w.grad.zero_()
        speeds.append(abs(optimizer.state[w]["velocity"].item()))
    assert speeds[-1] == 0
    assert min(speed for speed in speeds if speed) >= np.finfo(np.float32).tiny


def test_a_step_changes_neither_a_live_graph_nor_an_exported_array():
    w = tl.tensor([1.0, 2.0], requires_grad=True)
    loss, exported = (w * w).sum(), w.detach().numpy()
    w.grad = tl.ones(2)
    tl.optim.SGD([w], lr=1.0).step()
    assert w.tolist() == [0, 1]
    assert exported.tolist() == [1, 2]
    assert tl.autograd.grad(loss, w)[0].tolist() == [2, 4]


def test_a_parameter_that_is_a_view_updates_its_base():
    base = tl.zeros(2, 3)
    w = base.T[1].requires_grad_()
    w.grad = tl.tensor([1.0, 2.0])
    tl.optim.SGD([w], lr=1.0, momentum=0.5).step()
    assert base.tolist() == [[0, -1, 0], [0, -2, 0]]
