"""Writes PyTorch's archive: a zip file with a pickle, and a record for each tensor's values.

The pickle names PyTorch's functions, which Python's own pickler would have to import. So it is put
together here, from the opcodes that `torch.load(weights_only=True)` knows.
"""

from __future__ import annotations

import pickle
import struct
import zipfile
from typing import IO, Any

import numpy as np

from ..core.dtypes import Array
from .storages import KINDS

ALIGNMENT = 64  # of each record, so that PyTorch can map the file into memory
PIECE = 1 << 20  # bytes that are written at a time
FIRST_NUMBER = 1000  # in the pickle's memo; the pickles of single values use those below
_STORAGES = {dtype: name for name, (dtype, _) in KINDS.items()}


def write(file: IO[bytes], structure: Any, arrays: dict[str, Array]) -> None:
    """`structure` refers to the arrays by their names, as in a safetensors checkpoint."""
    pickler = _Pickler(arrays)
    data = pickle.PROTO + b"\x02" + pickler.pickled(structure) + pickle.STOP
    records: dict[str, Any] = {"data.pkl": data, "byteorder": b"little", "version": b"3\n"}
    for name, key in pickler.keys.items():
        little = arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False)
        records[f"data/{key}"] = little.reshape(-1).view(np.uint8).data
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            _add_record(archive, f"archive/{name}", memoryview(data))


def _add_record(archive: zipfile.ZipFile, name: str, data: memoryview) -> None:
    record, is_large = zipfile.ZipInfo(name), len(data) > zipfile.ZIP64_LIMIT / 2
    end = archive.start_dir + 30 + len(name) + 4 + 20 * is_large  # of its header
    record.extra = struct.pack("<2sH", b"FB", -end % ALIGNMENT) + b"Z" * (-end % ALIGNMENT)
    with archive.open(record, "w", force_zip64=is_large) as file:
        for start in range(0, len(data), PIECE):
            file.write(data[start : start + PIECE])


class _Pickler:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.keys: dict[str, str] = {}  # of the storages, by the names of their arrays
        self.memo: dict[tuple[str, bool], bytes] = {}

    def pickled(self, item: Any) -> bytes:
        match item:
            case list():
                return pickle.EMPTY_LIST + _marked([*map(self.pickled, item)], pickle.APPENDS)
            case {"tuple": parts}:
                return _marked([*map(self.pickled, parts)])
            case {"dict": pairs} | {"ordered_dict": pairs}:
                parts = [self.pickled(each) for pair in pairs for each in pair]
                empty = pickle.EMPTY_DICT if "dict" in item else _called("collections.OrderedDict")
                return empty + _marked(parts, pickle.SETITEMS)
            case {"array": name}:
                return _value(self.arrays[name])
            case {"tensor": name, "requires_grad": tracked}:
                return self._tensor(name, tracked)
        return _value(item)

    def _tensor(self, name: str, tracked: bool) -> bytes:
        if (name, tracked) in self.memo:
            return pickle.LONG_BINGET + self.memo[name, tracked]
        array, key = self.arrays[name], self.keys.setdefault(name, str(len(self.keys)))
        kind = _named(f"torch.{_STORAGES[array.dtype.name]}")
        storage = _marked([_value("storage"), kind, *map(_value, (key, "cpu", array.size))])
        strides = np.cumprod([1, *[max(n, 1) for n in array.shape[:0:-1]]])[::-1].tolist()
        layout = map(_value, (0, array.shape, tuple(strides[: array.ndim]), tracked))
        args = storage + pickle.BINPERSID, *layout, _called("collections.OrderedDict")
        number = self.memo[name, tracked] = struct.pack("<I", FIRST_NUMBER + len(self.memo))
        return _called("torch._utils._rebuild_tensor_v2", *args) + pickle.LONG_BINPUT + number


def _value(item: Any) -> bytes:
    return pickle.dumps(item, 2)[2:-1]


def _marked(parts: Any, opcode: bytes = pickle.TUPLE) -> bytes:
    return b"".join([pickle.MARK, *parts, opcode])


def _named(name: str) -> bytes:
    module, _, last = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{last}\n".encode()


def _called(name: str, *args: bytes) -> bytes:
    return _named(name) + _marked(args) + pickle.REDUCE
