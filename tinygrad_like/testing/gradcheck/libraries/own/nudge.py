"""Changes a little what passes through one cut of the graph, to see whether that matters."""

from __future__ import annotations

from .....core.dtypes import Array
from .....core.modes import Watcher
from .....core.source import Line, user_line
from .....core.storage import Cell
from .....core.tensor import Tensor
from ...recording import nudged


class Nudge(Watcher):
    """Changes by a small share the values that go on without a history from one line."""

    def __init__(self, line: Line, share: float) -> None:
        self.line, self.share = line, share
        self.escaping: Tensor | None = None
        self.lent: tuple[Cell, Array] | None = None  # a nudged cell, and its true values

    def _applies(self, tensor: Tensor) -> bool:
        return tensor.dtype.is_floating_point and user_line() == self.line

    def on_new(self, tensor: Tensor) -> None:
        if tensor._node is None and self._applies(tensor):
            tensor._move_to(Cell(nudged(tensor._read(), self.share)), None)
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
            self.lent, cell.array = (cell, cell.array), nudged(cell.array, self.share)
            cell.release_views()
