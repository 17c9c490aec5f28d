"""Deferral with no patience, so that tests need no long loops."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn
from tinygrad_like.compiler import quick
from tinygrad_like.compiler.paths import (
    deferrer,
    drafts,
    economy,
    learning,
    lone,
    parts,
    paths,
    plan,
    rehearsal,
    signatures,
)
from tinygrad_like.compiler.paths.interpreter import interpret
from tinygrad_like.compiler.paths.kinds import stored
from tinygrad_like.compiler.runtime.background import Run
from tinygrad_like.compiler.runtime.driver import OVER
from tinygrad_like.compiler.runtime.image import Placed
from tinygrad_like.core import deferral
from tinygrad_like.core.modes import finish_running, running, settle, state, watched_by
from tinygrad_like.core.tape import Tape, evaluate


class Generous(economy.Economy):
    def add_work(self, *args):
        pass

    add_glance = add_work

    def can_spare(self):
        return False

    def pays(self, *args):
        return True

    repays = pays


class Interpreted:
    """Does with NumPy what a Program does. That tests all the rest, without waiting for LLVM."""

    def __init__(self, graph, arenas, for_background=False):
        self.graph, self.kept, self.size = graph, {}, 0
        for op in graph.kept:
            strides = np.empty(op.shape, op.dtype).strides
            self.kept[op] = Placed(op.shape, op.dtype, self.size, strides)
            self.size += -(-op.size * op.dtype.itemsize // 8) * 8

    def run(self, inputs, in_background=False):
        """A run that goes on leaves rubbish in all that nobody has waited for yet."""
        finish_running()
        graph, block = self.graph, np.full(self.size, 0x7F, np.uint8)
        for op, array in zip(graph.inputs, inputs, strict=True):
            assert (op.shape, op.dtype) == (array.shape, array.dtype)
            pairs = zip(op.shape, op.params["strides"], array.strides, strict=True)
            assert not op.size or all(n == 1 or a * array.itemsize == b for n, a, b in pairs)
        known, ran = dict(zip(graph.inputs, inputs, strict=True)), state.ran
        values = [np.array(value, order="C") for value in evaluate(graph.roots, known)]
        state.ran = ran
        results = [np.empty(op.shape, op.dtype) for op in graph.results]
        targets = [*results, *[self.kept[op].view(block) for op in graph.kept]]
        pairs = list(zip([*targets, *[known[op] for op in graph.writes]], values, strict=True))
        for target, _ in pairs:
            target[...] = np.full((), 77).astype(target.dtype)

        def advance(goal, holds=inputs):
            for target, value in pairs if goal == OVER else [pairs[goal]]:
                target[...] = value
            return goal

        running[Run(advance, range(len(results)), block, 0)] = None
        if not in_background:
            finish_running()
        return [*results], block


class Rehearsing(learning.Repertoire):
    """Learns a call the first time, on stand-ins, so that even that call can be deferred."""

    def meet(self, key, offer, segment):
        dtype = None
        if offer.numbers and type(key[-1]) is learning.Kind:
            dtype = learning.number_dtype(offer)
            self.known[key] = learning.LITERAL
        if self.known.get(key) is not learning.LITERAL or dtype is not None:
            self.known[key] = self.rehearse(offer, segment, dtype) or learning.SEEN
            if self.known[key] is learning.SEEN:
                return super().meet(key, offer, segment)
        state.deferrer = state.engine
        return state.engine.call(offer.function, offer.args, offer.kwargs, offer.is_backward)

    def rehearse(self, offer, segment, dtype):
        """None for what stand-ins cannot show. Such a call is learnt by making it."""
        others = [x for x in offer.operands if x._slot is None]
        outside = [*segment.externals, *others]
        if segment.place.length > 60 or any(x._view or x._cell.shared for x in outside):
            return None
        if offer.is_backward and any(x._node and (x._node.op or x._node.hooks) for x in outside):
            return None
        if any(stored(x._cell).size > parts.LARGE for x in outside):
            return None
        outer = state.grad_enabled, state.call, state.ran
        try:
            return self.watch(offer, segment, list({id(x): x for x in outside}.values()), dtype)
        except Exception:
            return None
        finally:
            state.grad_enabled, state.call, state.ran = outer

    def watch(self, offer, segment, outside, dtype):
        signature, within = signatures.Signature(offer, dtype), state.call
        with mock.patch.object(segment, "flush"), watched_by((Tape(),)):
            stand_ins, _ = plan.stand_ins(outside, Tape())
            wanted = {x._slot.number for x in offer.operands if x._slot and x._slot.is_lazy}
            number = lambda i, _: segment.numbers[i]  # noqa: E731
            values = interpret(segment.place.log(), stand_ins, wanted, number, segment.calls)
        twins = dict(zip(map(id, outside), stand_ins, strict=True))
        operands = [
            twins[id(x)] if id(x) in twins else values[x._slot.number] for x in offer.operands
        ]
        learner = rehearsal.Rehearsal(signature, operands, self.kinds)
        state.call, state.watchers = within, (learner,)
        try:
            given = signature.make(operands, offer.numbers)
        finally:
            state.watchers = ()
        return learner.conclude(given)


def fail(self, path, error):
    raise AssertionError("a path could not be compiled") from error


@contextmanager
def deferring(at_once=False, native=True):
    """Every loop is hot after a few turns. With `at_once`, a call is deferred the first time."""
    patches = [
        (deferral, "NAP", -1),
        (deferrer, "Economy", Generous),
        (paths.Paths, "fail", fail),
        (deferrer, "MANY_OPERATIONS", -1),
        (quick, "PATIENCE", 0),
        (paths, "FEWEST_VISITS", 0 if at_once else 2),
    ]
    if at_once:
        patches += [(deferrer, "Repertoire", Rehearsing), (rehearsal, "TRIES", 0)]  # it does that
        patches += [(deferrer.Deferrer, "attract", lambda self, operands: bool(operands))]
    if not native:
        patches += [(drafts, "Program", Interpreted), (lone.Lone, "run", lambda *_: None)]
    with ExitStack() as stack:
        stack.callback(deferral.start_afresh)
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        deferral.start_afresh()
        deferral.wake()
        yield
        settle("the end of a test")


@contextmanager
def unseen():
    """As `tl.eager()`, but it leaves pending work pending."""
    with mock.patch.multiple(state, engine=None, deferrer=None, eager_depth=1):
        yield


class Trainer:
    """A small classifier. `twin()` is another with the same weights, for eager code to train."""

    def __init__(self):
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).double()
        self.optimizer = tl.optim.SGD(self.model.parameters(), 0.1)
        self.x = tl.linspace(-1, 1, 20, dtype=tl.float64).view(5, 4).sin()
        self.y = tl.tensor([0, 1, 2, 1, 0])

    def step(self):
        self.optimizer.zero_grad()
        self.scores = self.model(self.x)
        loss = F.cross_entropy(self.scores, self.y)
        loss.backward()
        self.optimizer.step()
        return loss

    def steps(self, count):
        return [self.step().item() for _ in range(count)]

    def weights(self):
        return np.concatenate([w.detach().numpy().flatten() for w in self.model.parameters()])

    def twin(self):
        twin = Trainer()
        twin.model.load_state_dict(self.model.state_dict())
        twin.x, twin.y = self.x, self.y
        twin.step = tl.eager(twin.step)
        return twin

    def is_native(self):
        before = tl.report()
        self.step()
        after = tl.report()
        has_run = after.native_operations > before.native_operations
        return has_run and after.eager_operations == before.eager_operations

    def assert_goes_on_as_eager(self):
        twin = self.twin()
        np.testing.assert_allclose(self.steps(3), twin.steps(3), rtol=1e-10)
        np.testing.assert_allclose(self.weights(), twin.weights(), rtol=1e-10)
