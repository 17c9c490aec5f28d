"""One turn of `Sweep.run` in `core/backward.py`, on plain arrays, which frees the node."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappush
from typing import Any

import numpy as np

from ...core.backward import Sweep
from ...core.node import Node
from ...core.primitives.shape import put_slice, slice_, unbroadcast
from ..runtime.steps import EQUAL, Register, Steps
from .writer import Writer

SWEEP, NODE, GRADIENT = Steps.arguments[:3]


class Backward(Writer):
    """A function of the sweep, a node of this primitive, and its gradient."""

    def write(self) -> Any:
        if self.op is put_slice:
            return NotImplemented
        self.require_type(NODE, Node)
        self.require_field(NODE, Node, "hooks", None)
        self.require_field(NODE, Node, "owner", None)
        self.args = self.items(self.field(NODE, Node, "args"), self.count)
        self.parents = self.items(self.field(NODE, Node, "parents"), self.count)
        self.out, self.params = self.field(NODE, Node, "out"), self.field(NODE, Node, "params")
        self.count_operation()
        is_added = self.op is slice_ and self.call(Sweep.add_to_slice, SWEEP, NODE, GRADIENT)
        with self.unless_identical(is_added, True):
            self.pass_on()
        self.release()
        return None

    def pass_on(self) -> None:
        for rule, parent in zip(self.op.rules, self.parents, strict=False):
            if rule is not None:
                with self.unless_identical(parent, None):
                    gradient = self.call_with(rule, [GRADIENT, self.out, *self.args], self.params)
                    with self.unless_identical(gradient, None):
                        self.send(parent, self.fitted(gradient, self.field(parent, Node, "shape")))

    def fitted(self, gradient: Register, shape: Register) -> Register:
        def summed() -> Sequence[Any]:
            return [self.call(unbroadcast, gradient, shape)]

        fits = self.make("PyObject_RichCompare", self.attribute(gradient, "shape"), shape, EQUAL)
        return self.choose(fits, True, lambda: [gradient], summed)[0]

    def send(self, parent: Register, gradient: Register) -> None:
        def first() -> Sequence[Any]:
            age = self.make("PyNumber_Negative", self.field(parent, Node, "seq"))
            self.call(heappush, self.attribute(SWEEP, "heap"), self.tuple_of([age, parent]))
            return [gradient]

        pending = self.attribute(SWEEP, "pending")
        held = self.call(dict.get, pending, parent)
        [total] = self.choose(
            held, None, first, lambda: [self.make("PyNumber_Add", held, gradient)]
        )
        self.do("PyDict_SetItem", pending, parent, total)

    def release(self) -> None:
        """There is nothing to do for a node that holds only shapes and a small output."""

        def by_python() -> Sequence[Any]:
            self.call(self.op.release, NODE)
            self.give(None)
            return []

        if self.op.reads_values:
            by_python()
            return
        for arg in self.args:
            self.choose_by_type(arg, (np.ndarray,), by_python, list)
        with self.unless_identical(self.out, None):
            self.choose(self.if_small(self.out), self.out, list, by_python)
