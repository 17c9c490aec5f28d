"""Gives the tensors of a graph their names and roles, and its steps their modules."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Collection, Mapping

import numpy as np

from ...core.dtypes import FLOATS, Array
from ...core.tensor import Tensor
from ...nn import Module, Parameter
from .costs import block_of
from .graph import Datum, Graph, Role, Step
from .guessing import guess_frames
from .statistics import summarize
from .targets import forget_disguise, is_copy, target_of, targets_like


def label(graph: Graph, model: Module | None, names: Mapping[str, Tensor]) -> None:
    """Without `model`, the modules that `debug` saw give the names."""
    finder = _Finder(graph)
    outermost = dict.fromkeys(step.frames[0].module() for step in graph.steps if step.frames)
    modules = [module for module in dict.fromkeys([model, *outermost]) if module is not None]
    _name_state(graph, finder, modules)
    _name_tensors(graph, finder, names)
    _merge_pieces(graph)
    _describe_sources(graph)
    settle_roles(graph, {d for d in graph.sources if isinstance(d.tensor, Parameter)})
    if model is not None and not outermost:
        guess_frames(graph.steps, model)


class _Finder:
    """Finds the data that are a given tensor: by its node, or else by its memory."""

    def __init__(self, graph: Graph) -> None:
        self.by_node = {datum.node: datum for datum in graph.data() if datum.node}
        self.by_memory: dict[int, list[Datum]] = collections.defaultdict(list)
        for datum in graph.data():
            if datum.array is not None and datum.node is None:
                self.by_memory[id(block_of(datum.array))].append(datum)

    def whole(self, tensor: Tensor) -> list[Datum]:
        if (node := tensor._history()) in self.by_node:
            return [self.by_node[node]]
        array = tensor._read()
        return [
            datum for datum in self.by_memory.get(id(block_of(array)), ()) if datum.array is array
        ]

    def pieces(self, tensor: Tensor) -> list[Datum]:
        """Sources that are views of a tensor, or copies that the engine had to take of it."""
        array = tensor._read()
        nearby = [d for d in self.by_memory.get(id(block_of(array)), ()) if d.step is None]
        views = [datum for datum in nearby if _is_within(datum.array, array)]
        if views or (array.flags.c_contiguous and not tensor._cell.shared):
            return views
        everything = itertools.chain.from_iterable(self.by_memory.values())
        return [d for d in everything if d.step is None and is_copy(d.array, array)]


def _is_within(part: Array | None, whole: Array) -> bool:
    if part is None:
        return False
    (low, high), (start, stop) = map(np.lib.array_utils.byte_bounds, (part, whole))
    return start <= low and high <= stop and np.shares_memory(part, whole)


def _name_state(graph: Graph, finder: _Finder, modules: list[Module]) -> None:
    seen = set()
    for module in modules:
        for name, tensor in itertools.chain(module.named_parameters(), module.named_buffers()):
            if id(tensor) in seen:
                continue
            seen.add(id(tensor))
            role = Role.PARAMETER if isinstance(tensor, Parameter) else Role.CONSTANT
            found = finder.whole(tensor) or finder.pieces(tensor)
            for datum in found:
                if datum.step is None:
                    datum.names, datum.role, datum.tensor = (name,), role, tensor
            if role is Role.PARAMETER and tensor.requires_grad and not found:
                unused = Datum(tensor._shape, role, names=(name,), tensor=tensor)
                if not _has_gradient(graph, unused):
                    graph.unused.append(unused)


def _has_gradient(graph: Graph, datum: Datum) -> bool:
    """It may have got one by a way that is not drawn, or in another backward pass."""
    tensor = datum.tensor
    node = datum.node or (None if tensor is None else tensor._history())
    if datum.gradient is not None or (node is not None and node.seq in graph.reached):
        return True
    return tensor is not None and tensor._grad is not None


def _describe_sources(graph: Graph) -> None:
    for datum in (*graph.sources, *graph.unused):
        tensor = datum.tensor
        datum.identity = 0 if tensor is None else id(tensor)
        datum.memory = 0 if datum.array is None else id(block_of(datum.array))
        datum.is_frozen = not (datum.is_tracked or tensor is None or tensor.requires_grad)
        datum.is_starved = not (datum.is_frozen or _has_gradient(graph, datum))


def _name_tensors(graph: Graph, finder: _Finder, names: Mapping[str, Tensor]) -> None:
    """A piece of memory that two tensors share goes to the one that it is all of, if any."""
    found = {name: finder.whole(tensor) for name, tensor in names.items()}
    claimed = set(itertools.chain.from_iterable(found.values()))
    for name, tensor in sorted(names.items(), key=lambda item: item[1]._read().size):
        if not tensor.requires_grad and not any(datum.step is not None for datum in found[name]):
            pieces = [d for d in finder.pieces(tensor) if d not in claimed and not d.names]
            claimed.update(pieces)
            found[name] += pieces
    for name, tensor in names.items():
        if not found[name] and not tensor.requires_grad:
            found[name] = targets_like(graph, tensor, claimed) or _only_copy(graph, tensor, claimed)
    given: dict[Datum, tuple[str, ...]] = {}
    for name, data in found.items():
        for datum in data:
            datum.names = given[datum] = (*given.get(datum, ()), name)
            if datum.step is None and datum.tensor is None:
                datum.tensor, node = names[name], names[name]._history()
                datum.role = Role.PARAMETER if node and node.op is None else Role.INPUT
    if missing := [name for name, data in found.items() if not data]:
        graph.remarks.append(f"Not found in this graph: {', '.join(missing)}.")


def _only_copy(graph: Graph, tensor: Tensor, claimed: set[Datum]) -> list[Datum]:
    """A step that ran as machine code gives the user one array of a mask, and its graph another."""
    free = (d for d in graph.sources if not (d.node or d.names or d in claimed))
    masks = (d for d in free if d.shape == tensor._shape and tensor._dtype.kind in "bi")
    copies = [datum for datum in masks if is_copy(datum.array, tensor._read())]
    return copies if len(copies) == 1 else []


def _merge_pieces(graph: Graph) -> None:
    """Show `x` once, though the graph has only `x[0]`, `x[1]`, ...; drop what is no user's."""
    first: dict[int, Datum] = {}
    for datum in graph.sources:
        untracked = datum.tensor is not None and datum.node is None
        if untracked and datum.tensor is not None and id(datum.tensor) not in first:
            first[id(datum.tensor)] = datum
            if datum.array is not datum.tensor._read():
                datum.shape, datum.value = datum.tensor._shape, summarize(datum.tensor._read())
    for step in graph.steps:
        forget_disguise(step)
        step.inputs = {
            place: datum if datum.node else first.get(id(datum.tensor), datum)
            for place, datum in step.inputs.items()
            if place not in step.doubtful or datum.names or _is_handed_in(step, place)
        }
        step.detached = (
            *(d if d.node else first.get(id(d.tensor), d) for d in step.detached),
            *filter(_has_lost_history, step.inputs.values()),
        )
    used = {datum for step in graph.steps for datum in step.inputs.values()}.union(graph.results)
    graph.sources = [datum for datum in graph.sources if datum in used]


def _has_lost_history(datum: Datum) -> bool:
    return datum.node is None and datum.tensor is not None and datum.tensor.requires_grad


def _is_handed_in(step: Step, place: int) -> bool:
    """A guess at whether an unnamed array in a composite is the user's."""
    if step.is_loss:
        return step.inputs[place] is target_of(step)
    return not any(datum.step is not None for datum in step.inputs.values())


def settle_roles(graph: Graph, real: Collection[Datum]) -> None:
    """Tell inputs from parameters and constants, where nothing but their use says which is which.

    A leaf is a parameter, unless the graph has `real` ones beside it. An unnamed tensor that needs
    no gradient is an input if the computation starts from it or a loss compares with it, unless it
    is a scalar, or zeros that join in later, as a first state does.
    """
    opening = {datum for step in graph.steps[:1] for datum in step.inputs.values()}
    starting = {
        datum
        for step in graph.steps
        if step.undoes is None
        if step.is_loss or all(each.step is None for each in step.inputs.values())
        for datum in step.inputs.values()
    }
    for datum in graph.sources:
        if datum.is_tracked:
            if real and datum not in real:
                datum.role = Role.INPUT
        elif datum.role is Role.INPUT and not (datum.names or datum.was_detached):
            value = datum.value
            is_zero = value is not None and value.fill == 0 and value.dtype.kind in FLOATS
            is_state = is_zero and datum not in opening
            datum.role = (
                Role.INPUT if datum in starting and datum.shape and not is_state else Role.CONSTANT
            )
