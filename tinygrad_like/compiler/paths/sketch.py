"""The tape of a hot path, which computes as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...core.dtypes import Array
from ...core.primitive import Primitive, Value
from ...core.tape import Op, ordered
from ..history.described import Recorder
from . import foresight
from .parts import Blanks


class _Passage(NamedTuple):
    """What one call has put on the tape."""

    args: list[Op]
    ops: list[Op]
    results: list[tuple[Op, foresight.Layout]]


class Sketch(Recorder):
    """Nobody reads the values that it computes, unless they become constants."""

    def __init__(self) -> None:
        super().__init__()
        self.blanks = Blanks()
        self.passages: dict[Any, _Passage | None] = {}

    def foresee(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
        if not self.knows_any(args):
            return None
        blank = self.blanks.for_copy(op, args)
        return foresight.foreseen(op, args, params) if blank is None else blank

    def record(self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> Op:
        foresight.note(op, args, params, out)
        return super().record(op, args, params, out)

    def repeat(self, key: object, call: Callable[[], Any], args: Sequence[Value]) -> Any:
        """A call like an earlier one gets a copy of its operations, and zeros for results."""
        ops = [op for x in args if (op := self.find(x.array))]
        if len(set(ops)) < len(args):  # one is a constant, or two are the same
            return call()
        key = key, *[foresight.layout_of(x.array) for x in args]
        if passage := self.passages.get(key):
            return self._copy(passage, ops)
        results = call()
        self.passages[key] = self._passage(ops, [x.array for x in results])
        return results

    def _passage(self, args: list[Op], arrays: list[Array]) -> _Passage | None:
        results = [op for x in arrays if foresight.is_dense(x) and (op := self.find(x))]
        ops = ordered(results, args)
        if len(results) < len(arrays) or any(op.name == "input" for op in ops):
            return None
        layouts = map(foresight.layout_of, arrays)
        return _Passage(args, ops, list(zip(results, layouts, strict=True)))

    def _copy(self, passage: _Passage, args: list[Op]) -> list[Value]:
        new: dict[Any, Any] = dict(zip(passage.args, args, strict=True))
        for op in passage.ops:
            sources = tuple(map(new.get, op.args, op.args))
            new[op] = Op(op.name, sources, op.params, op.shape, op.dtype, op.label)
        values = [Value(foresight.zeros(layout)) for _, layout in passage.results]
        for value, (op, _) in zip(values, passage.results, strict=True):
            self.bind(value.array, new[op])
        return values
