"""Decides, for each call, whether to write it down.

`call` has three answers. It writes the call down and gives lazy tensors; or it makes the call
eagerly; or it gives NotImplemented, and the function goes on, and offers the calls that it makes.
"""

from __future__ import annotations

import atexit
import importlib.util
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...core import dtypes
from ...core.deferral import Ranks, set_unison, vetoes
from ...core.dtypes import Array
from ...core.modes import engines, state
from ...core.node import Node
from ...core.primitive import Primitive
from ...core.primitives.noise import noise
from ...core.tensor import Tensor, apply, take_view, wrap
from ...core.writes import write
from ...nn import Module
from ...nn.parameter import Parameter
from ...nn.utils.clipping import limit_norm
from ...ops import indexing, views
from ...ops.random import multinomial
from ...optim.rule import update_tensors
from ..interrupts import Undisturbed, lock
from ..ledger import ledger
from . import gradients
from .cells import Written
from .changes import can_change, decays_state, free_targets, mark_state, unless_flushed
from .checks import is_midway
from .cuts import reason_to_cut
from .economy import OFFER, PRIMITIVE, Economy
from .episodes import reconsider
from .glimpses import pin, question_for
from .learning import CHECKS, DRAWS, SEEN, Repertoire
from .parts import ON_BASE, call_on_base
from .paths import Paths
from .rehearsal import Rehearsals
from .segment import Segment
from .signatures import Offer, Refusal, Signature, Unkeyable, key_of
from .skips import UNISON, Skip, applies_weights, tends_weights
from .strides import Strides, only_reads
from .trie import MOST_PLACES, Exit, Place, Slot, Trie

_NOT_TO_OPEN = frozenset({apply, take_view, write, indexing.setitem, update_tensors})
_NEVER_ASK = _NOT_TO_OPEN | {pin}  # for a glimpse
_INERT = frozenset({int, float, bool, str, slice, type(None), type(...), dtypes.DType, Primitive})
_BY_SHAPE = frozenset({views.expand_as, views.view_as, views.reshape_as})  # of their last operand
_NUMPYS = np.dtype, np.ndarray
_OPENED = Refusal("has sizes that change")
_AGAIN = object()  # the call has ended a turn of a loop, and is to be judged anew
_NO_KEYWORDS: dict[str, Any] = {}

# A new call is made eagerly, so what it gives no longer attracts the calls that follow. So many of
# those are learnt all the same, or a chain of them would take a turn of the loop for each link.
CURIOSITY = 200
OUTLINE = 24  # nodes
SMALL_TEST = 5 * PRIMITIVE
MANY_OPERATIONS = 100_000  # eager ones, after which quicker ones are worth loading LLVM for
VISITS = 8  # to a place that leads to no program, which lose what a shortcut takes to write
MOST_SHORTCUTS = 4  # for one function at one place
MOST_NEW_PATHS = 4  # that may end with an optimizer's update, since one of them ran natively


class Deferrer:
    """Each thread has its own."""

    lock = lock  # without which none of them begins a segment

    def __init__(self) -> None:
        self.modes = vars(state)  # this thread's own, and three times as quick to read
        self.economy, self.trie = Economy(), Trie()
        self.repertoire, self.paths = Repertoire(self.economy), Paths(self.economy)
        self.rehearsals = Rehearsals(self.repertoire)
        self.sits_out: tuple[Signature, int] | None = None  # from which call, and since when
        self.skip: Skip | None = UNISON if state.in_unison else None
        self.is_writing = False  # a signal handler or a finalizer may start a call meanwhile
        self.new_paths: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by optimizer
        self.strides = Strides()
        self.segment = self._new_segment()
        engines[id(self)] = self
        ledger.starts += 1
        if importlib.util.find_spec("llvmlite") is None:
            vetoes.add("llvmlite is missing (pip install llvmlite)")

    def wake(self) -> None:
        self.economy.end_nap(0)
        if not vetoes:
            state.deferrer, state.alarm, self.paths.was_cut = self, math.inf, True
            self.sits_out = None
            if self.paths.has_program or self.economy.operations > MANY_OPERATIONS:
                _quicken()

    def _new_segment(self) -> Segment:
        trie = self.trie
        if trie.size + self.repertoire.size > MOST_PLACES:
            self.repertoire.keep_only(trie.prune())
        root = trie.roots[dtypes.default.dtype]
        self.segment = trie.segment = Segment(trie, root, self.repertoire.kinds, self.paths.finish)
        self.segment.begins_well = not self.paths.was_cut
        return self.segment

    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] = _NO_KEYWORDS,
        is_backward: bool = False,
    ) -> Any:
        if self.modes["watchers"] or self.is_writing:
            return NotImplemented
        if self.skip is not None:
            return self._skipped(function, args, kwargs)
        segment = self.segment
        if segment.is_closed and (segment := self.carefully(self._go_on)) is NotImplemented:
            return NotImplemented
        for shortcut in segment.place.shortcuts:
            if shortcut.function is function:
                given = shortcut.run(shortcut.steps, self, segment, args, kwargs, None)
                if given is not NotImplemented:  # and a hot loop does no more
                    return given
        if self.skip is not None:  # a route has asked for that
            return self._skipped(function, args, kwargs)
        if function is segment.place.opens:
            return NotImplemented
        if not self.modes["grad_enabled"] and function in ON_BASE:
            given = call_on_base(self.call, function, args, kwargs)
            if given is not NotImplemented or self.skip is not None:
                return given
        if function is multinomial:  # which checks its weights, so there is nothing to look up
            return self.eagerly(function, *args, **kwargs)
        is_wanted = self.paths.curiosity or function is limit_norm
        if not is_wanted and self._is_mere_data((*args, *kwargs.values()) if kwargs else args):
            self.economy.add_glance()
            return self.eagerly(function, *args, **kwargs)
        if only_reads(function, args):
            copied = self.strides.with_copies(args, segment.place.route is not None)
            if copied is not args:
                return self.call(function, copied, kwargs)
        offer = Offer(function, args, kwargs, [], [], is_backward)
        if (answer := self.carefully(self._look_up, offer)) is NotImplemented:
            return NotImplemented
        known, given = answer
        return self._decline(known, offer) if given is NotImplemented else given

    def carefully(self, work: Callable[..., Any], *args: Any) -> Any:
        """Do something to the segment in several steps. If that is cut short, flush it."""
        with lock:
            if self.segment.is_closed and not self.segment.is_finished:  # a debugger, in a flush
                return NotImplemented
            try:
                self.is_writing = True
                return work(*args)
            except BaseException:
                self.segment.flush("an interruption")
                raise
            finally:
                try:
                    if self.segment.is_closed:
                        self.segment.let_go()
                finally:  # even after Ctrl-C, or nothing would be deferred again
                    self.is_writing = False

    def _skipped(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.skip is UNISON and applies_weights(function, args):
            set_unison(False)
            return self.call(function, args, kwargs)
        if self.skip is None or not self.skip.ends_with(function):
            return NotImplemented
        self.skip, self.paths.was_cut = None, False
        return self.eagerly(function, *args, **kwargs)

    def _go_on(self) -> Segment:
        if self.segment.is_closed and self.economy.credit >= 0 and not vetoes:
            return self._new_segment()
        return self.segment

    def _look_up(self, offer: Offer) -> tuple[Any, Any]:
        """What is known of the call, or else its key; and its result, if it is deferred."""
        try:
            start = key_of(offer)
        except Unkeyable:
            return Unkeyable, NotImplemented
        if self.paths.turns.leaves_out(offer, self.segment.place.first):
            return None, NotImplemented
        is_noise = offer.function is apply and offer.args[0] is noise
        # Gradients that a pass has computed already look like any other data.
        used = offer.operands[:1] if offer.function in _BY_SHAPE else offer.operands
        is_models = offer.function is limit_norm or self.attract(used)
        is_models = is_models or decays_state(offer, self.segment)
        if is_noise or (is_models and not (Ranks.are_many and tends_weights(offer))):
            return self._defer(start, offer)
        self.economy.add_work(PRIMITIVE, 1, -OFFER)
        if self.paths.curiosity and offer.operands and self.segment.place.route is None:
            self.paths.curiosity -= 1
            known, key = self._find(start, offer)
            return key if known is None or known is SEEN else None, NotImplemented
        return None, NotImplemented

    def _find(self, start: list[Any], offer: Offer) -> tuple[Any, tuple[Any, ...]]:
        key = (*start, dtypes.default.dtype, *map(self.segment.kind_of, offer.operands))
        if offer.is_backward:  # which depends on the log, and on which tensors it is given
            key += gradients.key_of(offer, self.segment.place)
        return self.repertoire.find(key, offer.numbers)

    def _defer(self, start: list[Any], offer: Offer) -> tuple[Any, Any]:
        """Much on the way may flush the segment, and then it all starts again with the next."""
        while True:
            segment = self.segment
            if segment.is_closed:
                segment.let_go()
                if self.economy.credit < 0 or vetoes or offer.is_backward:
                    return None, NotImplemented
                end, segment = segment.place, self._new_segment()
                is_near_route = end.route or segment.place.has_route_for(offer.function)
                if is_near_route and end.first is not None:  # or it has just been judged so
                    return _AGAIN, NotImplemented
            known, key = self._find(start, offer)
            if segment.is_closed:
                continue
            if type(known) is Refusal:
                return known, NotImplemented
            is_idle = type(known) is Signature and known.does_nothing
            if (route := segment.place.route) is not None and not is_idle:
                if type(known) is not Signature and route.opens_next(segment.place):
                    return _OPENED, NotImplemented
                if segment.place.has_route_for(offer.function):  # but for other sizes
                    route.forks.note(segment.place)
                segment.flush("the end of a loop's turn")
                continue
            if type(known) is not Signature:
                may_ask = not offer.is_backward and offer.function not in _NEVER_ASK
                if may_ask and self.paths.glimpses.tries_at(segment.place):
                    return _OPENED, NotImplemented
                if self.rehearsals.learn(key, offer, segment):
                    self.paths.curiosity = 0
                    continue
                self.paths.curiosity = 0 if offer.is_backward else CURIOSITY
                self.paths.was_cut = True
                return key, NotImplemented
            if is_idle:
                self._note_idle(known, offer.operands)
                return known, offer.operands[0]
            if known.sits_out and segment.place.first is None:
                return known, NotImplemented
            if self.paths.turns.is_choice(known, segment.place.first) or _is_test(known, offer):
                return None, NotImplemented
            if known.checks is not None and not known.checks(offer.operands):
                return None, NotImplemented
            self.paths.turns.note_call(known, offer.operands)
            if not offer.is_backward and (why := reason_to_cut(segment, known, offer)):
                segment.flush(why)
            given = NotImplemented if segment.is_closed else self._write_down(known, offer)
            if given is not NotImplemented or not segment.is_closed:
                return None, given

    def _write_down(self, signature: Signature, offer: Offer) -> Any:
        segment, operands = self.segment, offer.operands
        start = segment.place
        slots: list[Any] = [x._slot or segment.enter(x) for x in operands]
        if signature.changes and not segment.is_closed:
            with Undisturbed(), unless_flushed(segment):
                free_targets(segment, signature, operands, self.repertoire)
                slots = [x._slot or slot for x, slot in zip(operands, slots, strict=True)]
                if not can_change(segment, signature, slots):
                    return NotImplemented
                mark_state(segment, signature, slots)
        if segment.is_closed:
            return NotImplemented
        place = self._visit(start, signature, slots)
        segment.lookups += 1
        return segment.add_call(place, operands, offer.numbers if signature.number_count else ())

    def _note_idle(self, signature: Signature, operands: list[Tensor]) -> None:
        """A call that does nothing is not written down, but may get a shortcut."""
        start, slots = self.segment.place, [x._slot for x in operands]
        if all(type(slot) is Slot for slot in slots):
            self._visit(start, signature, slots)

    def _visit(self, start: Place, signature: Signature, slots: list[Slot]) -> Exit:
        """The place after a call. If that keeps coming, it gets a shortcut from `start`."""
        edges, key = (before := self.segment.place).edges, (signature, *slots)
        place: Exit = edges.get(key) or Exit(self.trie, before, signature, slots)
        edges[key] = place
        place.visits += self.paths.has_program  # as shortcuts need LLVM too
        is_due = place.visits >= (2 if place.is_compiled else VISITS)
        if is_due and place.visits.bit_count() == 1:
            self._add_shortcut(start, place)
        return place

    def _add_shortcut(self, start: Place, end: Exit) -> None:
        with Undisturbed(), unless_flushed(self.segment):
            from .shortcuts import shortcut_for

            made = shortcut_for(start, end)
            _quicken()
            if not self.segment.is_closed:
                routes = [x for x in start.shortcuts if x.end.route is not None]
                others = start.shortcuts[len(routes) :]
                oldest = [x for x in others if x.function is made.function][MOST_SHORTCUTS - 1 :]
                start.shortcuts = (*routes, made, *[x for x in others if x not in oldest])

    def _decline(self, known: Any, offer: Offer) -> Any:
        function = offer.function
        if known is _AGAIN:
            return self.call(function, offer.args, offer.kwargs)
        if known is Unkeyable:
            return self._without_key(function, offer.args, offer.kwargs)
        if type(known) is tuple:
            if self.repertoire.size > MOST_PLACES:
                self.segment.flush("the amount that has been learnt")
            was_cut = self.paths.was_cut  # which holds for what comes after the call, too
            given = self.eagerly(self.repertoire.meet, known, offer, self.segment)
            if given is NotImplemented:
                self._open_from_now_on(function)
            self.paths.was_cut = was_cut and given is not NotImplemented and not offer.is_backward
            return given
        if known == CHECKS and function is not apply and self.paths.glimpses.expect(self.segment):
            self._open_from_now_on(function)  # as its checks no longer cut the step
            return NotImplemented
        if known is DRAWS:
            self._open_from_now_on(function)
        if type(known) is Refusal and known.opens:
            if function is apply and any(x._slot and x._slot.is_lazy for x in offer.operands):
                self.segment.flush(f"{(state.call or offer.args[0]).name}, which {known.reason}")
            return NotImplemented
        if type(known) is Refusal:
            return self._refused(known, offer)
        if type(known) is Signature:  # see `episodes.py`
            state.deferrer, state.alarm = None, state.ran + known.sits_out
            self.sits_out = known, state.ran
            self.paths.episodes.drop_crumbs()
            return NotImplemented
        return self.eagerly(offer.make)

    def _open_from_now_on(self, function: Callable[..., Any]) -> None:
        if self.segment.place.parent is not None:
            self.segment.place.opens = function

    def _refused(self, why: Refusal, offer: Offer) -> Any:
        ledger.count_eager()
        given = self.eagerly(offer.function, *offer.args, **offer.kwargs)
        name = "backward()" if offer.is_backward else offer.function.__name__
        ledger.add_refused(name, (f"it {why.reason}", why.cure))
        return given

    def _without_key(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function is apply and np.ndarray in map(type, args):
            args = tuple([wrap(x.copy()) if type(x) is np.ndarray else x for x in args])
            return self.call(apply, args, kwargs)
        if function in _NOT_TO_OPEN:
            return self.eagerly(function, *args, **kwargs)
        if args and isinstance(args[0], Module) and self.segment.place.opens is None:
            self._open_from_now_on(function)  # a layer's own `forward`, which never has a key
        return NotImplemented

    def attract(self, operands: list[Tensor]) -> bool:
        """Whether any is part of a model's work. Preparing data is left to NumPy."""
        for x in operands:
            if (slot := x._slot) is not None and slot.is_lazy:
                return True
            if x._node is not None or type(x) is Parameter or type(cell := x._cell) is Written:
                return True
            if cell.is_weight and self.paths.takes_aliases:
                return True
        return False

    def _is_mere_data(self, args: Iterable[Any]) -> bool:
        """A quick way to see that a call is not part of a model's work, for the usual arguments.

        A batch of samples is judged by three of them.
        """
        for x in args:
            if type(x) is Tensor:
                if x._slot is not None or x._node is not None or type(cell := x._cell) is Written:
                    return False
                if cell.is_weight and self.paths.takes_aliases:
                    return False
            elif type(x) is tuple or type(x) is list:
                items = x if len(x) < 32 else (x[0], x[len(x) // 2], x[-1])
                if not (_INERT.issuperset(map(type, items)) or self._is_mere_data(items)):
                    return False
            elif (type(x) not in _INERT and not isinstance(x, _NUMPYS)) or x is noise:
                return False
        return True

    def eagerly(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Afterwards, defer again; or leave off for a while, if it has not been paying."""
        modes = self.modes
        modes["deferrer"] = None
        try:
            return function(*args, **kwargs)
        finally:
            if self.economy.credit >= 0 and not vetoes:
                modes["deferrer"] = self if modes["engine"] is self else None
            else:
                self.economy.end_nap(state.alarm - state.ran)  # an update may overspend in one
                state.alarm = state.ran + self.economy.take_nap()
                ledger.pauses += 1
                self.segment.flush("a pause in deferring, which has not been paying")

    # What the core asks for besides `call`

    def track(self, tensor: Tensor) -> bool:
        """`tensor.requires_grad = True`. False if that is left to the caller."""
        return tensor._slot.is_lazy and self.call(Tensor._track, (tensor,)) is None

    def glimpse(self, tensors: Sequence[Tensor]) -> list[Array] | None:
        """The values of lazy tensors, if they can be had without a flush: see `glimpses.py`."""
        question = question_for(segment := self.segment, tensors)
        if question is None or state.watchers or self.is_writing:
            return None
        can_pin = state.deferrer is self  # and not inside a call that is made eagerly
        found = self.carefully(self.paths.glimpses.answer, segment, question, can_pin)
        if found is None or found is NotImplemented or segment.is_closed:
            return None
        values, held, pinned = found
        if segment.rehearses:  # and so will the next, until a route is found
            self.rehearsals.tries = max(self.rehearsals.tries, 1)
        if held and self.call(pin, (held, pinned)) is NotImplemented:
            pin(held, pinned)
        return list(values)

    def will_read_view(self, index: Tensor, table: Tensor) -> bool:
        """Whether the index is a view, whose values a lookup will need at once for its check."""
        if (slot := index._slot) is None:
            return index._view is not None
        may_wait = is_midway(self.segment.place, [table])
        return slot.is_lazy and slot.kind.view is not None and not may_wait

    def note_backward(self, roots: Sequence[tuple[Node, Any]]) -> None:
        """One is about to run while this thread is not deferring."""
        if vetoes or state.eager_depth or self.sits_out:
            return
        if self.economy.lends(state.ran - state.turn_began, _outline(roots)):
            self._cut_nap_short()

    def _cut_nap_short(self) -> None:
        self.economy.end_nap(state.alarm - state.ran)
        state.alarm = 0

    def follow_unison(self) -> None:
        if state.in_unison or self.skip is UNISON:
            self.skip = UNISON if state.in_unison else None

    def begin_update(self, optimizer: object) -> None:
        """An update that follows ever new paths is run apart from them, to get hot itself."""
        place, self.skip = self.segment.place, None
        if self.sits_out:
            reconsider(self.sits_out[0], state.ran - self.sits_out[1])
            state.alarm = 0
        goes_on = place.is_compiled and (place.path is None or place.path.plan is None)
        is_over = place.route is not None and place is place.route.end
        if is_over or (self.new_paths.get(optimizer, 0) > MOST_NEW_PATHS and not goes_on):
            self.segment.flush("optimizer.step()")

    def end_update(self, optimizer: object) -> None:
        place = self.segment.place
        if place.update is not None and not self.segment.is_closed:
            if place.path is None:
                is_sample = self.segment.rehearses  # for a route, which needs logs that are alike
                self.new_paths[optimizer] = self.new_paths.get(optimizer, 0) + (not is_sample)
            elif place.is_compiled and place.first is not place.update and self.new_paths:
                self.new_paths.pop(optimizer, 0)
        self.segment.flush("optimizer.step()")
        if self.paths.episodes.end_with_update() and self.economy.nap:  # whose cause is now gone
            self._cut_nap_short()
        if state.in_unison:
            self.skip = UNISON

    backward, grad = gradients.backward, gradients.grad


def _quicken() -> None:
    if state.quick is None and not state.eager_depth:
        with lock, Undisturbed():
            from ..quick import switch_on

            switch_on()


@atexit.register
def _drop_engine() -> None:
    """Or each of Python's last collections searches the whole trie. Pending work stays readable."""
    state.engine = state.deferrer = None


def _is_test(signature: Signature, offer: Offer) -> bool:
    """Whether it asks a small question of values that are there, as a distribution's checks do.

    The answer is likely to be read at once, which would end the segment if it were deferred.
    """
    if signature.seconds > SMALL_TEST or not signature.gives_bools:
        return False
    is_lazy = (x._slot is not None and x._slot.is_lazy for x in offer.operands)
    return not any(is_lazy) and not any(type(x._cell) is Written for x in offer.operands)


def _outline(roots: Sequence[tuple[Node, Any]]) -> int:
    """A cheap sign of a graph's sizes: the shapes along one way back from its result."""
    shapes: list[tuple[int, ...]] = []
    node = roots[0][0] if roots else None
    while node is not None and node.hub is None and len(shapes) < OUTLINE:
        shapes.append(node.shape)
        node = next(filter(None, node.parents), None)
    return hash(tuple(shapes))
