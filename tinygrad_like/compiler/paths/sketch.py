"""The tape of a hot path, which computes as little as it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...core.dtypes import Array
from ...core.primitive import Primitive
from ...core.tape import Op
from ..history.described import Recorder
from ..passages import Passage
from ..stretching.lines import Crooked
from . import foresight
from .parts import Blanks


class Sketch(Recorder):
    """Nobody reads the values that it computes, unless they become constants."""

    def __init__(self, is_for_many_sizes: bool) -> None:
        super().__init__()
        self.blanks, self.is_for_many_sizes = Blanks(), is_for_many_sizes
        if is_for_many_sizes:  # or sizes would decide how many constants there are
            self.table = math.inf

    def on_wrapping(self) -> None:
        if self.is_for_many_sizes:
            raise Crooked("a shift wraps round, so some sizes do not show what the others do")

    def foresee(self, op: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Array | None:
        if not self.knows_any(args):
            return None
        blank = self.blanks.for_copy(op, args)
        return foresight.foreseen(op, args, params) if blank is None else blank

    def record(self, op: Primitive, args: Sequence[Any], params: dict[str, Any], out: Array) -> Op:
        foresight.note(op, args, params, out)
        return super().record(op, args, params, out)

    def results_of(self, passage: Passage, args: list[Array]) -> list[Array | None] | None:
        """Zeros, if they can stand in."""
        if not passage.is_dense:
            return super().results_of(passage, args)
        return [None if x is None else foresight.zeros(x) for x in passage.layouts]
