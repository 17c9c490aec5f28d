"""A function of tensors, seen as a function from one flat float64 vector to another."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...autograd.function import application_of
from ...autograd.trees import named_leaves
from ...core.backward import backpropagate
from ...core.dtypes import Array, Shape
from ...core.modes import Watcher
from ...core.node import Node, Operation, history
from ...core.primitive import Kind, Primitive, Value
from ...core.primitives import elementwise
from ...core.tensor import Tensor, wrap
from .differences import EPSILON, Line
from .sandbox import Generators, Sandbox

Named = dict[str, Tensor]
_REMEMBERED = 1 << 20  # output elements that a line keeps, to spare evaluating a point twice


class BackwardFailed(Exception):
    """The backward pass raised the exception that this one is chained to."""


class Layout:
    """Where named arrays lie in a flat vector."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        self.names, self.shapes = list(shapes), list(shapes.values())
        edges = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.parts = list(map(slice, edges, edges[1:]))
        self.size: int = edges[-1]

    def split(self, flat: Array) -> list[Array]:
        return [
            flat[part].reshape(shape) for part, shape in zip(self.parts, self.shapes, strict=True)
        ]

    def owner(self, position: int) -> int:
        """The number of the array that has this element."""
        return next(i for i, part in enumerate(self.parts) if position < part.stop)

    def element(self, position: int) -> str:
        """Such as `x[2, 0]`."""
        owner = self.owner(position)
        index = np.unravel_index(position - self.parts[owner].start, self.shapes[owner])
        return self.names[owner] + (str([int(i) for i in index]) if index else "")


def joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.empty(0), *[array.ravel() for array in arrays]])


def random_signs(rng: np.random.Generator, count: int) -> Array:
    """Random numbers of either sign, from 0.5 to 1 in size."""
    draws = rng.uniform(-0.5, 0.5, count)
    return draws + np.copysign(0.5, draws)


class Subject:
    """`call()` reads the tensors `inputs`, and returns its outputs. Both are dicts by name."""

    def __init__(
        self, call: Callable[[], Named], inputs: Named, zeros_for_unused: bool = False
    ) -> None:
        self.call, self.tensors, self.zeros_for_unused = call, inputs, zeros_for_unused
        self.inputs = Layout({name: x._shape for name, x in inputs.items()})
        given = [x._escape("gradcheck()") for x in inputs.values()]
        self.point = joined(given)
        self.scale = self._scales()
        self.sandbox = Sandbox(list(inputs.values()))
        generators = Generators()
        self._discover(given)
        if generators.have_moved():
            generators.rewind()
            self.sandbox.rewind = generators.rewind
        self.sandbox.widening = True
        self.skipped: set[str] = set()
        try:
            with self.run(self.point, _KeepingGraph()) as values:
                self.skipped = _marked_non_differentiable(values)
        except Exception as error:
            raise RuntimeError(
                "gradcheck: the function ran once, and then failed with its tensors in float64, "
                f"in which it is checked: {error}"
            ) from error
        values = {name: value for name, value in values.items() if name not in self.skipped}
        self.outputs = Layout({name: value.shape for name, value in values.items()})
        self.centre = joined([value.array for value in values.values()])

    def _scales(self) -> Array:
        """How far it is natural to move each input: by its size, or a 0 by that of its tensor."""
        sizes = abs(self.point)
        for part in self.inputs.parts:
            ordinary = (sizes[part] > 1e-290) & np.isfinite(sizes[part])
            if not ordinary.all():
                sizes[part][~ordinary] = np.median(sizes[part][ordinary]) if ordinary.any() else 1
        return sizes

    def _discover(self, given: list[Array]) -> None:
        """Run once in the dtypes that the function expects, to learn which tensors it reads."""
        try:
            with self.sandbox.open([array.copy() for array in given]):
                self.call()
        except Exception as error:
            try:  # float64 inputs may have been meant for a float32 model
                with self.sandbox.open([array.astype(np.float32) for array in given]):
                    self.call()
            except Exception:
                raise error from error.__cause__

    @contextmanager
    def run(self, point: Array, *watchers: Watcher) -> Iterator[dict[str, Value]]:
        """The outputs by name. The block is still inside the sandbox."""
        with self.sandbox.open(self.inputs.split(point), *watchers):
            yield {name: x._value() for name, x in self.call().items() if name not in self.skipped}

    def evaluate(self, point: Array, *watchers: Watcher) -> Array:
        """The outputs. They are NaN where the function raises, or gives results of other shapes."""
        try:
            with self.run(point, *watchers) as values:
                if [value.shape for value in values.values()] == self.outputs.shapes:
                    return joined([value.array for value in values.values()])
        except Exception:  # a step out of the domain, which a function may refuse in any way
            pass
        return np.full(self.outputs.size, np.nan)

    def at(self, point: Array) -> Subject:
        """The same function, at a point nearby."""
        moved = copy.copy(self)
        moved.point, moved.centre = point, self.evaluate(point)
        return moved

    def moving(self, inputs: Array | list[int]) -> Array:
        """The direction in which these inputs grow together: a power of two, for exact steps."""
        direction = np.zeros(self.inputs.size)
        direction[inputs] = 2 ** np.floor(np.log2(self.scale[inputs].max()))
        return direction

    def line(self, direction: Array) -> Line:
        """The outputs along `point + t·direction`."""
        moved = direction != 0
        sizes = abs(direction[moved])

        @functools.lru_cache(maxsize=_REMEMBERED // max(1, self.outputs.size))
        def at(t: float) -> Array:
            return self.evaluate(self.point + t * direction)

        return Line(
            at,
            self.centre,
            np.zeros(self.outputs.size),
            float(np.sort(sizes)[len(sizes) // 2]),
            float((abs(self.point[moved]) / sizes).max()),
        )

    def pull_back(self, cotangent: Array, *watchers: Watcher) -> Array:
        """cotangent·J by backpropagation. The function runs afresh, in case it keeps any state."""
        with self.run(self.point, *watchers) as values:
            return self.backward(self.roots(values, cotangent), self.sandbox.leaves)

    def jacobian(self, wanted: Array) -> Array:
        """A row for each output, from one forward pass. Rows that are not wanted are zero."""
        rows = np.zeros((self.outputs.size, self.inputs.size))
        with self.run(self.point) as values:
            for output in np.flatnonzero(wanted).tolist():
                roots = self.roots(values, np.eye(1, self.outputs.size, output)[0])
                rows[output] = self.backward(roots, self.sandbox.leaves)
        return rows

    def roots(self, values: dict[str, Value], cotangent: Array) -> list[tuple[Node, Value]]:
        """Each output's node with its part of the cotangent."""
        return [
            (value.node, Value(part.astype(value.dtype)))
            for value, part in zip(values.values(), self.outputs.split(cotangent), strict=True)
            if value.node is not None and (self.zeros_for_unused or part.any())
        ]

    def backward(self, roots: list[tuple[Node, Value]], leaves: list[Node]) -> Array:
        """What reaches the inputs from these roots."""
        try:
            found = backpropagate(roots, leaves, retain_graph=True)
        except Exception as error:
            raise BackwardFailed from error
        return joined([found[x].array if x in found else np.zeros(x.shape) for x in leaves])

    def row(self, output: int) -> tuple[Array, float]:
        """The gradient of one output, and how far rounding inside the function may move it."""
        rounding = _Rounding()
        return self.pull_back(np.eye(1, self.outputs.size, output)[0], rounding), rounding.total


class _KeepingGraph(Watcher):
    keeps_graph = True


def _is_exact(op: Operation) -> bool:
    """Whether it only moves numbers, and so rounds nothing."""
    moves = isinstance(op, Primitive) and op.kind in (Kind.VIEW, Kind.MOVE)
    return moves or op is elementwise.copy


class _Rounding(_KeepingGraph):
    """To first order, each intermediate value adds its own rounding times its gradient."""

    total = 0.0

    def on_backward(self, node: Node, gradient: Any) -> None:
        if node.op is not None and node.out is not None and not _is_exact(node.op):
            effects = abs(gradient.array * node.out)
            self.total += EPSILON * math.sqrt(np.square(effects[np.isfinite(effects)]).sum())


def _marked_non_differentiable(values: dict[str, Value]) -> set[str]:
    """The outputs that a custom Function has declared to have no gradient."""
    if all(value.node for value in values.values()):
        return set()
    nodes = history(value.node for value in values.values() if value.node is not None)
    marked = [
        id(array)
        for application in filter(None, map(application_of, nodes))
        for position, array in application.arrays.items()
        if position not in application.outputs
    ]
    return {name for name, x in values.items() if x.node is None and id(x.array) in marked}


def named_outputs(result: Any) -> Named:
    """The floating-point values in what a function returned, each as a tensor."""
    found = {name: _as_tensor(x) for name, x in named_leaves(result, "output")}
    return {name: x for name, x in found.items() if x is not None and x.dtype.is_floating_point}


def _as_tensor(output: Any) -> Tensor | None:
    """A float, or another library's array, is a result too: one that has lost its history."""
    if isinstance(output, Tensor):
        return output
    if not (isinstance(output, float) or hasattr(output, "tolist")):
        return None
    array = np.array(output if isinstance(output, float) else output.tolist())
    return wrap(array) if array.dtype.kind == "f" else None
