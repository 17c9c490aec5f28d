"""A captured step, which the front end hands to the back end."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property

from ..core.dtypes import Array, Shape
from ..core.primitives.shape import inverse_permutation
from ..core.storage import transposition
from ..core.tape import Op, without_repeats


@dataclass
class Graph:
    """What to compute from `inputs`, and where to leave it. It must not be changed."""

    inputs: list[Op]
    results: list[Op]  # each goes into a new array
    kept: list[Op]  # these go into one block, in any layout, in case somebody asks for them
    writes: dict[Op, Op]  # inputs that are overwritten, with their new values
    checks: list[Op]  # these may raise, so they run even if unused, and before any write

    def __post_init__(self) -> None:
        for target, op in self.writes.items():  # machine code would not notice
            if (op.shape, op.dtype) != (target.shape, target.dtype):
                raise ValueError(f"{op} does not fit in the memory of {target}")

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

    @cached_property
    def ops(self) -> list[Op]:
        """The inputs, the roots and all between them, arguments first."""
        return sorted(self.uses, key=operator.attrgetter("serial"))

    @property
    def constant_bytes(self) -> int:
        arrays = (op.params["array"] for op in self.ops if op.name == "constant")
        return sum(without_repeats(array).nbytes for array in arrays)

    @cached_property
    def uses(self) -> dict[Op, int]:
        """How many operations read each one, with one more for being a root."""
        uses, readers = dict.fromkeys(self.inputs, 0), [tuple(self.roots)]
        for args in readers:  # which grows as operations are found
            for arg in args:
                if arg in uses:
                    uses[arg] += 1
                elif type(arg) is Op:
                    uses[arg] = 1
                    readers.append(arg.args if len(arg.args) < 2 else tuple(set(arg.args)))
        return uses


def in_memory_order(op: Op, array: Array) -> tuple[Op, Shape | None]:
    """A result to ask for, and the transposition that lays it out as eager code did this array.

    Layout shows: it decides whether a later `reshape` is an alias.
    """
    if (order := transposition(array)) is None:
        return op, None
    shape = tuple([op.shape[axis] for axis in order])
    turned = Op("permute", (op,), {"axes": order}, shape, op.dtype, op.label)
    return turned, inverse_permutation(order)
