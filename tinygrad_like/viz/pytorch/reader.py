"""Reads a `Graph` from what `debug` noted of a PyTorch run."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..reading.graph import Datum, Graph, Role, Step
from ..reading.naming import settle_roles
from ..reading.statistics import summarize_number
from .arrays import shape_of
from .recorder import Call, Value, new_value, value_of


def read_graph(roots: Sequence[Any], model: Any, names: Mapping[str, Any]) -> Graph:
    """The graph behind `roots`, with its names and roles."""
    with torch._C.DisableTorchFunction():  # an open `debug` block is not to note this
        ends = [value_of(root) or _unseen(root) for root in roots]
        reader = _Reader(ends)
        graph = reader.graph
        graph.results = [reader.datum(end) for end in ends]
        graph.settle_gradients()
        outermost = (step.frames[0].module() for step in graph.steps if step.frames)
        reader.name_state([x for x in dict.fromkeys([model, *outermost]) if x is not None])
        reader.name_tensors(names)
        settle_roles(graph, reader.parameters())
    if not graph.steps:
        graph.remarks.append("No history: this was not computed inside `with tl.debug():`.")
    return graph


def _unseen(root: Any) -> Value:
    if root.grad_fn is not None:
        raise RuntimeError(
            "draw: got a PyTorch tensor that was not computed inside `with tl.debug():`; "
            "import torch first, and run the forward and the backward pass in that block"
        )
    return new_value(root)


def _calls_behind(ends: list[Value]) -> list[Call]:
    """Oldest first."""
    seen = {end.call for end in ends if end.call}
    stack = list(seen)
    while stack:
        for operand in stack.pop().operands:
            if isinstance(operand, Value) and operand.call and operand.call not in seen:
                seen.add(operand.call)
                stack.append(operand.call)
    return sorted(seen, key=lambda call: call.seq)


class _Reader:
    def __init__(self, ends: list[Value]) -> None:
        self.graph = Graph()
        self.calls = _calls_behind(ends)
        self.positions = {call: position for position, call in enumerate(self.calls)}
        self.known: dict[int, Datum] = {}  # by a value's key
        passes = {id(call.gradients): call.gradients for call in self.calls}
        self.reached = set().union(*passes.values())
        self.values: dict[Datum, Value] = {}
        for call in self.calls:
            self.graph.steps.append(self._step(call))
        for step in self.graph.steps:
            step.outputs.sort(key=lambda datum: self.values[datum].seq)

    def _step(self, call: Call) -> Step:
        undoes = "all before it" if call.name == "grad" else None
        step = Step(call.name, {}, [], call.frames, call.line, undoes, call.gave)
        step.settings, step.multiply_adds, step.kept = call.settings, call.multiply_adds, call.kept
        for place, operand in enumerate(call.operands):
            whole = self._before_detach(operand)
            datum = step.reads[place] = self.datum(whole or operand)
            if datum not in step.attached and datum not in step.detached:
                step.inputs[place] = datum
            if whole:
                step.detached += (datum,)
            else:
                step.attached += (datum,)
            if isinstance(operand, Value) and operand.call is None:
                datum.gradient = call.gradients.get(operand.key, datum.gradient)
        return step

    def _before_detach(self, operand: Value | float) -> Value | None:
        """What an operand was cut from, if that is in the picture too."""
        if not isinstance(operand, Value) or operand.cut_from is None or operand.is_tracked:
            return None
        whole = operand.cut_from()
        return whole if whole and (whole.call is None or whole.call in self.positions) else None

    def datum(self, value: Value | float) -> Datum:
        if not isinstance(value, Value):
            number = Datum((), Role.CONSTANT, summarize_number(value), is_number=True)
            self.graph.sources.append(number)
            return number
        if value.key not in self.known:
            datum = self.known[value.key] = self._describe(value)
            self.values[datum] = value
            made = (
                self.graph.sources if datum.step is None else self.graph.steps[datum.step].outputs
            )
            made.append(datum)
        return self.known[value.key]

    def _describe(self, value: Value) -> Datum:
        datum = Datum(value.shape, value.role, value.summary, is_tracked=value.is_tracked)
        if value.call is not None:
            datum.role, datum.step = Role.OPERATION, self.positions[value.call]
            datum.gradient = value.call.gradients.get(value.key)
            return datum
        tensor = value.tensor()
        datum.names, datum.maker = (value.name,) if value.name else (), value.maker
        datum.identity, datum.memory = value.identity, value.memory
        datum.was_detached = value.cut_from is not None
        datum.is_frozen = value.role is Role.PARAMETER and not value.is_tracked
        is_left_out = value.key not in self.reached
        datum.is_starved = value.is_tracked and is_left_out and _has_no_gradient(tensor)
        return datum

    def _find(self, tensor: Any) -> Datum | None:
        value = value_of(tensor)
        return None if value is None else self.known.get(value.key)

    def parameters(self) -> set[Datum]:
        return {
            datum
            for datum, value in self.values.items()
            if datum.role is Role.PARAMETER
            if value.name or isinstance(value.tensor(), torch.nn.Parameter)
        }

    def name_state(self, modules: list[Any]) -> None:
        """The first module that has a tensor names it."""
        seen = set()
        for module in modules:
            for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
                if id(tensor) in seen:
                    continue
                seen.add(id(tensor))
                role = Role.PARAMETER if isinstance(tensor, torch.nn.Parameter) else Role.CONSTANT
                if (datum := self._find(tensor)) and datum.step is None:
                    datum.names, datum.role = (name,), role
                elif role is Role.PARAMETER and tensor.requires_grad and _has_no_gradient(tensor):
                    unused = Datum(shape_of(tensor), role, names=(name,), is_starved=True)
                    self.graph.unused.append(unused)

    def name_tensors(self, names: Mapping[str, Any]) -> None:
        given: dict[Datum, tuple[str, ...]] = {}
        missing = []
        for name, tensor in names.items():
            if datum := self._find(tensor):
                datum.names = given[datum] = (*given.get(datum, ()), name)
            else:
                missing.append(name)
        if missing:
            self.graph.remarks.append(f"Not found in this graph: {', '.join(missing)}.")


def _has_no_gradient(tensor: Any) -> bool:
    return tensor is None or not tensor.is_leaf or tensor.grad is None
