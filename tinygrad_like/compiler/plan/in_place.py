"""Writes to a small part of a large input, which can go straight into its memory.

    new = put(cache, key, position)        cache[position] = key
    y = query @ new                   ->   y = query @ cache
    cache = new

Whatever reads the old values has to come first, and so does every check: a call that fails must
leave its inputs as they were.
"""

from __future__ import annotations

from collections import defaultdict

from ...core.primitive import Kind
from ...core.tape import Op, ordered
from ..graph import Graph

LARGE = 4096  # elements; a smaller input is copied, which leaves the kernels freer to fuse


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
        self.ops = list(dict.fromkeys([*ordered(graph.checks), *graph.ops]))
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
        op, chain = self.graph.writes[target], {}
        strides = list(target.params["strides"])
        is_in_order = target.is_dense and sorted(strides, reverse=True) == strides
        while op is not target:
            if op.name in ("put", "put_slice") or (op.name == "reshape" and is_in_order):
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
            if step.name == "reshape":
                continue
            for old in olds:
                for reader in [x for x in self.readers[old] if chain.get(x) is not old]:
                    if reader.kind is Kind.VIEW:
                        olds.append(reader)
                    elif self.positions[reader] < self.positions[step] and reader.name != "put_add":
                        early.add(reader)
                    else:
                        return False
            if roots.intersection(olds) or step.args.count(before) > 1:
                return False
            olds = []
        self.steps |= chain
        self.early |= early
        return True
