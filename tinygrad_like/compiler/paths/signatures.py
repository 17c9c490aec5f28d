"""A call without its tensors, and what it gives.

    F.relu(x)      ->      key (relu, gradients on, float32 (32, 16) with a history)
                           gives one new tensor: float32 (32, 16) with a history

There are no shape rules: `learning.py` finds out what a call gives by making it.
"""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.devices import device
from ...core.dtypes import DType, HalfType, Shape
from ...core.meta import is_meta
from ...core.modes import state
from ...core.primitive import DETOURS, Primitive
from ...core.size import Size
from ...core.tensor import Tensor, apply
from ...nn.parameter import Buffer, Parameter
from ...ops import arithmetic, inplace
from ...ops._promotion import binary
from ...optim.rule import Formula, update_tensors
from .checks import Checks
from .kinds import Kind

# A subclass of the user's may override the methods that an operation calls.
TENSORS = Tensor, Parameter, Buffer
_PLAIN = frozenset({int, str, type(None), type(...), DType, HalfType, type, Formula})
SEQUENCES = frozenset({tuple, list, Size})
_BOOLS = object(), object()  # True would be taken for 1
_bits = struct.Struct("d").pack  # 1.0 would be taken for 1, and -0.0 for 0.0
EXACT = 2**53  # smaller integers are floats too
# For these a number means what a tensor without dimensions would, so it need not be in the key.
_TAKE_NUMBERS = frozenset(
    [binary, apply, arithmetic.add, arithmetic.sub, arithmetic.mul, arithmetic.div]
    + [inplace.add_, inplace.sub_, inplace.mul_, inplace.div_]
    + [arithmetic.lerp, arithmetic.addcmul, arithmetic.addcdiv]
    + [getattr(Tensor, name) for name in ("lerp_", "addcmul_", "addcdiv_")]
)


class Unkeyable(Exception):
    """An argument may change, or mean more than it shows: an array, a generator, a function."""


def describe(
    args: Any, key: list[Any], operands: list[Tensor], numbers: list[float] | None = None
) -> None:
    """Add the arguments to `key`, but tensors to `operands`, and numbers to `numbers` if given."""
    for arg in args:
        kind = type(arg)
        if kind in TENSORS:
            if DETOURS and is_meta(arg):
                raise Unkeyable
            key.append(Kind)
            operands.append(arg)
        elif numbers is not None and (kind is float or (kind is int and -EXACT < arg < EXACT)):
            key.append((kind,))
            numbers.append(arg)
        elif kind is Formula and not _never_changes(arg.settings):
            raise Unkeyable
        elif kind in _PLAIN or kind is Primitive:
            key.append(arg)
        elif kind is float:
            key.append(_bits(arg))
        elif kind is bool:
            key.append(_BOOLS[arg])
        elif kind in SEQUENCES:
            key.append((kind, len(arg)))
            describe(arg, key, operands)
        elif kind is slice:
            parts = arg.start, arg.stop, arg.step
            if not all(part is None or type(part) is int for part in parts):
                raise Unkeyable
            key.append(parts)
        elif isinstance(arg, np.dtype):
            key.append((np.dtype, arg.str))  # a dtype equals its name, and None
        elif isinstance(arg, (Primitive, device, enum.Enum)):
            key.append((kind, arg))
        else:
            raise Unkeyable


def _never_changes(setting: Any) -> bool:
    if type(setting) is tuple:
        return all(map(_never_changes, setting))
    return setting is None or isinstance(setting, int | float | str | np.generic)


def is_same(arg: Any, constant: Any) -> bool:
    """Whether an argument has the key of this one, which is neither a tensor nor a sequence."""
    kind = type(constant)
    if type(arg) is not kind:
        return False
    if kind in _PLAIN:
        return bool(arg == constant)
    keys: list[Any] = []
    try:
        describe((arg, constant), keys, [])
    except Unkeyable:
        return False
    return bool(keys[0] == keys[1])


class Offer(NamedTuple):
    """One call."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Tensor]  # the tensors among the arguments
    numbers: list[float]  # those that the key leaves out
    is_backward: bool = False

    def make(self) -> Any:
        return self.function(*self.args, **self.kwargs)


def key_of(offer: Offer) -> list[Any]:
    """All of the call but its tensors and open numbers, which are added to the offer's lists."""
    function, within = offer.function, state.call
    key = [function, state.grad_enabled, within and within.name]
    numbers = offer.numbers if function in _TAKE_NUMBERS else None
    describe(offer.args, key, offer.operands, numbers)
    if offer.kwargs:
        key.append((dict, *offer.kwargs))
        describe(offer.kwargs.values(), key, offer.operands, None if function is apply else numbers)
    return key


class Refusal(NamedTuple):
    """Why a call is not written down. If it `opens`, the calls that it makes may be."""

    reason: str
    opens: bool = True
    cure: str = "none"


class Result(NamedTuple):
    kind: Kind | None  # None if it is None, or an operand itself
    source: int | None  # the operand that it is, or whose memory it looks into
    follows: bool = False  # whether its history follows that operand's, as a view's does
    bound: int | None = None  # for positions, as `argmax` gives: they are all in [0, bound)


class Change(NamedTuple):
    """What a call does to one of its operands."""

    position: int
    kind: Kind  # afterwards
    writes: bool
    rewrites_history: bool


class Blank(enum.Enum):
    """In a signature's arguments, in place of what each call brings."""

    TENSOR, FLOAT, INT = Tensor, float, int


def _blanked(arg: Any, numbers: bool = False) -> Any:
    """A copy of the argument with marks in place of what `describe` takes out of it."""
    kind = type(arg)
    if kind in TENSORS:
        return Blank.TENSOR
    if numbers and (kind is float or (kind is int and -EXACT < arg < EXACT)):
        return Blank(kind)
    return kind([_blanked(each) for each in arg]) if kind in (tuple, list) else arg


def _filled(blank: Any, tensors: Callable[[], Tensor], numbers: Callable[[], Any]) -> list[Any]:
    return [
        tensors()
        if arg is Blank.TENSOR
        else numbers()
        if type(arg) is Blank
        else type(arg)(_filled(arg, tensors, numbers))
        if type(arg) in (tuple, list)
        else arg
        for arg in blank
    ]


class Signature:
    """`function(*args, **kwargs)` in one grad mode, on any tensors of certain kinds."""

    results: Sequence[Result] = ()
    pack: Callable[[list[Any]], Any] | None = None  # makes what it returns, if that is a sequence
    changes: Sequence[Change] = ()
    checks: Checks | None = None
    primitives = operations = 0
    seconds = 0.0  # with NumPy, by an estimate
    seconds_before = 0.0  # for a backward pass: those of the log that it was learnt with
    structure = 0  # a hash of what it does to the graph, in which sizes have no part
    sits_out = 0  # how many operations to leave to NumPy, when a segment would begin with it
    piece: int | None = None  # after so many operations it starts a new segment: see `turns.py`
    together = 0  # the same for a turn whose `piece` is 0, once nearly all go one way
    begins_task = False  # one of several whose recorded passes share a last one: see `turns.py`
    is_partial = False  # whether it writes to a small part of a large tensor
    frees = False  # whether it is no call, but makes an external lazy for one: see `changes.py`
    does_nothing = False  # but give back its first operand, as `x.float()` may

    def __init__(self, offer: Offer, number_dtype: np.dtype[Any] | None = None) -> None:
        """With a dtype, the call's numbers are left open. They are computed with in that dtype."""
        self.function, self.grad_enabled = offer.function, state.grad_enabled
        self.is_backward, self.is_update = offer.is_backward, offer.function is update_tensors
        self.within = None if state.call is None else state.call.name
        is_open = number_dtype is not None
        self.number_count, self.number_dtype = len(offer.numbers) * is_open, number_dtype
        self.args = [_blanked(arg, is_open) for arg in offer.args]
        self.names, is_open = list(offer.kwargs), is_open and offer.function is not apply
        self.values = [_blanked(value, is_open) for value in offer.kwargs.values()]

    @functools.cached_property
    def shapes(self) -> list[Shape | None]:
        return [x.kind.shape if x.kind else None for x in self.results]

    @functools.cached_property
    def gives_bools(self) -> bool:
        """And does nothing else."""
        return not self.changes and all(x.kind and x.kind.dtype == bool for x in self.results)

    @functools.cached_property
    def records(self) -> bool:
        """Whether it gives a new tensor with a history."""
        return any(x.kind and x.kind.history for x in self.results)

    def make(self, operands: list[Tensor], numbers: Sequence[Any]) -> Any:
        fill = iter(operands).__next__, iter(numbers).__next__
        args = _filled(self.args, *fill)
        state.grad_enabled = self.grad_enabled
        if not self.names:
            return self.function(*args)
        kwargs = dict(zip(self.names, _filled(self.values, *fill), strict=True))
        return self.function(*args, **kwargs)

    def run(self, operands: list[Tensor], numbers: Sequence[Any]) -> list[Tensor]:
        """Make the call, and return its new tensors."""
        given = self.make(operands, numbers)
        items = [given] if self.pack is None else given
        return [item for item, result in zip(items, self.results, strict=True) if result.kind]
