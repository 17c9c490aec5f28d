"""Calls that are alike are watched once. The others get a copy of what that put on the tape.

Most of a deep model's operations come from three kinds of call: a primitive's twin, the rules of
such a primitive, and the update of one weight.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import HALVES, Array, Shape
from ..core.modes import quiet, state
from ..core.primitive import PRIMITIVES, Primitive, Value
from ..core.tape import Op, Tape, ordered
from ..ops.memory import has_no_gaps

Layout = tuple[Shape, np.dtype[Any], Shape]
Results = Sequence[Value | None]
MOST_BYTES = 1 << 22  # that a copy holds at once; a call that is watched frees as it goes


class Passage(NamedTuple):
    """What one call has put on the tape."""

    args: list[Op]
    ops: list[Op]
    checks: list[Op]
    results: list[Op | None]
    layouts: list[Layout | None]  # of the results
    is_dense: bool  # whether those are all floats, and have no gaps or repeats
    bytes: int  # of all that the operations give


class Repeating(Tape):
    def __init__(self) -> None:
        super().__init__()
        self.passages: dict[Any, Passage | None] = {}

    def users_lines(self) -> int:
        """How many have run, as far as is known. A call that runs any is watched each time."""
        return 0

    def repeat(self, key: object, call: Callable[[], Results], args: Sequence[Any]) -> Results:
        key, operands = self._key(key, [x.array if type(x) is Value else x for x in args])
        passage = self.passages.get(key)
        if passage is None or (arrays := self.results_of(passage, [*operands.values()])) is None:
            return self._watch(key, call, [*operands])
        for array, op in zip(arrays, self._copy(passage, [*operands]), strict=True):
            if array is not None and op is not None:
                self.bind(array, op)
        return [None if array is None else Value(array) for array in arrays]

    def results_of(self, passage: Passage, args: list[Array]) -> list[Array | None] | None:
        """What its operations give for other operands. None if watching them is the better way.

        This is `evaluate` on plain arrays, as each call of Python code is slow while it is traced.
        """
        if passage.bytes > MOST_BYTES:
            return None
        values: dict[Any, Any] = dict(zip(passage.args, args, strict=True))
        run = quiet().run
        for op in passage.ops:
            if op.name == "constant":
                values[op] = op.params["array"]
            else:
                sources = map(values.get, op.args, op.args)
                values[op] = np.asarray(run(PRIMITIVES[op.name].forward, *sources, **op.params))
        state.ran += len(passage.ops)
        return [*map(values.get, passage.results)]

    def record_twin(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Op | None:
        key, operands = self._key(op, [*args, params])
        if (passage := self.passages.get(key)) is not None:
            return self._copy(passage, [*operands])[0]
        start = len(self.checks), self.users_lines()
        found = super().record_twin(op, args, params)
        if key is not None and found is not None and key not in self.passages:
            self.passages[key] = self._passage(start, [*operands], [found], [None])
        return found

    def _key(self, name: object, args: Sequence[Any]) -> tuple[Any, dict[Op, Array]]:
        """All that decides what a call records, and its operands.

        There is no key if a constant is among them, as what comes from that alone is one too.
        """
        key, operands = [name, self._label, state.call and state.call.name], dict[Op, Array]()
        for x in args:
            if type(x) is not np.ndarray:
                key.append(text := repr(x))
                if "array(" in text:  # which may not show all its values
                    return None, {}
            elif op := self.find(x):
                operands.setdefault(op, x)
                key += [*operands].index(op), layout_of(x)
            else:
                return None, {}
        return tuple(key), operands

    def _watch(self, key: Any, call: Callable[[], Results], args: list[Op]) -> Results:
        start, results = (len(self.checks), self.users_lines()), call()
        if key is not None and key not in self.passages:
            ops = [None if x is None else self.find(x.array) for x in results]
            has_constant = ops.count(None) > results.count(None)
            self.passages[key] = None if has_constant else self._passage(start, args, ops, results)
        return results

    def _passage(
        self, start: tuple[int, int], args: list[Op], results: list[Op | None], values: Results
    ) -> Passage | None:
        """`start` has the counts of checks and of the user's lines before the call."""
        checks = self.checks[start[0] :]
        ops = ordered([*filter(None, results), *checks], args)
        has_halves = any(op.dtype in HALVES for op in (*args, *ops))  # which `forward` cannot take
        if has_halves or any(op.name == "input" for op in ops) or self.users_lines() > start[1]:
            return None
        layouts = [None if x is None else layout_of(x.array) for x in values]
        is_dense = all(x.dtype.kind == "f" and has_no_gaps(x.array) for x in values if x)
        return Passage(args, ops, checks, results, layouts, is_dense, sum(op.nbytes for op in ops))

    def _copy(self, passage: Passage, args: list[Op]) -> list[Op | None]:
        new: dict[Any, Any] = dict(zip(passage.args, args, strict=True))
        for op in passage.ops:
            sources = tuple(map(new.get, op.args, op.args))
            new[op] = Op(op.name, sources, op.params, op.shape, op.dtype, op.label)
        self.checks += map(new.__getitem__, passage.checks)
        self.length += len(passage.ops)
        return [*map(new.get, passage.results)]


def layout_of(array: Array) -> Layout:
    return array.shape, array.dtype, array.strides
