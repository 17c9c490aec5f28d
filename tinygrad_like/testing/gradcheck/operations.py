"""Checks one recorded operation alone, at the inputs that it had."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...autograd.function import application_of
from ...core.dtypes import Array
from ...core.node import Node
from ...core.primitive import Primitive, Value
from ...core.primitives.shape import unbroadcast
from ...core.tensor import apply, wrap
from . import report
from .differences import slopes
from .naming import parameter_names
from .recording import Recording
from .search import Search
from .subject import Named, Subject, joined, named_outputs
from .trial import Mismatch, Settings


class Operation:
    """The operation of a node, as a function of its arguments that depend on the inputs."""

    def __init__(self, node: Node, recording: Recording) -> None:
        self.node, self.recording, self.application = node, recording, application_of(node)
        self.tensors = [wrap(arg) if type(arg) is np.ndarray else arg for arg in node.args]
        for tensor, parent in zip(self.tensors, node.parents, strict=True):
            if parent is not None:
                tensor.requires_grad = True
        names, positions = self._names()
        self.slots = [i for i, parent in enumerate(node.parents) if parent in recording.live]
        self.roles = {names[positions[i]]: f"argument {positions[i]}" for i in self.slots}
        inputs = dict(zip(self.roles, [self.tensors[i] for i in self.slots], strict=True))
        self.subject = Subject(self._call, inputs, recording.subject.zeros_for_unused)
        received = recording.received[node]
        outputs = self.application.outputs if self.application else [0]
        shapes = zip(outputs, self.subject.outputs.shapes, strict=True)
        self.received = joined([received.get(i, np.zeros(shape)) for i, shape in shapes])

    def _names(self) -> tuple[list[str], list[int]]:
        """The names of all the arguments, and the positions of the node's among them."""
        if self.application is None:
            assert isinstance(self.node.op, Primitive)
            count = len(self.tensors)
            return parameter_names(self.node.op.forward, count), list(range(count))
        function, count = self.application.function, len(self.application.others)
        return parameter_names(function.apply, count), self.application.positions

    def _call(self, tensors: list[Any] | None = None) -> Named:
        tensors = tensors or self.tensors
        if self.application is None:
            assert isinstance(self.node.op, Primitive)
            return named_outputs(apply(self.node.op, *tensors, **self.node.params))
        args = self.application.arguments([x.clone() for x in tensors])  # for `mark_dirty`
        result = self.application.function.apply(*args)
        if isinstance(result, tuple):
            result = {position: result[position] for position in self.application.outputs}
        return named_outputs(result)

    def mismatch(self, settings: Settings) -> Mismatch | None:
        """Outputs that got no gradient, such as those that a mask drops, may be wrong freely."""
        return Search(self.subject, settings, relevant=self.received != 0).run()

    def misbehaviour(self, settings: Settings) -> str | None:
        """What shows without finite differences: a backward pass must be a fixed linear map."""
        subject = self.subject
        u = np.random.default_rng(0).uniform(-1, 1, len(self.received)) * (self.received != 0)
        with subject.run(subject.point) as values:
            roots, leaves = subject.roots(values, u), subject.sandbox.leaves
            once, again = [subject.backward(roots, leaves) for _ in range(2)]
        if _differ(once, again, settings.nondet_tol):
            return "gives another result when it runs a second time (is not reentrant)"
        slack = _slack(settings, once)
        if _differ(once, scaled := subject.pull_back(-1024 * u) / -1024, slack):
            fault = "is not proportional to the gradient that it gets: does it multiply by it?"
            return report.NEARLY_RIGHT if _are_near(once, scaled) else fault
        if len(subject.outputs.parts) > 1:
            first = u * (np.arange(len(u)) < subject.outputs.parts[0].stop)
            parts = subject.pull_back(first), subject.pull_back(u - first)
            if _differ(once, total := parts[0] + parts[1], slack + 1e-9 * (1 + _largest(*parts))):
                fault = "does not add up the gradients of its outputs"
                return report.NEARLY_RIGHT if _are_near(once, total) else fault
        return None

    def is_slight(self, mismatch: Mismatch) -> bool:
        """Whether the error is small beside the largest derivative of the same output."""
        return mismatch.gap < 0.005 * _largest(self.subject.row(mismatch.output)[0])

    def stops_early(self, settings: Settings) -> bool:
        """Whether it errs because the gradient that it got is small, as an iteration may."""
        pull_back, factor = self.subject.pull_back, 1024 / (_largest(self.received) or 1)
        given, scaled = pull_back(self.received), pull_back(self.received * factor) / factor
        return _differ(given, scaled, _slack(settings, given))

    def is_inexact(self) -> bool:
        """Whether it has any error, however small: the rest of a function may magnify one."""
        return self.mismatch(Settings(rtol=1e-9)) is not None

    def gradient_size(self) -> float:
        return _largest(self.subject.pull_back(np.sign(self.received)), self.recording.gradient)

    def holds_if_symmetric(self, mismatch: Mismatch, settings: Settings) -> bool:
        """Whether the wrong argument is a matrix, and all is right if mirror images move as one."""
        slot = self.slots[self.subject.inputs.owner(mismatch.inputs[0])]
        shape, start = self.tensors[slot].shape, wrap(self.node.args[slot])
        if len(shape) < 2 or shape[-1] != shape[-2] or not np.isfinite(mismatch.analytic):
            return False

        def mirrored() -> Named:
            tensors, change = list(self.tensors), self.tensors[slot] - start
            tensors[slot] = start + (change + change.mT) / 2
            return self._call(tensors)

        subject = Subject(mirrored, self.subject.tensors, self.subject.zeros_for_unused)
        search = Search(subject, settings, relevant=self.received != 0)
        return search.run() is None and search.compared and bool(search.gradient.any())

    def depends_on_context(self) -> bool:
        """Whether the same gradient gave another result inside the whole function than alone."""
        gave, shapes = self.recording.gave[self.node], self.subject.inputs.shapes
        inside = [
            np.zeros(shape) if gave[slot] is None else unbroadcast(gave[slot], shape)
            for slot, shape in zip(self.slots, shapes, strict=True)
        ]
        return _differ(joined(inside), self.subject.pull_back(self.received), 0)

    def is_made_up_for(self, mismatch: Mismatch) -> bool:
        """Whether the whole function is right although this operation alone is not.

        So it is with a rule that holds only for symmetric matrices and gets no others, or with
        two that are written to cancel. It must be right where the error would show the most.
        """
        recording = self.recording
        if not np.isfinite(mismatch.analytic):
            return bool(np.isfinite(recording.gradient).all())
        error = np.zeros(self.subject.inputs.size)
        error[mismatch.inputs[0]] = mismatch.analytic - mismatch.numeric.value.mean()
        errors = self.subject.inputs.split(error * self.received[mismatch.output])
        parents = [self.node.parents[slot] for slot in self.slots]
        roots = [(node, Value(each)) for node, each in zip(parents, errors, strict=True) if node]
        effect = abs(recording.send_back(roots))
        if not effect.any():
            return True
        shares = effect / (effect + abs(recording.gradient) + 1e-300)
        return any(self._doubt(i) < effect[i] / 100 for i in np.argsort(-shares)[:4] if effect[i])

    def _doubt(self, position: int) -> float:
        """How far one element of the whole function's gradient may be from the truth."""
        recording, whole = self.recording, self.recording.subject
        line = whole.line(whole.moving([position]))
        found = slopes(line)
        used = recording.cotangent != 0
        weights = recording.cotangent[used] / line.length
        gap = abs(recording.gradient[position] - weights @ found.value.mean(0)[used])
        return float(gap + abs(weights) @ (found.high - found.low)[used])


def _largest(*arrays: Array) -> float:
    return max(float(abs(each[np.isfinite(each)]).max(initial=0)) for each in arrays)


def _slack(settings: Settings, gradient: Array) -> float:
    return settings.nondet_tol + settings.atol + settings.rtol * _largest(gradient)


def _are_near(a: Array, b: Array) -> bool:
    """As two results of an iteration are, which stopped at different steps."""
    return _largest(a - b) < 0.1 * _largest(b)


def _differ(a: Array, b: Array, atol: float) -> bool:
    """Non-finite elements are left to the search."""
    return _largest(a - b) > atol + 1e-6 * _largest(a, b) + 1e-290
