"""How a batch gets from a worker to the loop.

The pool's pipe carries 64 kB at a time, and for each piece its thread needs the GIL back from the
training loop. So only the sizes go that way. The bytes go through a file that has no name, which
nothing can leave behind, and which is used again and again, so it stays in memory.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
import tempfile
from multiprocessing import reduction
from typing import Any

import numpy as np

from ...core.tensor import Tensor, wrap


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, Tensor) and not item.is_leaf:
            raise pickle.PicklingError("a tensor would lose its history")
        if type(item) is Tensor and not (item.requires_grad or vars(item)):
            return wrap, (item._escape("pickling"),)  # without the copy that a file's tensor needs
        return NotImplemented


class Mailbox:
    """Holds one batch. It is given to a worker as that starts."""

    def __init__(self, duplicate: Any = None) -> None:
        self.file: Any = None
        if duplicate is not None:
            self.file = open(duplicate.detach(), "r+b")  # noqa: SIM115
        elif sys.platform == "linux":  # unlike /dev/shm, this has no small limit in a container
            self.file = open(os.memfd_create("batch"), "r+b")  # noqa: SIM115
        elif sys.platform != "win32":  # whose pipes take a message whole
            self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def __reduce__(self) -> tuple[Any, ...]:
        return Mailbox, (self.file and reduction.DupFd(self.file.fileno()),)

    def put(self, batch: Any) -> list[Any]:
        """Returns the receipt that `take` needs."""
        outline, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(outline, protocol=5, buffer_callback=arrays.append).dump(batch)
        pieces = [outline.getbuffer(), *[each.raw() for each in arrays]]
        if self.file is None:
            return list(map(bytearray, pieces))
        with self._from_the_start("wb") as file:
            return [file.write(piece) for piece in pieces]

    def take(self, receipt: list[Any]) -> Any:
        pieces = receipt
        if self.file is not None:
            pieces = [np.empty(size, np.uint8) for size in receipt]
            with self._from_the_start("rb") as file:
                for piece in pieces:
                    file.readinto(piece)
        return pickle.loads(pieces[0], buffers=pieces[1:])

    def _from_the_start(self, mode: str) -> Any:
        """A new buffer each time, as the other process has moved the position that both share."""
        os.lseek(self.file.fileno(), 0, os.SEEK_SET)
        return open(self.file.fileno(), mode, closefd=False)

    def close(self) -> None:
        if self.file is not None:
            self.file.close()
