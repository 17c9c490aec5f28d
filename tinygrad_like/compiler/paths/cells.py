"""What a cell turns into while its array does not have its values. Reading that sees to them.

    Cell -> Written -> Updated -> Cell      a write is put off; its program is running; a read
            Computed -> Cell                a result of a program that is running; a read

The array has its layout all along, so a segment can take such a cell in without waiting.
"""

from __future__ import annotations

from ...core.dtypes import Array
from ...core.modes import finish_running, running
from ...core.storage import Cell
from ..interrupts import lock
from .kinds import stored


def _values(cell: Cell) -> Array:
    if type(cell) is Written and cell.pending is not None:
        cell.pending.flush("a read of a tensor that it writes to")
    with lock:  # or another thread might start a program that writes to it
        if type(cell) is Computed:
            for run in [*running]:
                run.wait_for(cell)
        else:
            finish_running()
        if type(cell) is not Written:
            cell.__class__ = Cell
        return stored(cell)


class _Awaited(Cell):
    __slots__ = ()
    array = property(_values, vars(Cell)["array"].__set__)


class Written(_Awaited):
    __slots__ = ()
    is_written_later = True


class Updated(_Awaited):
    __slots__ = ()

    def __del__(self) -> None:
        for run in [*running] if running else ():
            run.note_dropped(stored(self).nbytes)


class Computed(_Awaited):
    __slots__ = ()
