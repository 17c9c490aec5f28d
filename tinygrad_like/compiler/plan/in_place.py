"""Writes to a small part of a large input, which can go straight into its memory.

    new = put(cache, key, position)        cache[position] = key
    y = query @ new                   ->   y = query @ cache
    cache = new

Whatever reads the old values has to come first, and so does every check: a call that fails must
leave its inputs as they were. A write through a slice goes into the same memory, so that putting
the slice back is no work.
"""

from __future__ import annotations

from collections import defaultdict

from ...core.primitive import Kind
from ...core.tape import Op, ordered
from ..graph import Graph

LARGE = 4096  # elements; a smaller input is copied, which leaves the kernels freer to fuse
PUTS = "put", "put_slice"


class InPlace:
    """`ops` are the graph's, in the order in which to lower them."""

    def __init__(self, graph: Graph, is_allowed: bool) -> None:
        self.graph, self.ops = graph, graph.ops
        self.targets: set[Op] = set()
        self.steps: dict[Op, Op] = {}  # each with the operation whose memory it takes over
        self.early: set[Op] = set()  # they read old values, so they must not stay formulas
        chains = {x: self._chain(x) for x in graph.writes if is_allowed and x.size >= LARGE}
        if not any(chains.values()):
            return
        checks = [*graph.checks, *[op for op in graph.ops if op.name == "check_index"]]
        self.ops = list(dict.fromkeys([*ordered(checks), *graph.ops]))
        self.positions = {op: position for position, op in enumerate(self.ops)}
        self.readers: defaultdict[Op, list[Op]] = defaultdict(list)
        for op in self.ops:
            for source in op.sources:
                self.readers[source].append(op)
        for target, chain in chains.items():
            if chain and self._add(chain):
                self.targets.add(target)

    def _chain(self, target: Op) -> dict[Op, Op]:
        """The steps from the input to its new value, each with the one before it."""
        op, chain, slices = self.graph.writes[target], {}, set[Op]()
        strides = list(target.params["strides"])
        is_in_order = target.is_dense and sorted(strides, reverse=True) == strides
        while op is not target:
            if (part := slice_put_back(op)) is not None:
                chain[op] = op.args[1]
                slices.add(part)
            elif op.name in PUTS or op in slices or (op.name == "reshape" and is_in_order):
                chain[op] = op.args[0]
            elif (terms := self.terms_of(op)) is not None:
                chain[op] = op.args[op.args[0] is terms]
            else:
                return {}
            op = chain[op]
        return chain

    def terms_of(self, op: Op) -> Op | None:
        """For `x + put_add(...)`, the second."""
        if op.name != "add" or not all(type(x) is Op and x.shape == op.shape for x in op.args):
            return None
        found = [x for x in op.args if x.name == "put_add" and self.graph.uses[x] == 1]
        return found[0] if len(found) == 1 else None

    def _add(self, chain: dict[Op, Op]) -> bool:
        early, roots = set[Op](), set(self.graph.roots)
        olds: list[Op] = []  # the values that the next write overwrites
        for step, before in reversed(chain.items()):
            olds.append(before)
            if step.kind is Kind.VIEW or slice_put_back(step):
                continue
            for old in olds:
                for reader in [x for x in self.readers[old] if not _goes_on(chain, x, old)]:
                    is_needed = reader.size <= old.size and self._outlives(reader, step, roots)
                    if reader.kind is Kind.VIEW and not is_needed:
                        olds.append(reader)
                    elif self._comes_before(reader, step):
                        early.add(reader)
                    else:
                        return False
            if roots.intersection(olds) or step.args.count(before) > 1:
                return False
            olds = []
        self.steps |= chain
        self.early |= early
        return True

    def _comes_before(self, reader: Op, step: Op) -> bool:
        return self.positions[reader] < self.positions[step] and reader.name != "put_add"

    def _outlives(self, view: Op, step: Op, roots: set[Op]) -> bool:
        """Whether this is a view that is still needed after a write, and so has to be copied."""
        if view.kind is not Kind.VIEW:
            return False
        return view in roots or not all(self._comes_before(x, step) for x in self.readers[view])


def slice_put_back(op: Op) -> Op | None:
    """For `put_slice(x, put(slice(x, key), ...), key)`, the slice."""
    if op.name != "put_slice" or type(part := op.args[1]) is not Op or part.name not in PUTS:
        return None
    while part.name in PUTS:
        part = part.args[0]
    is_same = part.name == "slice" and part.args[0] is op.args[0] and part.params == op.params
    return part if is_same else None


def _goes_on(chain: dict[Op, Op], reader: Op, old: Op) -> bool:
    """Whether a reader of old values is a step that takes over their memory."""
    return reader in chain and (chain[reader] is old or slice_put_back(reader) is not None)
