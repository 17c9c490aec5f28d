"""A ReLU before a max pool needs no array of its own for its gradient.

The pool sends each gradient to one winner, at which the ReLU's result is the pool's. So the ReLU's
mask can be taken from the smaller array, and the larger one need not outlive the forward pass:

    m = max_pool(r)
    where(r ≠ 0, g sent to the winners, 0)     ->     g sent to the winners where m ≠ 0

The patterns here are those that `core/primitives/pooling.py` writes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.tape import Op
from ..graph import Graph
from .rewriting import Rewriter


def with_pooled_masks(graph: Graph) -> Graph:
    return _Masks(graph).run() if any(_pooled(op) for op in graph.ops) else graph


class _Masks(Rewriter):
    def rewrite(self, op: Op) -> Op:
        if (pooled := _pooled(op)) is None or self.uses[op.args[1]] > 1:
            return super().rewrite(op)
        sent = op.args[1]
        chosen, g, _ = (spread := self.new[sent.args[0]]).args
        order, winner = chosen.args
        is_active = self.make(chosen, "ne", pooled.shape, self.new[pooled], 0)
        winner = self.make(winner, "where", winner.shape, is_active, winner, -1)
        chosen = self.make(chosen, "eq", chosen.shape, order, winner)
        spread = self.make(spread, "where", spread.shape, chosen, g, 0)
        return self.make(op, sent.name, op.shape, spread, **sent.params)


def _pooled(op: Op) -> Op | None:
    """The m of the module's formula, if this is its left side."""
    match op:
        case Op("where", (Op("ne", (r, 0)), Op(_, (Op("where", (chosen, _, 0)),)) as sent, 0)):
            m = _maximum_at(chosen)
            if m is not None and chosen.shape == sent.args[0].shape and op.shape == sent.shape:
                return m if _undoes(sent, m.args[0]) and m.args[0].args[0] is r else None
    return None


def _undoes(sent: Op, windows: Op) -> bool:
    if (sent.name, windows.name) == ("unwindows", "windows"):
        return all(sent.params[name] == windows.params[name] for name in ("stride", "dilation"))
    return sent.name == windows.name == "reshape"  # one window that holds all


def _maximum_at(chosen: Op) -> Op | None:
    """The maximum of each window, if this mask is true at one place that has it."""
    match chosen:
        case Op("eq", (order, Op("abs", (Op("min", (Op("where", ranking),), over),)))):
            match ranking:
                case Op("ne", (x, y)), falling, Op("where", (Op("eq", (z, m)), rising, count)):
                    is_maximum = type(m) is Op and (m.name, m.args, m.params) == ("max", (x,), over)
                    is_ranked = rising is order and _number_places(rising, falling, count)
                    return m if x is y is z and is_maximum and is_ranked else None
    return None


def _number_places(rising: Any, falling: Any, count: Any) -> bool:
    match rising, falling, count:
        case Op("constant"), Op("constant"), int() if rising.size == count:
            order = np.arange(count).reshape(rising.shape)
            both = rising.params["array"], -falling.params["array"]
            return all(np.array_equal(places, order) for places in both)
    return False
