"""Decides, for each call, whether to write it down.

`call` has three answers. It writes the call down and gives lazy tensors; or it makes the call
eagerly; or it gives NotImplemented, and the function goes on, and offers the calls that it makes.
"""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import dtypes
from ...core.deferral import vetoes
from ...core.modes import state
from ...core.primitives.noise import noise
from ...core.tensor import Tensor, apply, take_view, wrap
from ...core.writes import write
from ...nn.parameter import Parameter
from ...ops import arithmetic, indexing, inplace
from ...ops._promotion import binary
from ...optim.rule import update_tensors
from . import gradients
from .changes import can_change
from .economy import OFFER, PRIMITIVE, Economy
from .interrupts import lock
from .kinds import Kind
from .learning import LITERAL, Repertoire
from .paths import Paths
from .segment import Segment, Written
from .signatures import Offer, Refusal, Signature, Unkeyable, describe

# For these a number means what a tensor without dimensions would, so it need not be in the key.
_TAKE_NUMBERS = frozenset(
    [binary, apply, arithmetic.add, arithmetic.sub, arithmetic.mul, arithmetic.div]
    + [inplace.add_, inplace.sub_, inplace.mul_, inplace.div_]
)
_NOT_TO_OPEN = frozenset({apply, take_view, write, indexing.setitem, update_tensors})
_NO_KEYWORDS: dict[str, Any] = {}

LONGEST_SECONDS = 1.0  # of pending work
MOST_NEW_PATHS = 16  # if so many lead to one update, it is run apart from them, to get hot itself


class Deferrer:
    """Each thread has its own."""

    def __init__(self) -> None:
        self.economy = Economy()
        self.repertoire, self.paths = Repertoire(self.economy), Paths(self.economy)
        self.segment = Segment(self.paths.finish, self.repertoire.kinds)
        self.is_writing = False  # a signal handler or a finalizer may start a call meanwhile
        if importlib.util.find_spec("llvmlite") is None:
            vetoes.add("llvmlite is missing (pip install llvmlite)")

    def wake(self) -> None:
        if not vetoes:
            state.deferrer, state.alarm = self, math.inf

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any] = _NO_KEYWORDS,
        is_backward: bool = False,
    ) -> Any:
        if state.watchers or self.is_writing:
            return NotImplemented
        within = state.call
        key = [function, len(args), state.grad_enabled, within and within.name, dtypes._default]
        operands: list[Tensor] = []
        numbers: list[float] | None = [] if function in _TAKE_NUMBERS else None
        if function is apply and np.ndarray in map(type, args):
            args = [wrap(arg.copy()) if type(arg) is np.ndarray else arg for arg in args]
        try:
            describe(args, key, operands, numbers)
            if kwargs:
                key += kwargs
                describe(kwargs.values(), key, operands, None if function is apply else numbers)
        except Unkeyable:
            is_whole = function in _NOT_TO_OPEN
            return self.eagerly(function, *args, **kwargs) if is_whole else NotImplemented
        if not (self.attract(operands) or (function is apply and args[0] is noise)):
            self.economy.add_work(PRIMITIVE, 1, -OFFER)
            return self.eagerly(function, *args, **kwargs)
        with lock:
            self.is_writing = True
            try:
                known, given = self._write_down(key, operands, numbers, is_backward)
            except BaseException:
                self.segment.flush("an interruption")
                raise
            finally:
                self.is_writing = False
        if given is not NotImplemented:
            return given
        if type(known) is tuple:
            offer = Offer(function, args, kwargs, operands, numbers or (), is_backward)
            return self.eagerly(self.repertoire.meet, known, offer, self.segment)
        if type(known) is Refusal and known.opens:
            if function is apply and any(x._slot and x._slot.is_lazy for x in operands):
                self.segment.flush(f"{(within or args[0]).name}, which {known.reason}")
            return NotImplemented
        return self.eagerly(function, *args, **kwargs)

    def attract(self, operands: list[Tensor]) -> bool:
        """Whether any is part of a model's work. Preparing data is left to NumPy."""
        for x in operands:
            slot = x._slot
            if slot is None:
                if x._node is not None or type(x) is Parameter or type(x._cell) is Written:
                    return True
            elif slot.attracts or type(slot.memory) is Written:
                return True
        return False

    def eagerly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Afterwards, defer again; or leave off for a while, if it has not been paying."""
        state.deferrer = None
        try:
            return function(*args, **kwargs)
        finally:
            if self.economy.credit >= 0 and not vetoes:
                state.deferrer = self if state.engine is self else None
            else:
                state.alarm = state.ran + self.economy.take_nap()
                self.segment.flush("a pause in deferring, which has not been paying")

    def _write_down(
        self, start: list[Any], operands: list[Tensor], numbers: Any, is_backward: bool
    ) -> tuple[Any, Any]:
        """What is known of the call, or its key if nothing is; and its result, if it is deferred.

        Much on the way may flush the segment, and then it all starts again with the next.
        """
        while True:
            segment, known = self.segment, self.repertoire.known
            if segment.is_closed:
                segment = self.segment = Segment(self.paths.finish, self.repertoire.kinds)
                if self.economy.credit < 0 or vetoes:
                    return None, NotImplemented
            kinds = [
                slot.kind if (slot := x._slot) and slot.segment is segment else self._kind_of(x)
                for x in operands
            ]
            if segment.is_closed:
                continue
            if is_backward:
                key = (*start, tuple(segment.log), *map(segment.place_of, operands), *kinds)
            else:
                key = (*start, *kinds)
            signature, open_numbers = known.get(key), numbers
            if signature is LITERAL:
                describe(numbers, literals := [], operands)  # type: ignore[var-annotated]
                signature, open_numbers = known.get(key := (*key, *literals)), None
            if type(signature) is not Signature:
                return signature if type(signature) is Refusal else key, NotImplemented
            if signature.does_nothing:
                return signature, operands[0]
            if not is_backward and (why := _reason_to_cut(segment, signature)):
                segment.flush(why)
                continue
            if signature.changes:
                if not can_change(segment, signature, operands, kinds, self.repertoire):
                    return None, NotImplemented
                if signature.function is update_tensors:
                    segment.update = signature
            given = segment.add_call(signature, operands, kinds, open_numbers)
            if not segment.is_closed or not segment.log:  # a signal handler may have flushed it
                return signature, given
            segment.flush("an interruption")

    def _kind_of(self, tensor: Tensor) -> Kind:
        """Of a tensor that is not in the segment."""
        if tensor._slot is not None:
            tensor._slot.realize(tensor)
        pending = tensor._cell.pending
        if pending is not None and pending is not self.segment:
            pending.flush("another thread")
        return self.repertoire.kinds.of(tensor)

    # What the core asks for besides `call`

    def track(self, tensor: Tensor, wanted: bool) -> bool:
        """`tensor.requires_grad = wanted`. False if that is left to the caller."""
        return tensor._slot.is_lazy and self.call(_track, (tensor, bool(wanted))) is None

    backward, grad = gradients.backward, gradients.grad


def _track(tensor: Tensor, wanted: bool) -> None:
    tensor.requires_grad = wanted


def _reason_to_cut(segment: Segment, signature: Signature) -> str | None:
    """A loop that never reads a value is cut where it comes round, so that its paths repeat."""
    if signature is segment.first:
        is_long = len(segment.log) > 4096 or (segment.seconds > 2e-3 and not state.grad_enabled)
        if is_long or segment.backward_passes:
            return "the loop's next turn"
    elif signature.new_paths > MOST_NEW_PATHS and segment.log:
        return "optimizer.step()"
    if len(segment.log) > segment.limit or segment.seconds > LONGEST_SECONDS:
        return "the amount of pending work"
    return None
