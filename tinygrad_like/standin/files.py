"""The way in which safetensors reads a file for PyTorch:

    storage = torch.UntypedStorage.from_file(path, shared=False, nbytes=size).untyped()
    torch.asarray(storage[start:stop], dtype=torch.uint8).view(dtype=dtype).reshape(shape)

Here nothing is read until the last call, so each tensor gets plain memory of its own.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.devices import refuse
from ..core.dtypes import DType, uint8
from ..core.tensor import Tensor, wrap
from ..ops import creation, memory


class _File:
    def __init__(self, path: str) -> None:
        self.file, self.lock = open(path, "rb"), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def untyped(self) -> _File:
        return self

    def __getitem__(self, part: slice) -> _Part:
        return _Part(self, part.start, part.stop, uint8)


class _Part(NamedTuple):
    source: _File
    start: int
    stop: int
    dtype: DType

    def view(self, dtype: DType) -> _Part:
        return self._replace(dtype=dtype)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        array, file = np.empty(shape, self.dtype.numpy), self.source.file
        with self.source.lock:
            file.seek(self.start)
            count = file.readinto(array.reshape(-1).view(np.uint8).data)
        if not count == array.nbytes == self.stop - self.start:
            raise OSError(f"{file.name}: a tensor has {count} bytes, needs {array.nbytes}")
        return wrap(array)


class _AnyStorage(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, memory.UntypedStorage)


class UntypedStorage(memory.UntypedStorage, metaclass=_AnyStorage):
    @staticmethod
    def from_file(filename: str, shared: bool = False, nbytes: int = 0) -> _File:
        if shared:
            refuse("UntypedStorage.from_file", "memory that is shared with a file is")
        return _File(filename)


def asarray(obj: Any, **options: Any) -> Any:
    return obj if isinstance(obj, _Part) else creation.asarray(obj, **options)
