"""The primitives that a function runs on one example, and their replay on the whole batch.

What is on the tape differs from example to example. A history is followed apart from the array, as
`detach` and `requires_grad_` give one array several.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..core.batching import Operand, one_by_one, stacked
from ..core.dtypes import Array
from ..core.grad_mode import GradMode
from ..core.modes import Call, Undo, host, state
from ..core.node import Node
from ..core.primitive import PRIMITIVES, Primitive, Value
from ..core.primitives.shape import reshape, sum_
from ..core.source import quoted, user_line
from ..core.storage import Cell
from ..core.tape import Op, Tape
from ..core.tensor import Tensor, wrap
from .function import Application, application_of
from .trees import tensors_in


@dataclass
class _Step:
    """An operation on the tape, with the histories of its arguments and of its result."""

    op: Op
    parents: Sequence[Node | None]
    out: Array
    call: Call | None
    node: Node | None = None


def _refuse(what: str, advice: str) -> NoReturn:
    raise RuntimeError(f"vmap: {what}; {advice}\n  at {quoted(user_line())}")


class ExampleTape(Tape):
    """Records what depends on the example, and refuses what a replay would get wrong."""

    batches = True
    keeps_graph = True  # a custom Function's node then has its arguments

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__()
        self.size, self.randomness = size, randomness
        self.entries: list[Callable[[], None]] = []
        self.last: _Step | None = None  # which the next node belongs to
        self.outer_cells: dict[Cell, bool] = {}
        self.arrays: dict[Op, Array] = {}  # for the whole batch, filled by the replay
        self.nodes: dict[Node, Node | None] = {}

    def example_of(self, batch: Tensor) -> Tensor:
        """A tensor that stands for each row of `batch`."""
        if batch.is_meta:
            raise NotImplementedError("vmap: got a meta tensor, needs one with values")
        whole = batch._value()
        with GradMode(True):
            first = Operand(whole, True, self.size).example(0) if self.size else _blank(whole)
        self.arrays[self.new_input(first.array)] = whole.array
        if first.node is not None:
            self.nodes[first.node] = whole.node
        return wrap(first.array, first.node)

    def _varies(self, x: Any) -> bool:
        return self.knows_any([x._read() if isinstance(x, Tensor) else x])

    # Recording

    def op_of(self, array: Array) -> Op:
        """A constant, such as a weight, is not copied: the tape is replayed at once."""
        return self.find(array) or Op("constant", (), {"array": array}, array.shape, array.dtype)

    def on_primitive(
        self,
        op: Primitive,
        args: Sequence[Any],
        parents: Sequence[Node | None],
        params: dict[str, Any],
        out: Array,
    ) -> None:
        self.last = None
        if not self.knows_any(args):
            return
        if op.batching is None and op.twin is not None:
            result = op.twin(*map(_lifted, args, parents), **params)
            op, args, parents, params = reshape, [result.array], [result.node], {"shape": out.shape}
        step = self.last = _Step(self.record(op, args, params, out), list(parents), out, state.call)
        self.entries.append(lambda: self._replay_step(step))

    def on_node(self, node: Node) -> None:
        application = application_of(node)
        if application is None:
            if self.last is not None and self.last.out is node.out:
                self.last.node = node
        elif any(map(self._varies, [*node.args, *application.arrays.values()])):
            args = [self.op_of(x) if type(x) is np.ndarray else x for x in node.args]
            outputs = {i: ref() for i, ref in application.outputs.items()}
            self.entries.append(lambda: self._replay_function(application, args, outputs))

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> None:
        if self.randomness == "error":
            _refuse("the function draws random numbers", 'pass randomness="different" or "same"')

    def on_host(
        self, function: Callable[[], Any], checkpoint: Callable[[], Undo] | None, result: Any
    ) -> None:
        def draw_the_rest(op: Op) -> None:
            rest = [host(function, checkpoint) for _ in range(self.size - 1)]
            draws = stacked([Value(each) for each in (result, *rest)])
            self.arrays[op] = draws.array if self.size else draws.array[:0]

        if self.randomness == "different" and result is not None:
            op = self.new_input(result)
            self.entries.append(lambda: draw_the_rest(op))

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if self._varies(tensor):
            _refuse(
                f"{how} needs the values of a tensor that differs from example to example",
                "use tensor operations of a fixed shape, such as where(), or a loop",
            )

    def on_new(self, tensor: Tensor) -> None:
        self.outer_cells.setdefault(tensor._cell, False)

    def on_read(self, tensor: Tensor) -> None:
        self.outer_cells.setdefault(tensor._cell, True)

    def on_write(self, cell: Cell, array: Array) -> None:
        is_argument = self._varies(cell.array)
        if self.outer_cells.get(cell, True) and (is_argument or self._varies(array)):
            _refuse(
                "the function writes to an argument or to a tensor from outside",
                "write to a clone(), and put batch norm in eval() mode",
            )
        if cell.shared and self._varies(array):
            _refuse("the function writes to memory shared with NumPy", "write to a clone()")

    def on_grad(self, tensor: Tensor, *, write: bool) -> None:
        if write and self.outer_cells.get(tensor._cell, True):
            _refuse("the function changes .grad", "use tl.func.grad in place of backward()")

    def on_change(self, tensor: Tensor, what: str) -> None:
        if what in ("hooks", "retain_grad") and self._varies(tensor):
            _refuse(f"{what} would be lost on a tensor inside the function", "return the tensor")
        if what == "data" and self.outer_cells.get(tensor._cell, True):
            _refuse("the function assigns to .data", "use tl.func.functional_call")

    # Replaying

    def replay(self) -> None:
        """Run the recorded steps on the whole batch. `operand` then gives their results."""
        outer = state.call
        try:
            for entry in self.entries:
                entry()
        finally:
            state.call = outer
            self.entries.clear()  # they refer to the tape, and a cycle would keep the arrays

    def operand(self, arg: Any, parent: Node | None) -> Operand:
        """What an operation or a number of the example is in the whole batch."""
        if type(arg) is Op:
            if arg.name != "constant":
                node = parent and self.nodes.get(parent)  # a leaf made inside has none outside
                return Operand(Value(self.arrays[arg], node), True, self.size)
            arg = arg.params["array"]
        if parent in self.nodes:
            same = Operand(Value(arg), False, self.size).expanded()
            return Operand(Value(same.array, self.nodes[parent]), True, self.size)
        return Operand(_lifted(arg, parent), False, self.size)

    def _replay_step(self, step: _Step) -> None:
        state.call, op = step.call, step.op
        with GradMode(step.node is not None):
            operands = list(map(self.operand, op.args, step.parents))
            primitive = PRIMITIVES[op.name]
            result = (primitive.batching or one_by_one)(primitive, operands, **op.params)
        self.arrays[op] = result.array
        if step.node is not None:
            self.nodes[step.node] = result.node

    def _replay_function(
        self, application: Application, args: Sequence[Any], outputs: dict[int, Any]
    ) -> None:
        """The tape has the values. A history with the user's backward takes a call each."""
        operands = list(map(self.operand, args, application.parents))
        self.nodes |= dict.fromkeys(outputs.values())
        if not self.size or not any(each.value.node for each in operands):
            return
        hidden = any(map(self._varies, tensors_in(application.others)))
        if hidden or not any(each.batched for each in operands):
            _refuse(f"{application.name} gets the example indirectly", "pass it as an argument")
        state.call, results = None, []
        with GradMode(True):
            for index in range(self.size):
                values = [each.example(index) for each in operands]
                tensors = [wrap(value.array, value.node).clone() for value in values]
                result = application.function.apply(*application.arguments(tensors))
                results.append(result if isinstance(result, tuple) else (result,))
            for position, node in outputs.items():
                self.nodes[node] = stacked([each[position]._value() for each in results]).node


def _lifted(arg: Any, parent: Node | None) -> Any:
    return Value(arg, parent) if type(arg) is np.ndarray else arg


def _blank(batch: Value) -> Any:
    """An example for a batch that has none: the sum of them all, which is zeros."""
    return reshape(sum_(batch, axes=(0,)), shape=batch.shape[1:])
