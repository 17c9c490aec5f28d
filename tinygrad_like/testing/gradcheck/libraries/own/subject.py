"""A function of this library's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .....autograd.function import application_of
from .....autograd.functional import pull_back
from .....autograd.trees import named_leaves
from .....core.backward import backpropagate
from .....core.dtypes import FLOATS, Array
from .....core.modes import Watcher
from .....core.node import Node, Operation, history
from .....core.primitive import Kind, Primitive, Value
from .....core.primitives import elementwise
from .....core.tensor import Tensor, wrap
from ...naming import Input, requiring_grad
from ...recording import Recording
from ...subject import Pull, Subject
from .foreign import require_histories, require_own_backward
from .recording import OwnRecording
from .sandbox import Sandbox

Named = dict[str, Tensor]


class OwnSubject(Subject):
    """`call()` reads the tensors of the inputs, and returns a tree of outputs."""

    def __init__(
        self, call: Callable[[], Named], inputs: Sequence[Input], zeros_for_unused: bool
    ) -> None:
        self.call, self.sandbox = call, Sandbox([each.value for each in inputs])
        self.skipped: set[str] = set()
        super().__init__(inputs, zeros_for_unused)

    @classmethod
    def of(cls, func: Callable[..., Any], args: Sequence[Any], zeros_for_unused: bool) -> Subject:
        inputs = requiring_grad(func, args, Tensor)
        return cls(lambda: named_outputs(func(*args)), inputs, zeros_for_unused)

    def alike(self, call: Callable[[], Any], inputs: Sequence[Input]) -> OwnSubject:
        return OwnSubject(lambda: named_outputs(call()), inputs, self.zeros_for_unused)

    @staticmethod
    def to_numpy(x: Tensor) -> Array:
        return x._escape("gradcheck()")

    @staticmethod
    def from_numpy(array: Array, checked: bool, like: Any = None) -> Tensor:
        return wrap(array if like is None else array.astype(like._dtype)).requires_grad_(checked)

    @staticmethod
    def spell(x: Tensor, literal: Callable[[Array], str]) -> str:
        start = f"tensor({literal(x._read())}" if x.numel() else f"empty({x._shape}"
        return f"tl.{start}, dtype=tl.{x.dtype.name}{', requires_grad=True' * x.requires_grad})"

    @contextmanager
    def run(self, arrays: list[Array], *watchers: Watcher) -> Iterator[dict[str, Value]]:
        """The outputs by name. The block is still inside the sandbox."""
        self.sandbox.widening = self.wide
        with self.sandbox.open(arrays, *watchers):
            yield {name: x._value() for name, x in self.call().items() if name not in self.skipped}

    def _settle(self) -> None:
        with self.held(self.point) as arrays, self.run(arrays, _KeepingGraph()) as values:
            self.skipped |= _marked_non_differentiable(values)
        super()._settle()

    def _forward(self, arrays: list[Array], *watchers: Watcher) -> dict[str, Array]:
        with self.run(arrays, *watchers) as values:
            return {name: value.array for name, value in values.items()}

    @contextmanager
    def _linearised(self, arrays: list[Array], *watchers: Watcher) -> Iterator[Pull]:
        with self.run(arrays, *watchers) as values:
            yield lambda parts: self.backward(self._roots(values, parts), self.sandbox.leaves)

    def _roots(self, values: dict[str, Value], parts: list[Array]) -> list[tuple[Node, Value]]:
        """Each output's node with its part of the cotangent."""
        return [
            (value.node, Value(part.astype(value.dtype)))
            for value, part in zip(values.values(), parts, strict=True)
            if value.node is not None and (self.zeros_for_unused or part.any())
        ]

    @staticmethod
    def backward(roots: list[tuple[Node, Value]], leaves: list[Node]) -> list[Array]:
        """What reaches the inputs from these roots."""
        found = backpropagate(roots, leaves, retain_graph=True)
        return [found[x].array if x in found else np.zeros(x.shape) for x in leaves]

    def watched_pull_back(
        self, cotangent: Array, watcher: Watcher, turn: Callable[[], None]
    ) -> Array:
        """`turn` is called between the forward and the backward pass."""
        with self.held(self.point) as arrays, self._linearised(arrays, watcher) as pull:
            turn()
            return self.pulled(lambda: pull(self.outputs.split(cotangent)))

    def row(self, output: int) -> tuple[Array, float]:
        """Here the rounding of each intermediate value is known."""
        rounding = _Rounding()
        row = self.watched_pull_back(self.only(output), rounding, lambda: None)
        return row, self.epsilon * rounding.total

    def derivative(self, cotangents: list[Input]) -> Subject:
        us = [each._replace(value=wrap(each.value)) for each in cotangents]

        def backward() -> Named:
            outputs, xs = self.call(), list(self.tensors.values())
            ys = [outputs[name] for name in self.outputs.names]
            gradients = pull_back(ys, xs, [u.value for u in us], create_graph=True)
            return {f"{name}.grad": g for name, g in zip(self.tensors, gradients, strict=True)}

        inputs = [*self.given, *[u for u in us if u.value.numel()]]
        return OwnSubject(backward, inputs, self.zeros_for_unused)

    def recording(self, cotangent: Array) -> Recording:
        return OwnRecording(self, cotangent)

    def reached(self) -> set[str]:
        with self.held(self.point) as arrays, self.run(arrays) as values:
            nodes = set(history(each.node for each in values.values() if each.node is not None))
        leaves = zip(self.tensors, self.sandbox.leaves, strict=True)
        return {name for name, leaf in leaves if leaf in nodes}

    def require_backward(self) -> None:
        require_own_backward(self)

    def require_histories(self, recording: Recording) -> None:
        require_histories(self)


class _KeepingGraph(Watcher):
    keeps_graph = True


def _is_exact(op: Operation) -> bool:
    """Whether it only moves numbers, and so rounds nothing."""
    moves = isinstance(op, Primitive) and op.kind in (Kind.VIEW, Kind.MOVE)
    return moves or op is elementwise.copy


class _Rounding(_KeepingGraph):
    """To first order, each intermediate value adds its own rounding times its gradient."""

    total = 0.0  # in units of the rounding error

    def on_backward(self, node: Node, gradient: Any) -> None:
        if node.op is not None and node.out is not None and not _is_exact(node.op):
            effects = abs(gradient.array * node.out)
            self.total += math.sqrt(np.square(effects[np.isfinite(effects)]).sum())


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
    return wrap(array) if array.dtype.kind in FLOATS else None
