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
from ..ops.memory import strides_in_order
from . import elements
from .storages import KINDS

ALIGNMENT = 64  # of each record, so that PyTorch can map the file into memory
FIRST_NUMBER = 1000  # in the pickle's memo; the pickles of single values use those below
_STORAGES = {dtype.name: name for name, dtype in KINDS.items()}


def write(file: IO[bytes], structure: Any, arrays: dict[str, Array]) -> None:
    """`structure` refers to the arrays by their names, as in a safetensors checkpoint."""
    pickler = _Pickler(arrays)
    data = pickle.PROTO + b"\x02" + pickler.pickled(structure) + pickle.STOP
    texts = {"data.pkl": data, "byteorder": b"little", "version": b"3\n"}
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in texts.items():
            _add_record(archive, f"archive/{name}", np.frombuffer(text, np.uint8))
        for name, key in pickler.keys.items():
            _add_record(archive, f"archive/data/{key}", arrays[name])


def _add_record(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    record, is_large = zipfile.ZipInfo(name), array.nbytes > zipfile.ZIP64_LIMIT / 2
    end = archive.start_dir + 30 + len(name) + 4 + 20 * is_large  # of its header
    record.extra = struct.pack("<2sH", b"FB", -end % ALIGNMENT) + b"Z" * (-end % ALIGNMENT)
    with archive.open(record, "w", force_zip64=is_large) as file:
        for piece in elements.pieces(array):
            file.write(piece)


class _Pickler:
    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self.keys: dict[str, str] = {}  # of the storages, by the names of their arrays
        self.memo: dict[tuple[Any, ...], bytes] = {}

    def pickled(self, item: Any) -> bytes:
        match item:
            case list():
                return pickle.EMPTY_LIST + _marked([*map(self.pickled, item)], pickle.APPENDS)
            case {"tuple": parts, "size": True}:
                return _called("torch.Size", self.pickled({"tuple": parts}))
            case {"tuple": parts}:
                return _marked([*map(self.pickled, parts)])
            case {"dict": pairs} | {"ordered_dict": pairs}:
                parts = [self.pickled(each) for pair in pairs for each in pair]
                empty = pickle.EMPTY_DICT if "dict" in item else _called("collections.OrderedDict")
                return (
                    empty + _marked(parts, pickle.SETITEMS) + self._metadata(item.get("versions"))
                )
            case {"array": name}:
                return _value(self.arrays[name])
            case {"set": parts}:
                return _called("__builtin__.set", self.pickled(parts))
            case {"dtype": name}:
                return _named(f"torch.{name}")
            case {"device": [kind, index]}:
                return _called("torch.device", _value(kind), _value(index))
            case {"tensor": name, "requires_grad": tracked}:
                if (key := tuple(item.values())) in self.memo:
                    return pickle.LONG_BINGET + self.memo[key]
                self.memo[key] = struct.pack("<I", FIRST_NUMBER + len(self.memo))
                made = (self._parameter if "parameter" in item else self._tensor)(name, tracked)
                return made + pickle.LONG_BINPUT + self.memo[key]
        return _value(item)

    def _metadata(self, versions: dict[str, int] | None) -> bytes:
        """Sets that attribute of a state dict."""
        if not versions:
            return b""
        pairs = [[name, {"dict": [["version", each]]}] for name, each in versions.items()]
        return self.pickled({"dict": [["_metadata", {"dict": pairs}]]}) + pickle.BUILD

    def _parameter(self, name: str, tracked: bool) -> bytes:
        args = self._tensor(name, False), _value(tracked), _called("collections.OrderedDict")
        return _called("torch._utils._rebuild_parameter", *args)

    def _tensor(self, name: str, tracked: bool) -> bytes:
        array, key = self.arrays[name], self.keys.setdefault(name, str(len(self.keys)))
        kind = _named(f"torch.{_STORAGES[array.dtype.name]}")
        storage = _marked([_value("storage"), kind, *map(_value, (key, "cpu", array.size))])
        layout = map(_value, (0, array.shape, strides_in_order(array.shape), tracked))
        args = storage + pickle.BINPERSID, *layout, _called("collections.OrderedDict")
        return _called("torch._utils._rebuild_tensor_v2", *args)


def _value(item: Any) -> bytes:
    return pickle.dumps(item, 2)[2:-1]


def _marked(parts: Any, opcode: bytes = pickle.TUPLE) -> bytes:
    return b"".join([pickle.MARK, *parts, opcode])


def _named(name: str) -> bytes:
    module, _, last = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{last}\n".encode()


def _called(name: str, *args: bytes) -> bytes:
    return _named(name) + _marked(args) + pickle.REDUCE
