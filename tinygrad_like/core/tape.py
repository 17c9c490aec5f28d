"""The recorder: primitives without their arrays, for whoever runs them again.

    y = relu(x @ w + np.ones(3))     ->     a = matmul(input x, input w)
                                            b = add(a, constant 1)
                                            y = relu(b)

`vmap` runs a tape again on a whole batch, the compiler as machine code, and `evaluate` with NumPy.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .dtypes import Array, Shape
from .modes import Watcher, state, watched_by
from .node import Node
from .primitive import PRIMITIVES, Kind, Primitive, Value
from .primitives.elementwise import add
from .primitives.shape import unslice
from .tensor import Tensor

_ARRAYS, _UNKNOWN = (np.ndarray, np.generic), (None, None)


@dataclass(eq=False, slots=True)
class Op:
    """One array on a tape: an "input", a "constant", or the result of the primitive `name`."""

    name: str
    args: tuple[Any, ...]  # Ops and Python numbers
    params: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    label: str = ""  # the operation as the user wrote it
    serial: int = field(default_factory=itertools.count().__next__)  # arguments come first

    @property
    def kind(self) -> Kind | None:
        """That of its primitive, if it has one."""
        return PRIMITIVES[self.name].kind if self.name in PRIMITIVES else None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def sources(self) -> Iterator[Op]:
        return (arg for arg in self.args if type(arg) is Op)

    @property
    def base(self) -> Op:
        """What this is a view of, or else itself."""
        op = self
        while op.kind is Kind.VIEW:
            op = op.args[0]
        return op

    @property
    def is_dense(self) -> bool:
        """For an input: whether its elements fill a run of memory, in some order of the axes."""
        return fills_memory(self.shape, self.params["strides"])

    def __repr__(self) -> str:
        return f"<{self.name} {self.dtype}{list(self.shape)}>"


def fills_memory(shape: Shape, strides: Shape) -> bool:
    """Whether these strides, in elements, leave no gaps and no repeats."""
    axes = sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1)
    return all(stride == math.prod(n for _, n in axes[:i]) for i, (stride, _) in enumerate(axes))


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


def ordered(roots: Iterable[Op], known: Iterable[Op] = ()) -> list[Op]:
    """The roots and all that they come from, arguments first, stopping short of `known`."""
    stop = set(known)
    seen = set(roots) - stop
    stack = list(seen)
    while stack:
        for source in stack.pop().args:
            if type(source) is Op and source not in seen and source not in stop:
                seen.add(source)
                stack.append(source)
    return sorted(seen, key=operator.attrgetter("serial"))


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


class Tape(Watcher):
    """Records what is computed from its inputs. Any other array is a constant.

    An array is known by its identity. A primitive with a twin is recorded as its twin.
    """

    table: float = 4096  # elements; equal constants of this size, such as masks, are kept once

    def __init__(self) -> None:
        self.checks: list[Op] = []  # these may raise, so a replay runs them even if they are unused
        self.length = 0
        # Weak, so that recorded code needs no more memory than any other.
        self._known: dict[int, tuple[weakref.ref[Array], Op]] = {}
        self._tables: dict[tuple[Any, ...], Op] = {}
        self._label = ""  # of the node that backward is at, or the primitive whose twin is running

    def find(self, array: Array) -> Op | None:
        """What this array is on the tape, if it is there."""
        reference, op = self._known.get(id(array), _UNKNOWN)
        return op if reference is not None and reference() is array else None

    def bind(self, array: Array, op: Op) -> Op:
        self._known[id(array)] = weakref.ref(array), op
        return op

    def new_input(self, array: Array) -> Op:
        return self.bind(array, input_like(array))

    def op_of(self, array: Array) -> Op:
        if found := self.find(array):
            return found
        made = constant(array)  # known by its values, as the user may change it between two uses
        core = without_repeats(made.params["array"])
        if core.size < self.table:
            return made
        return self._tables.setdefault((made.shape, core.shape, core.dtype, core.tobytes()), made)

    def knows_any(self, args: Iterable[Any]) -> bool:
        for arg in args:  # noqa: SIM110 (each turn of a generator is a call, which capture traces)
            if type(arg) is np.ndarray and self.find(arg):
                return True
        return False

    def is_check(self, op: Op) -> bool:
        return PRIMITIVES[op.name].may_raise

    def record(self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> Op:
        """Put `out = op(*args, **params)` on the tape."""
        operands = []
        for arg in args:
            if isinstance(arg, _ARRAYS):
                reference, found = self._known.get(id(arg), _UNKNOWN)
                arg = found if reference and reference() is arg else self.op_of(np.asarray(arg))
            operands.append(arg)
        made = Op(op.name, tuple(operands), params, out.shape, out.dtype, self._label_of(op))
        self.length += 1
        if self.is_check(made):
            self.checks.append(made)
        return self.bind(out, made)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if out.size == 0 or not self.knows_any(args):
            return  # the result is a constant, too
        if op.twin is None:
            self.record(op, args, params, out)
            return
        outer, self._label = self._label, self._label_of(op)
        if found := self.record_twin(op, args, params):
            self.bind(out, found)
        self._label = outer

    def record_twin(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Op | None:
        """Its result, unless that is a constant."""
        assert op.twin is not None
        with watched_by((self,)):
            result = op.twin(*[Value(x) if type(x) is np.ndarray else x for x in args], **params)
        return self.find(result.array)

    def takes_in_place(self, total: Array, key: Any, gradient: Array) -> bool:
        """The tape gets the sum that is saved, of which it needs no values."""
        is_plain = total.dtype == gradient.dtype and total.itemsize >= 4 and not self.keeps_graph
        if not (is_plain and self.find(gradient)):
            return False
        piece = np.broadcast_to(np.zeros((), total.dtype), total.shape)
        self.record(unslice, [gradient], {"key": key, "shape": total.shape}, piece)
        self.record(add, [total, piece], {}, total)
        return True

    def _label_of(self, op: Primitive) -> str:
        return self._label or (op.name if state.call is None else state.call.name)

    def on_backward(self, node: Node, gradient: Any) -> None:
        self._label = f"{node.name} backward" if node.op is not None else ""

    def on_read(self, tensor: Tensor) -> None:
        self._label = ""
