"""Which writes can be deferred: those after which all kinds in the log are still true."""

from __future__ import annotations

from sys import getrefcount

import numpy as np

from ...core.tensor import Tensor, wrap
from .interrupts import Undisturbed
from .kinds import LEAF, Kind, is_dense
from .learning import Repertoire
from .segment import Segment
from .signatures import Offer, Result, Signature

_probe = wrap(np.empty(0))
_ONE_HOLDER = getrefcount(_probe._cell)


def can_change(
    segment: Segment,
    signature: Signature,
    operands: list[Tensor],
    kinds: list[Kind],
    repertoire: Repertoire,
) -> bool:
    """A program can overwrite dense memory that it has as one input, and build new histories."""
    pairs = zip(operands, kinds, strict=True)
    viewed = {x._cell for x, kind in pairs if kind.view is not None and x._slot is None}
    for position, after, writes, rewrites_history in signature.changes:
        x, kind = operands[position], kinds[position]
        if rewrites_history and writes and x._slot is None and _is_alone(x, kind):
            with Undisturbed():
                _make_lazy(segment, x, kind, repertoire)
        slot = x._slot
        memory = x._cell if slot is None else slot.memory
        if memory is None:
            if after.history != kind.history and (slot.root or slot.has_views):
                return False
        elif (
            rewrites_history
            or memory in viewed
            or memory in segment.viewed
            or not (kind.is_dense if kind.view is None else is_dense(memory))
        ):
            return False
    return True


def _is_alone(x: Tensor, kind: Kind) -> bool:
    """Whether nothing but x knows its memory, and nothing waits for its gradient."""
    if kind.view or kind.has_hooks or kind.history == LEAF or (x._node and x._node.owner):
        return False
    return type(x) is Tensor and getrefcount(x._cell) == _ONE_HOLDER


def _make_lazy(segment: Segment, x: Tensor, kind: Kind, repertoire: Repertoire) -> None:
    """As for `out = zeros(...); out[t] = h`. A hidden tensor takes over as the one from outside."""
    key = _on_new_memory, kind
    if key not in repertoire.known:
        repertoire.known[key] = Signature(Offer(_on_new_memory, [x], {}, [x]))
        repertoire.known[key].results = [Result(kind, None)]
    hidden = segment.add_external(_on_new_memory(x), kind)
    segment.add_lazy(kind, x)
    segment.log.append((repertoire.known[key], hidden.number))
    del x._cell, x._view, x._node, x._origin


def _on_new_memory(x: Tensor) -> Tensor:
    return wrap(x._read(), x._history())
