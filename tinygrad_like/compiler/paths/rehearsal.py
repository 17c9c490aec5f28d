"""Learns a call on zeros, so that its real operands can stay lazy.

Learning from the real call cuts the segment. In a loop whose sizes never come again, no log would
then be whole, and a few whole ones are what `stretching` needs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...core.dtypes import Array, Shape
from ...core.modes import Undo, state
from ...core.node import Node
from ...core.primitive import Kind as PrimitiveKind
from ...core.primitive import Primitive
from ...core.primitives.elementwise import copy
from ...core.storage import steps_between
from ...core.tensor import Tensor, take_view, wrap
from ...nn.parameter import Parameter
from ..interrupts import Undisturbed
from .economy import LEARNING, PRIMITIVE
from .interpreter import interpret, switches_kept
from .kinds import LEAF, RESULT, Kind, Kinds, stored
from .learning import DRAWS, NEEDS_VALUES, WHOLE, Key, Learner, Repertoire
from .parts import LARGE, Blanks, untouched, writes_to_part
from .segment import Segment
from .signatures import Offer, Refusal, Signature
from .trie import Slot

FIRST, PERIOD = 4, 256  # of the times that one call is new: which starts some tries, in each period
TRIES = 12  # segments, whichever of their calls is the first to be new


class Stop(Exception):
    pass


class Rehearsal(Learner):
    def refuse(self, reason: str, opens: bool = True) -> None:
        raise Stop

    def on_escape(self, tensor: Tensor, how: str) -> None:
        self.refusal = Refusal(NEEDS_VALUES.format(how))
        raise Stop

    def before_host(self, checkpoint: Callable[[], Undo] | None) -> None:
        self.refusal = DRAWS
        raise Stop  # before a number is drawn


class PartialWrite(Rehearsal):
    """It is refused if it gives the whole a new history, or computes anything of that size."""

    def __init__(self, signature: Signature, operands: list[Tensor], kinds: Kinds) -> None:
        super().__init__(signature, operands, kinds)
        self.blanks = Blanks()
        self.most = max(LARGE, 8 * sum(x.numel() for x in operands[1:]))

    def foresee(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
        blank = self.blanks.for_copy(op, args)
        is_free = blank is not None or op.kind is PrimitiveKind.VIEW
        if not is_free and max(map(np.size, args)) > self.most:
            self._give_up()
        return blank

    def seconds_of(self, op: Primitive, args: Sequence[Any], out: Array) -> float:
        return PRIMITIVE if out.size > self.most else super().seconds_of(op, args, out)

    def on_change(self, tensor: Tensor, what: str) -> None:
        self._give_up()

    def _give_up(self) -> None:
        self.refusal = WHOLE
        raise Stop


class Rehearsals:
    def __init__(self, repertoire: Repertoire) -> None:
        self.repertoire, self.misses, self.tries = repertoire, Counter[int](), 0

    def learn(self, key: Key, offer: Offer, segment: Segment) -> bool:
        """Whether an unknown call is known now. After one that keeps being new, all are tried."""
        if not self._is_time(offer, segment):
            return False
        repertoire = self.repertoire
        key, dtype = repertoire.with_numbers(key, offer)
        if repertoire.has_changing_floats(key, offer):
            return False
        known = rehearse(repertoire, offer, segment, Signature(offer, dtype))
        if known is not None:
            repertoire.known[key], repertoire.size = known, repertoire.size + 1
        return known is not None

    def _is_time(self, offer: Offer, segment: Segment) -> bool:
        if offer.is_backward:
            return segment.rehearses and _is_self_contained(segment)
        if not segment.rehearses:
            weights = [x._shape for x in offer.operands if type(x) is Parameter]
            if weights or segment.place.first is not None:
                era = segment.trie.routes  # what is still new after a route needs another
                name = hash((offer.function, segment.place.structure, era, *weights))
                self.misses = self.misses if len(self.misses) < 4096 else Counter()
                self.misses[name] += 1
                self.tries += TRIES * (self.misses[name] % PERIOD == FIRST)
                segment.rehearses, self.tries = self.tries > 0, max(self.tries - 1, 0)
        return segment.rehearses


def _is_self_contained(segment: Segment) -> bool:
    """Whether a backward pass can be rehearsed, after all the calls that lead up to it."""
    if any(node.op or node.hooks for node in [*segment.nodes]):
        return False
    return all(entry[2] is None for entry in segment.place.log() if type(entry[0]) is Kind)


def rehearse(
    repertoire: Repertoire, offer: Offer, segment: Segment, signature: Signature
) -> Signature | Refusal | None:
    """The signature, completed. None if zeros do not show what the call gives."""
    with Undisturbed(), switches_kept():  # or a signal handler's error would pass for the call's
        try:
            known = _on_zeros(offer, segment, signature, repertoire.kinds)
        except Exception:  # the real call shows whether the zeros were to blame
            known = None
    seconds = signature.seconds + signature.seconds_before
    repertoire.economy.add_rehearsal(seconds + LEARNING * (signature.primitives + 2))
    return known


def _on_zeros(
    offer: Offer, segment: Segment, signature: Signature, kinds: Kinds
) -> Signature | Refusal | None:
    within, made = state.call, dict[int, Tensor]()
    if offer.is_backward:
        made, signature.seconds_before = _with_graphs(offer, segment), segment.place.seconds
    operands = [_stand_in(x, x._slot, segment, made) for x in offer.operands]
    if [*map(kinds.of, operands)] != [*map(segment.kind_of, offer.operands)]:
        return None
    state.grad_enabled = signature.grad_enabled
    signature.is_partial = writes_to_part(offer._replace(operands=operands))
    learner = (PartialWrite if signature.is_partial else Rehearsal)(signature, operands, kinds)
    state.watchers, state.call = (learner,), within
    try:
        return learner.conclude(signature.make(operands, offer.numbers))
    except Stop:
        return learner.refusal


def _with_graphs(offer: Offer, segment: Segment) -> dict[int, Tensor]:
    """Stand-ins for the operands, by their slots, with the histories that the log gives them."""
    externals, numbers = [*map(_like_external, segment.externals)], segment.numbers
    slots = [x._slot for x in offer.operands if x._slot is not None]
    lazy = {slot.number for slot in slots if slot.is_lazy}
    made = interpret(segment.place.log(), externals, lazy, lambda i, _: numbers[i], segment.calls)
    return made | {slot.number: externals[slot.memory] for slot in slots if not slot.is_lazy}


def _stand_in(real: Any, slot: Slot | None, segment: Segment, made: dict[int, Tensor]) -> Tensor:
    """A view is taken again as the real one was. Lazy tensors are known by their slots alone."""
    if slot is None or not (slot.is_lazy or slot.number in made):
        return _like_external(real if slot is None else segment.externals[slot.memory or 0])
    if slot.number not in made:
        call, position = slot.maker
        if call.signature.results[position].source is None and (kind := slot.kind).view is None:
            made[slot.number] = like(kind, zeros(kind.shape, kind.dtype, kind.strides))
        else:
            operands = [_stand_in(None, each, segment, made) for each in call.operands]
            slots = [each.number for each in call.results if type(each) is Slot]
            results = call.signature.run(operands, [1] * call.signature.number_count)
            made.update(zip(slots, results, strict=True))
    return made[slot.number]


def _like_external(real: Tensor) -> Tensor:
    array, origin = stored(real._cell), real._origin
    tensor = wrap(zeros(array.shape, array.dtype, array.strides), shared=real._cell.shared)
    if (node := (real if origin is None else origin.base)._node) is not None:
        tensor._node = tensor._new_leaf() if node.op is None else _result(tensor._read())
    state.grad_enabled = origin is None or origin.recorded
    for step in steps_between(None, real._view):
        tensor = take_view(step.op, tensor, **step.params)
    tensor._origin = origin and tensor._origin
    return tensor


def zeros(shape: Shape, dtype: np.dtype[Any], strides: Shape) -> Array:
    if min(strides, default=0) < 0:
        raise ValueError("strides that go backwards")
    span = sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    return as_strided(untouched((span // dtype.itemsize + 1,), dtype), shape, strides)


def like(kind: Kind, array: Array) -> Tensor:
    """A tensor of this array, with a history if that kind has one."""
    tensor = wrap(array, _result(array) if kind.history == RESULT else None)
    if kind.history == LEAF:
        tensor._node = tensor._new_leaf()
    return tensor


def _result(array: Array) -> Node:
    return Node(copy, [None], [None], {}, array)
