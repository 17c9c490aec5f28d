"""Ways to compare a compiled function with the eager one."""

import dataclasses
import os
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

import tinygrad_like as tl
from tinygrad_like.compiler import cache
from tinygrad_like.compiler.plan import products, schedule
from tinygrad_like.compiler.quick import guards
from tinygrad_like.compiler.replay import checker
from tinygrad_like.compiler.runtime import program


def values(tensor):
    return None if tensor is None else tensor.detach().numpy()


def assert_same(actual, expected, tolerance=None):
    """Tensors, or lists of them, agree to rounding: relative to the largest finite element."""
    if isinstance(expected, list | tuple):
        for a, b in zip(actual, expected, strict=True):
            assert_same(a, b, tolerance)
        return
    if expected is None:
        assert actual is None
        return
    a, b = values(actual), values(expected)
    assert (a.shape, a.dtype) == (b.shape, b.dtype)
    if b.dtype.kind != "f":
        np.testing.assert_array_equal(a, b)
        return
    tolerance = tolerance or (2e-4 if b.dtype == np.float32 else 1e-9)
    scale = np.abs(b[np.isfinite(b)]).max(initial=1e-2)
    np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * scale)


@contextmanager
def guards_as_steps():
    """From their first call, and replays likewise. Gives how often each guard has passed."""
    passes, errors, as_steps = Counter(), [], guards.as_steps

    def counted(source, *args):
        def run(*call):
            passes[source] += (found := steps(*call)) is not NotImplemented
            return found

        try:
            steps = as_steps(source, *args)
        except Exception as error:  # which the checker would hide
            errors.append(repr(error))
            raise
        return run

    with mock.patch.object(checker, "PATIENCE", 1), mock.patch.object(guards, "as_steps", counted):
        yield passes
    assert not errors


@contextmanager
def planned_for(machine, finely=False):
    """Compile for another vector width. `finely` cuts even small work into parts and blocks."""
    machine = dataclasses.replace(machine, cache=2048) if finely else machine
    with (
        mock.patch.dict(os.environ, {cache.VARIABLE: "off"}),  # its keys know nothing of mocks
        mock.patch.object(program, "host_machine", lambda: machine),
        mock.patch.object(program, "is_throttled", lambda: False),
        mock.patch.object(schedule, "BARRIER", -1e9 if finely else schedule.BARRIER),
        mock.patch.object(products, "SWAPPING", -1e9 if finely == "swapped" else products.SWAPPING),
    ):
        yield


def training_step(model, optimizer, loss_of=None):
    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(model, *batch) if loss_of else model(*batch).sin().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def state_of(model):
    return [*model.state_dict().values(), *[p.grad for p in model.parameters()]]


def assert_trains_alike(make, batches, tolerance=None):
    """`make()` gives (model, step). Returns the compiled step."""
    runs = []
    for compiled in (False, True):
        tl.manual_seed(1)
        model, step = make()
        step = tl.compile(step, fullgraph=True) if compiled else step
        runs.append([step(*batch) for batch in batches] + state_of(model))
    assert_same(runs[1], runs[0], tolerance)
    assert step.report().kernels
    return step
