"""A captured step: primitives without their arrays. The front end hands it to the back end."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.dtypes import Array, Shape
from ..core.primitive import PRIMITIVES, Value

VIEWS = frozenset({"reshape", "permute", "broadcast", "slice", "windows"})


@dataclass(eq=False, slots=True)
class Op:
    """One array of a step: an "input", a "constant", or the result of the primitive `name`."""

    name: str
    args: tuple[Any, ...]  # Ops and Python numbers
    params: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    label: str = ""  # the operation as the user wrote it
    serial: int = field(default_factory=itertools.count().__next__)  # arguments come first

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> Iterator[Op]:
        return (arg for arg in self.args if type(arg) is Op)

    @property
    def base(self) -> Op:
        """What this is a view of, or else itself."""
        op = self
        while op.name in VIEWS:
            op = op.args[0]
        return op

    @property
    def is_dense(self) -> bool:
        """For an input: whether its elements fill a run of memory, in some order of the axes."""
        axes = sorted(zip(self.params["strides"], self.shape, strict=True))
        axes = [(stride, size) for stride, size in axes if size > 1]
        return all(
            stride == math.prod(n for _, n in axes[:i]) for i, (stride, _) in enumerate(axes)
        )

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}>"


def input_like(array: Array) -> Op:
    """An input that will always have the shape, dtype and strides of this array."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Op("input", (), {"strides": strides}, array.shape, array.dtype)


def without_repeats(array: Array) -> Array:
    """The array with size 1 along each axis on which it is broadcast."""
    key: Any = (*[slice(None if stride else 1) for stride in array.strides], ...)
    core: Array = array[key]
    return core


def constant(array: Array) -> Op:
    """A copy of the array, without its repeats if it is broadcast or holds a single number."""
    core = without_repeats(array)
    bits = core.view(f"u{core.itemsize}")
    if core.size and (bits == bits.flat[0]).all():
        core = np.asarray(core.flat[0])
    copy = np.broadcast_to(core.copy(), array.shape)
    return Op("constant", (), {"array": copy}, array.shape, array.dtype)


@dataclass
class Graph:
    """What to compute from `inputs`, and where to leave it."""

    inputs: list[Op]
    results: list[Op]  # each goes into a new array
    kept: list[Op]  # these go into one block, in any layout, in case somebody asks for them
    writes: dict[Op, Op]  # inputs that are overwritten, with their new values
    checks: list[Op]  # these may raise, so they run even if unused, and before any write

    @property
    def roots(self) -> list[Op]:
        return [*self.results, *self.kept, *self.writes.values(), *self.checks]

    def replaced(self, new: dict[Op, Op]) -> Graph:
        """The same graph with `new[op]` for each root."""
        return Graph(
            self.inputs,
            [new[op] for op in self.results],
            [new[op] for op in self.kept],
            {target: new[op] for target, op in self.writes.items()},
            [new[op] for op in self.checks],
        )

    def uses(self) -> Counter[Op]:
        """How many operations read each one, with one more for being a root."""
        readers = (set(op.sources) for op in ordered(self.roots))
        return Counter(itertools.chain(self.roots, *readers))


def ordered(roots: Iterable[Op], known: Iterable[Op] = ()) -> list[Op]:
    """The roots and all that they come from, arguments first, stopping short of `known`."""
    stop = set(known)
    seen = set(roots) - stop
    stack = list(seen)
    while stack:
        for source in stack.pop().sources:
            if source not in seen and source not in stop:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=lambda op: op.serial)


def evaluate(roots: Sequence[Op], known: dict[Op, Array]) -> list[Array]:
    """Compute the roots with NumPy, from the arrays of some operations."""
    values = {op: Value(array) for op, array in known.items()}
    for op in ordered(roots, known):
        if op.name == "constant":
            values[op] = Value(op.params["array"])
        else:
            args = [values[arg] if type(arg) is Op else arg for arg in op.args]
            values[op] = PRIMITIVES[op.name](*args, **op.params)
    return [values[op].array for op in roots]
