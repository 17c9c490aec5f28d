"""Schedules: beside PyTorch's, and resumed from a checkpoint."""

import io

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.optim import lr_scheduler

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step:UserWarning")

# Each takes the module `lr_scheduler` of either library, an optimizer, and maybe `last_epoch`.
RESUMABLE = {
    "LambdaLR": lambda m, o, **k: m.LambdaLR(o, [lambda n: 1 / (n + 1), lambda n: n], **k),
    "MultiplicativeLR": lambda m, o, **k: m.MultiplicativeLR(o, lambda n: 1 - n / 50, **k),
    "StepLR": lambda m, o, **k: m.StepLR(o, 3, gamma=0.5, **k),
    "MultiStepLR": lambda m, o, **k: m.MultiStepLR(o, [2, 6, 6, 11], **k),
    "ExponentialLR": lambda m, o, **k: m.ExponentialLR(o, 0.9, **k),
    "ConstantLR": lambda m, o, **k: m.ConstantLR(o, 0.25, total_iters=8, **k),
    "LinearLR": lambda m, o, **k: m.LinearLR(o, 0.1, 0.9, total_iters=9, **k),
    "PolynomialLR": lambda m, o, **k: m.PolynomialLR(o, 12, power=2, **k),
    "CosineAnnealingLR": lambda m, o, **k: m.CosineAnnealingLR(o, 7, eta_min=0.01, **k),
    "OneCycleLR": lambda m, o, **k: m.OneCycleLR(o, [1, 2], total_steps=21, **k),
    "OneCycleLR linear": lambda m, o, **k: m.OneCycleLR(
        o, 1, epochs=3, steps_per_epoch=7, anneal_strategy="linear", cycle_momentum=False, **k
    ),
}
SCHEDULES = {
    **RESUMABLE,
    "CyclicLR": lambda m, o: m.CyclicLR(o, [0.1, 0.2], 1, 3, 4, "triangular2"),
    "CyclicLR exp_range": lambda m, o: m.CyclicLR(o, 0.1, 1, 2, mode="exp_range", gamma=0.9),
    "CyclicLR scaled": lambda m, o: m.CyclicLR(o, 0.1, 1, 2, scale_fn=lambda n: 1 / n),
    "ChainedScheduler": lambda m, o: m.ChainedScheduler([m.LinearLR(o), m.ExponentialLR(o, 0.9)]),
    "CosineAnnealingWarmRestarts": lambda m, o: m.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "CosineAnnealingWarmRestarts even": lambda m, o: m.CosineAnnealingWarmRestarts(o, 4),
    "SequentialLR": lambda m, o: m.SequentialLR(
        o, [m.LinearLR(o, 0.1), m.ExponentialLR(o, 0.5), m.CosineAnnealingLR(o, 9)], [4, 8]
    ),
    "ReduceLROnPlateau": lambda m, o: m.ReduceLROnPlateau(o, patience=1, cooldown=2, factor=0.5),
    "ReduceLROnPlateau max": lambda m, o: m.ReduceLROnPlateau(
        o, "max", patience=2, threshold=0.3, threshold_mode="abs", min_lr=[0.02, 0]
    ),
}


def optimizer_of(library):
    a, b = (library.zeros(1, requires_grad=True) for _ in range(2))
    return library.optim.SGD([{"params": a}, {"params": b, "lr": 0.5}], lr=0.1, momentum=0.9)


def follow(schedule, epochs):
    """The rate and momentum of both groups after each epoch."""
    seen = []
    for epoch in epochs:
        schedule.optimizer.step()
        follows_metric = type(schedule).__name__ == "ReduceLROnPlateau"
        schedule.step(*[2 + np.cos(epoch / 2)] * follows_metric)
        groups = schedule.optimizer.param_groups
        assert schedule.get_last_lr() == [group["lr"] for group in groups]
        seen.append([group[setting] for group in groups for setting in ("lr", "momentum")])
    return seen


def compare(torch, run):
    ours, theirs = (run(lib.optim.lr_scheduler, optimizer_of(lib)) for lib in (tl, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)


def test_every_schedule_is_in_the_table():
    assert {name.split()[0] for name in SCHEDULES} == {*lr_scheduler.__all__} - {"LRScheduler"}


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_match_pytorch_also_after_a_change_by_hand(torch, name):
    def run(module, optimizer):
        schedule = SCHEDULES[name](module, optimizer)
        seen = [schedule.get_last_lr() * 2, *follow(schedule, range(10))]
        optimizer.param_groups[0]["lr"] = 0.7
        return seen + follow(schedule, range(10, 20))

    compare(torch, run)


@pytest.mark.parametrize("epochs", range(1, 9))
@pytest.mark.parametrize("name", RESUMABLE)
def test_resuming_by_last_epoch_matches_pytorch(torch, name, epochs):
    def run(module, optimizer):
        follow(RESUMABLE[name](module, optimizer), range(epochs))
        return follow(RESUMABLE[name](module, optimizer, last_epoch=epochs - 1), range(8))

    compare(torch, run)


def test_two_schedules_on_one_optimizer(torch):
    def run(module, optimizer):
        both = module.ExponentialLR(optimizer, 0.9), module.StepLR(optimizer, 2)
        return [follow(schedule, [epoch]) for epoch in range(5) for schedule in both]

    compare(torch, run)


def test_warm_restarts_take_a_fraction_of_an_epoch(torch):
    def run(module, optimizer):
        schedule = module.CosineAnnealingWarmRestarts(optimizer, 2, T_mult=3)
        return [schedule.step(n / 3) or schedule.get_last_lr() for n in range(40)]

    compare(torch, run)


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_from_a_checkpoint_is_exact(name):
    unbroken, resumed = (SCHEDULES[name](lr_scheduler, optimizer_of(tl)) for _ in range(2))
    follow(unbroken, range(6))
    file = io.BytesIO()
    tl.save([unbroken.optimizer.state_dict(), unbroken.state_dict()], file)
    optimizer_state, schedule_state = tl.load(io.BytesIO(file.getvalue()))
    resumed.optimizer.load_state_dict(optimizer_state)
    resumed.load_state_dict(schedule_state)
    assert follow(resumed, range(6, 15)) == follow(unbroken, range(6, 15))


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_state_moves_between_the_libraries(torch, name, ours_first):
    first, second = (tl, torch) if ours_first else (torch, tl)
    unbroken, resumed = (
        SCHEDULES[name](lib.optim.lr_scheduler, optimizer_of(lib)) for lib in (first, second)
    )
    follow(unbroken, range(5))
    file = io.BytesIO()
    first.save([unbroken.optimizer.state_dict(), unbroken.state_dict()], file)
    optimizer_state, schedule_state = tl.load(io.BytesIO(file.getvalue()))
    resumed.optimizer.load_state_dict(optimizer_state)
    resumed.load_state_dict(schedule_state)
    np.testing.assert_allclose(
        follow(resumed, range(5, 15)), follow(unbroken, range(5, 15)), atol=1e-14
    )


def test_milestones_load_from_a_list():
    schedule = lr_scheduler.MultiStepLR(optimizer_of(tl), [], gamma=0.5)
    schedule.load_state_dict(schedule.state_dict() | {"milestones": [2, 2]})
    assert [rates[2] for rates in follow(schedule, range(3))] == [0.5, 0.125, 0.125]


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_may_be_made_after_its_optimizer_is_loaded(name, by_hand):
    unbroken, optimizer = SCHEDULES[name](lr_scheduler, optimizer_of(tl)), optimizer_of(tl)
    follow(unbroken, range(6))
    if by_hand:
        unbroken.optimizer.param_groups[0]["lr"] = 0.7
    optimizer.load_state_dict(unbroken.optimizer.state_dict())
    resumed = SCHEDULES[name](lr_scheduler, optimizer)
    resumed.load_state_dict(unbroken.state_dict())
    assert optimizer.state_dict()["param_groups"] == unbroken.optimizer.state_dict()["param_groups"]
    assert follow(resumed, range(6, 15)) == follow(unbroken, range(6, 15))


def test_loading_two_schedules_keeps_a_rate_that_was_set_since():
    def both(optimizer):
        return lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.ConstantLR(optimizer, 0.5)

    old, new = optimizer_of(tl), optimizer_of(tl)
    states = [schedule.step() or schedule.state_dict() for schedule in both(old)]
    new.load_state_dict(old.state_dict())
    schedules = both(new)
    new.param_groups[0]["lr"] = 0.7
    for schedule, state in zip(schedules, states, strict=True):
        schedule.load_state_dict(state)
    assert [group["lr"] for group in new.param_groups] == [0.7, old.param_groups[1]["lr"]]


def test_bad_use_is_refused():
    optimizer = optimizer_of(tl)
    with pytest.raises(TypeError, match="needs an optimizer"):
        lr_scheduler.StepLR([], 1)
    with pytest.raises(ValueError, match="step_size=0"):
        lr_scheduler.StepLR(optimizer, 0)
    with pytest.raises(ValueError, match="1 functions for 2 groups"):
        lr_scheduler.LambdaLR(optimizer, [abs])
    with pytest.raises(KeyError, match="initial_lr"):
        lr_scheduler.StepLR(optimizer, 1, last_epoch=3)
    with pytest.raises(ValueError, match="step 4 of only 3"):
        follow(lr_scheduler.OneCycleLR(optimizer, 1, total_steps=3), range(5))
