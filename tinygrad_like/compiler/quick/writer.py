"""What the steps for operations and for replays share."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.modes import state
from ...core.primitive import SMALL, Primitive
from ...core.storage import Cell
from ...core.tensor import Tensor
from ..runtime.stepper import stepper
from ..runtime.steps import GREATER, Register, Steps


def none() -> Sequence[Any]:
    return [None]


class TensorSteps(Steps):
    """Can make what `wrap` and `alias` do."""

    def tensor(
        self, shape: Any, dtype: Any, cell: Any, view: Any, node: Any, origin: Any
    ) -> Register:
        fields = {"_shape": shape, "_dtype": dtype, "_cell": cell, "_view": view}
        return self.new(Tensor, **fields, _node=node, _origin=origin, _grad=None, _slot=None)

    def cell(self, array: Register) -> Register:
        blank = Cell(np.empty(0))
        names = [name for name in Cell.__slots__ if name[0] != "_" and hasattr(blank, name)]
        return self.new(Cell, **{name: getattr(blank, name) for name in names} | {"array": array})


class Writer(TensorSteps):
    """For one primitive, with `count` operands."""

    def __init__(self, op: Primitive, count: int) -> None:
        super().__init__()
        self.op, self.count = op, count
        self.modes = self.attribute(state, "__dict__")

    def write(self) -> Any:
        """Returns what the steps give."""
        raise NotImplementedError

    def function(self) -> Callable[..., Any]:
        self.give(self.write())
        return types.MethodType(stepper(), self.finished())

    def mode(self, name: str) -> Register:
        return self.make("PyObject_GetItem", self.modes, name)

    def count_operation(self) -> None:
        self.do("PyDict_SetItem", self.modes, "ran", self.make("PyNumber_Add", self.mode("ran"), 1))

    def if_small(self, array: Register) -> Register:
        """What a node keeps of an output that no rule reads."""

        def own() -> Sequence[Any]:
            base = self.attribute(array, "base")
            return self.choose(base, None, lambda: [array], lambda: [self.call(_COPY, array)])

        is_large = self.make("PyObject_RichCompare", self.attribute(array, "size"), SMALL, GREATER)
        return self.choose(is_large, True, none, own)[0]


_COPY = np.ndarray.copy
