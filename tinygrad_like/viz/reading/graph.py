"""The graph as the user wrote it: one step for each call, and the tensors between the steps."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ...core.dtypes import Array, Shape
from ...core.node import Node
from ...core.source import Line
from ...core.tensor import Tensor
from .frames import Frame
from .statistics import Summary, combined


class Role(enum.Enum):
    """What a box in a diagram stands for."""

    INPUT = "input"
    PARAMETER = "parameter"
    CONSTANT = "constant"
    OPERATION = "operation"
    MODULE = "module"
    RESULT = "result"
    JUNCTION = "junction"  # where a loop's first state and its later ones meet
    GAP = "left out"


@dataclass(eq=False, slots=True)
class Datum:
    """A tensor or a number. It is a source if no step made it."""

    shape: Shape
    role: Role
    value: Summary | None = None  # None where the graph has not kept it
    gradient: Summary | None = None
    step: int | None = None  # the position of the step that made it
    names: tuple[str, ...] = ()
    is_number: bool = False
    maker: str = ""  # of a source, the like of `randn`
    was_detached: bool = False  # of a source, whether the user cut it from a graph not shown
    is_tracked: bool = False  # whether it needs a gradient
    is_frozen: bool = False  # a parameter that needs none
    is_starved: bool = False  # a parameter that needs one, and has got none in any way
    identity: int = 0  # of a source, the id of its tensor, as in `Frame.sizes`
    memory: int = 0  # of a source, what it would be filed under in `Step.kept`
    # What this library's own tensors are recognised by:
    node: Node | None = None
    array: Array | None = None
    tensor: Tensor | None = None

    @property
    def is_buffer(self) -> bool:
        return self.role is Role.CONSTANT and bool(self.names)


@dataclass(eq=False, slots=True)
class Step:
    """One call of an operation."""

    name: str
    inputs: dict[int, Datum]  # by their place among the arguments of its primitives
    outputs: list[Datum]
    frames: tuple[Frame, ...]
    line: Line | None
    undoes: str | None  # as in `Note`
    gave: float  # as in `Note`
    detached: tuple[Datum, ...] = ()  # inputs that have a history, and were used without it
    attached: tuple[Datum, ...] = ()  # those used with it; `h * h.detach()` has h in both
    reads: dict[int, Datum] = field(default_factory=dict)  # `inputs`, with every further use
    doubtful: tuple[int, ...] = ()  # the places of inputs that may be a composite's own constants
    settings: dict[str, Any] = field(default_factory=dict)
    multiply_adds: int = 0
    kept: dict[int, int] = field(default_factory=dict)  # for backward: bytes, by block of memory

    @property
    def is_loss(self) -> bool:
        return self.name.endswith(("loss", "entropy", "error", "logits", "kl_div"))

    def result(self) -> Datum:
        """The output. One that stands for several has the norm of all their gradients."""
        return self.outputs[0] if len(self.outputs) == 1 else as_one(self.outputs)


def as_one(data: Iterable[Datum]) -> Datum:
    """A datum with the norm of all their gradients."""
    whole = Datum((), Role.OPERATION)
    if gradients := [datum.gradient for datum in data if datum.gradient]:
        whole.gradient = combined(gradients)
    return whole


def weights_of(frame: Frame, steps: Iterable[Step]) -> list[Datum]:
    """The parameters of a module that these steps read."""
    read = (datum for step in steps for datum in step.inputs.values())
    return list(dict.fromkeys(datum for datum in read if datum.identity in frame.sizes))


@dataclass
class Graph:
    """Steps are in the order in which they ran."""

    steps: list[Step] = field(default_factory=list)
    sources: list[Datum] = field(default_factory=list)
    results: list[Datum] = field(default_factory=list)
    unused: list[Datum] = field(default_factory=list)  # parameters that no step reads
    remarks: list[str] = field(default_factory=list)
    reached: set[float] = field(default_factory=set)  # by `seq`, where its backward passes came
    has_gradients: bool = False
    paths: dict[int, str] = field(default_factory=dict)  # by the identity of `model`'s modules

    def settle_gradients(self) -> None:
        """If no result has one, any that there are belong to a pass from some other result."""
        self.has_gradients = any(result.gradient is not None for result in self.results)
        for datum in () if self.has_gradients else self.data():
            datum.gradient = None

    def settle_memory(self) -> None:
        """Count each block once, and not those of parameters and buffers, which stay anyway.

        An input that is a view of a data set counts for its own size.
        """
        lasting = (d for d in self.sources if d.role is Role.PARAMETER or d.is_buffer)
        seen = {datum.memory for datum in lasting}
        most = {d.memory: d.value.nbytes for d in self.sources if d.value}
        for step in self.steps:
            new = (pair for pair in step.kept.items() if pair[0] not in seen)
            step.kept = {block: min(size, most.get(block, size)) for block, size in new}
            seen.update(step.kept)

    def path(self, frame: Frame) -> str:
        """The dotted name of a module."""
        return self.paths.get(frame.identity, frame.path)

    def data(self) -> Iterable[Datum]:
        return itertools.chain(self.sources, *(step.outputs for step in self.steps))
