"""Counts the products of this library's operations, and the memory that they keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ...core.dtypes import Array
from ...core.grad_mode import GradMode
from ...core.modes import Watcher, state, watched_by
from ...core.node import Node
from ...core.primitive import Primitive
from ...core.tensor import Tensor
from ...ops.random import get_rng_state, set_rng_state
from ..reading.costs import block_of, kept_by, multiply_adds
from .rows import Tally


class _Meter(Watcher):
    def __init__(self, tally: Tally, lasting: Sequence[Tensor]) -> None:
        self.tally = tally
        blocks = (block_of(tensor._read()) for tensor in lasting)
        self.counted = {id(block): block for block in blocks}  # held, so that no id comes again

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        if count := multiply_adds(op, args, out):
            self.tally.add_product(state.call.name if state.call else op.name, count)

    def on_node(self, node: Node) -> None:
        for block in kept_by(node):
            if id(block) not in self.counted:
                self.counted[id(block)] = block
                self.tally.keep(block.nbytes)


@contextmanager
def apart(_model: Any) -> Iterator[None]:
    """With gradients on, hidden from other tools, and with the draws taken back."""
    with GradMode(True), watched_by(()):
        random_state = get_rng_state()
        try:
            yield
        finally:
            set_rng_state(random_state)


def metering(tally: Tally, lasting: Sequence[Tensor]) -> AbstractContextManager[None]:
    """The memory of `lasting` does not count."""
    return watched_by((_Meter(tally, lasting),))
