"""What `watch` needs of a library, and how this one gives it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...autograd.trees import tensors_in
from ...compiler.ledger import ledger
from ...core.dtypes import Array, working_type
from ...core.modes import finish_running, state, watched_by
from ...core.node import Node, history
from ...core.tensor import Tensor
from .tracing import ACTIVATIONS, Link

if TYPE_CHECKING:
    from .pacing import Pacer

# Gives one element of a parameter, or None if that is not quick; and whether `.grad` is None.
Probe = Callable[[], tuple[float | None, bool]]


class Library(Protocol):
    defers: bool  # whether to read a value in the middle of a step has a price

    def native_work(self) -> int:
        """A count that grows while machine code runs."""

    def listening(self, pacer: Pacer) -> Any:
        """A block in which this thread's backward passes go through `pacer.backward`."""

    def values(self, tensor: Any) -> Array | None: ...

    def lacking(self, parameters: dict[str, Any]) -> list[str]:
        """The names of those whose `.grad` is None."""

    def probe(self, parameter: Any, index: int) -> Probe: ...

    def known_loss(self, roots: Any) -> float | None:
        """Its value, if that is there for the asking."""

    def links(self, roots: Any) -> list[Link]:
        """The graph behind these tensors, oldest first."""

    def activation(self, link: Link) -> Array | None:
        """What `tracing` asks of an activation of this name."""

    def held(self, node: Any) -> tuple[list[Array], list[Array]]:
        """The inputs and the outputs that a node has kept."""


class Ours:
    defers = True

    def native_work(self) -> int:
        return ledger.native

    @contextmanager
    def listening(self, pacer: Pacer) -> Iterator[None]:
        onlooker = state.onlooker = _Onlooker(pacer)
        try:
            yield
        finally:
            onlooker.is_closed = True
            while isinstance(state.onlooker, _Onlooker) and state.onlooker.is_closed:
                state.onlooker = state.onlooker.outer

    def values(self, tensor: Tensor) -> Array:
        with watched_by(()):
            return np.asarray(tensor._read(), working_type(tensor._dtype))

    def lacking(self, parameters: dict[str, Tensor]) -> list[str]:
        return [name for name, parameter in parameters.items() if parameter._grad is None]

    def probe(self, parameter: Tensor, index: int) -> Probe:
        was_pending = False

        def read() -> tuple[float | None, bool]:
            """To read what a write is pending for cuts the step in two, which must not recur."""
            nonlocal was_pending
            cell, recurs = parameter._cell, was_pending
            was_pending = cell.is_written_later
            element = None if recurs and was_pending else cell.array.item(index % cell.array.size)
            return element, parameter._grad is None

        return read

    def known_loss(self, roots: Any) -> float | None:
        if type(roots) is not Tensor or roots._shape or (roots._slot and roots._slot.is_lazy):
            return None
        return float(self.values(roots))

    def links(self, roots: Any) -> list[Link]:
        finish_running()  # as nodes hold its results too
        links: dict[Node, Link] = {}
        for node in history(filter(None, (root._history() for root in tensors_in(roots)))):
            if node.op is None:
                continue
            link = links[node] = Link(_name(node), node, math.prod(node.shape))
            for parent in filter(None, node.parents):
                if parent.op is not None:
                    link.parents.append(links[parent])
                elif parent.owner is not None:
                    link.leaves.append(parent.owner())
        return list(links.values())

    def activation(self, link: Link) -> Array | None:
        array = link.node.args[0] if link.name in ("gelu", "silu") else link.node.out
        return array if type(array) is np.ndarray else None

    def held(self, node: Any) -> tuple[list[Array], list[Array]]:
        inputs = [arg for arg in node.args if type(arg) is np.ndarray]
        return inputs, [node.out] if type(node.out) is np.ndarray else []


def _name(node: Node) -> str:
    """An activation's name goes to the one of its nodes that has its values."""
    name, primitive = node.name.rstrip("_"), node.op.name if node.op else ""
    is_gate = primitive == "gelu_tanh" or (primitive == "mul" and all(node.parents))
    if name in ("gelu", "silu"):
        return name if is_gate else "gate"
    is_recurrent = name.startswith(("rnn", "gru", "lstm")) and primitive in ACTIVATIONS
    return primitive if is_recurrent or name in ACTIVATIONS else name


class _Onlooker:
    """See `core/modes.py`. That of an outer block is told of the same passes."""

    def __init__(self, pacer: Pacer) -> None:
        self.pacer, self.outer, self.is_closed = pacer, state.onlooker, False
        self.passes = 0
        self.trains: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def wants(self, roots: Any) -> bool:
        """A deferred step may be so brief that to be handed its pass would show in the time."""
        slot = roots._slot if type(roots) is Tensor and self.outer is None else None
        return not (slot is not None and slot.is_lazy and self.pacer.steps.coast())

    def backward(self, run: Callable[[], None], roots: Any) -> None:
        self.passes += 1
        state.onlooker = self.outer
        try:
            run() if self.is_closed else self.pacer.backward(run, roots)
        finally:
            state.onlooker = self

    def compiled(self, step: Any, args: Any, kwargs: Any) -> Any:
        """The first call is plain, to see whether it has a backward pass, which a replay hides."""

        def replay() -> Any:
            state.onlooker = self.outer
            try:
                return step(*args, **kwargs)
            finally:
                state.onlooker = self

        trains = not self.is_closed and self.trains.get(step)
        if trains is None:
            passes, result = self.passes, step.function(*args, **kwargs)
            self.trains[step] = self.passes > passes
            return result
        return (
            self.pacer.hidden(replay, lambda: step.function(*args, **kwargs))
            if trains
            else replay()
        )
