"""What one run of a function tells about who is to blame for a wrong gradient."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import Array
from ...core.source import Line
from .operations import Operation
from .subject import Subject
from .trial import Mismatch


class Cut(NamedTuple):
    """A place where values went on without their history."""

    how: str
    line: Line


class Recording(ABC):
    """The forward pass of a subject, and the backward pass of one cotangent."""

    trusts_built_ins = True  # to choose a fair slope at a kink

    def __init__(self, subject: Subject, cotangent: Array) -> None:
        self.subject, self.cotangent = subject, cotangent
        self.gradient = np.empty(0)
        self.operations: list[Operation] = []  # that passed on a gradient, oldest first
        self.nested: list[Operation] = []  # custom ones that others called
        self.unseen: list[str] = []  # the names of custom ones that could not be recorded
        self.running: Operation | None = None  # the last that the backward pass came to
        self.is_one_operation = False  # on the inputs themselves
        self.cuts: dict[Cut, set[Any]] = {}  # with the histories that were dropped there
        self.equalities: list[Line] = []  # where `==` picked out an element that has a gradient
        self.hooks: list[Line] = []  # where one was registered
        self.is_hooked = False  # also by one that was registered earlier

    @abstractmethod
    def run(self) -> Recording:
        """Fill in the attributes."""

    def reaches(self, cut: Cut, inputs: Array) -> bool:
        """Whether what was cut may depend on these elements."""
        return True

    def nudge(self, cut: Cut, share: float) -> Any:
        """A watcher for `Subject.evaluate`, under which what passes this cut is `nudged`."""
        raise NotImplementedError

    def source_of_nan(self, position: int) -> Operation | None:
        """The operation that made this element's gradient NaN or infinite."""
        for operation in reversed(self.operations):
            if operation.runs_alone and np.isfinite(operation.received).all():
                gave = operation.subject.pull_back(operation.received)
                if not np.isfinite(gave).all() and self._spoils(operation, gave, position):
                    return operation
        return None

    def line_of_nan(self) -> Line | None:
        """Where a NaN gradient comes from, in a library whose own operations are not recorded."""
        return None

    @staticmethod
    def _spoils(operation: Operation, gave: Array, position: int) -> bool:
        return not np.isfinite(operation.send_back(operation.subject.inputs.split(gave))[position])

    def guilty_cuts(self, mismatch: Mismatch) -> list[Cut]:
        """The cuts between the input and the output of a mismatch.

        Many are not: a loss is logged with `item()`, or a softmax subtracts a detached maximum. A
        cut matters if the input reaches it, and the output changes when what it passes is nudged.
        """
        return [
            cut
            for cut in self.cuts
            if self.reaches(cut, mismatch.inputs) and self._changes_the_output(cut, mismatch)
        ]

    def _changes_the_output(self, cut: Cut, mismatch: Mismatch) -> bool:
        subject = self.subject
        before = subject.centre[mismatch.output]
        effect = (
            mismatch.gap * subject.scale[mismatch.inputs[0]]
        )  # of a nudge as large as the value
        rounding = 10 * subject.epsilon * abs(before)
        share = float(np.clip(100 * rounding / effect, 1e-6, 0.1))
        after = subject.evaluate(subject.point, self.nudge(cut, share))[mismatch.output]
        return not abs(after - before) <= rounding + 1e-6 * share * effect


def nudged(array: Array, share: float) -> Array:
    """Each element is larger by about this share of its size."""
    sizes = np.where(np.isfinite(array) & (array != 0), abs(array), 1)
    shares = share * np.random.default_rng(0).uniform(0.5, 1, array.shape)
    return np.asarray(array + shares * sizes, array.dtype)
