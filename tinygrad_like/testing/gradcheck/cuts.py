"""Which of the places that cut the graph matter to a wrong derivative.

Many do not: a loss is logged with `item()`, or a softmax subtracts a detached maximum. A cut
matters if the input reaches it, and the output changes when what passes through it is nudged.
"""

from __future__ import annotations

import numpy as np

from ...core.dtypes import Array
from ...core.modes import Watcher
from ...core.primitive import Value
from ...core.source import Line, user_line
from ...core.storage import Cell, cell_of
from ...core.tensor import Tensor
from .differences import EPSILON
from .recording import Cut, Recording
from .subject import Subject
from .trial import Mismatch


def guilty_cuts(recording: Recording, mismatch: Mismatch) -> list[Cut]:
    """The cuts between the input and the output of a mismatch."""
    rng, guilty = np.random.default_rng(0), []
    for cut, nodes in recording.cuts.items():
        ordered = sorted(nodes & recording.live, key=lambda node: node.seq)
        roots = [(node, Value(np.asarray(rng.random(node.shape)))) for node in ordered]
        reached = recording.send_back(roots)[mismatch.inputs].any()
        if reached and _changes_the_output(recording.subject, cut.line, mismatch):
            guilty.append(cut)
    return guilty


def _changes_the_output(subject: Subject, line: Line, mismatch: Mismatch) -> bool:
    before = subject.centre[mismatch.output]
    effect = mismatch.gap * subject.scale[mismatch.inputs[0]]  # of a nudge as large as the value
    rounding = 10 * EPSILON * abs(before)
    share = float(np.clip(100 * rounding / effect, 1e-6, 0.1))
    after = subject.evaluate(subject.point, _Nudge(line, share))[mismatch.output]
    return not abs(after - before) <= rounding + 1e-6 * share * effect


class _Nudge(Watcher):
    """Changes by a small share the values that go on without a history from one line."""

    def __init__(self, line: Line, share: float) -> None:
        self.line, self.share = line, share
        self.rng = np.random.default_rng(0)
        self.escaping: Tensor | None = None
        self.lent: tuple[Cell, Array] | None = None  # a nudged cell, and its true values

    def _nudged(self, array: Array) -> Array:
        sizes = np.where(np.isfinite(array) & (array != 0), abs(array), 1)
        return np.asarray(array + self.share * sizes * self.rng.uniform(0.5, 1, array.shape))

    def _applies(self, tensor: Tensor) -> bool:
        return tensor.dtype.is_floating_point and user_line() == self.line

    def on_new(self, tensor: Tensor) -> None:
        if tensor._node is None and self._applies(tensor):
            tensor._move_to(cell_of(self._nudged(tensor._read())), None)
            tensor._origin = None

    def on_escape(self, tensor: Tensor, how: str) -> None:
        if self._applies(tensor):
            self.escaping = tensor

    def on_read(self, tensor: Tensor) -> None:
        """Only the read that escapes sees nudged values. The graph goes on with the true ones."""
        if self.lent is not None:
            cell, values = self.lent
            cell.array = values
            cell.release_views()
        self.lent = None
        if tensor is self.escaping:
            cell, self.escaping = tensor._cell, None
            self.lent, cell.array = (cell, cell.array), self._nudged(cell.array)
            cell.release_views()
