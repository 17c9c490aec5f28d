"""Safetensors files whose metadata says how the tensors were nested: see docs/checkpoints.md.

Such a file is the length of a header in eight bytes, that header in JSON, and the elements of one
array after another. The safetensors package would hold all of them in memory twice.
"""

from __future__ import annotations

import json
import math
import os
import zlib
from typing import IO, Any, NamedTuple

import numpy as np

from ..core import dtypes
from ..core.dtypes import Array, Shape
from ..core.meta import meta_array
from ..core.tensor import Tensor, wrap
from . import elements
from .structure import Decoder, Parameters

VERSION = 2
VERSION_KEY, STRUCTURE_KEY = "tinygrad_like.version", "tinygrad_like.structure"
CHECKSUM_KEY = "tinygrad_like.checksum"
HEADER_LIMIT = 100_000_000  # bytes; safetensors opens no file with a longer header

# Each type of safetensors, by NumPy's name
CODES = {
    "bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32",
    "int8": "I8", "int16": "I16", "int32": "I32", "int64": "I64",
    "float16": "F16", "bfloat16": "BF16", "float32": "F32", "float64": "F64",
}  # fmt: skip
_NAMES = {code: name for name, code in CODES.items()}
_HELD_AS = {"uint16": np.int32, "uint32": np.int64}  # no tensor has these types


def header_for(structure: str, arrays: dict[str, Array]) -> bytes:
    """All that comes before the elements."""
    metadata = {"format": "pt", VERSION_KEY: str(VERSION), STRUCTURE_KEY: structure}
    metadata[CHECKSUM_KEY] = _checksum(structure, arrays)
    header, end = {"__metadata__": metadata}, 0  # type: tuple[dict[str, Any], int]
    for name, array in _in_order(arrays):
        span = end, (end := end + array.nbytes)
        header[name] = {
            "dtype": CODES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > HEADER_LIMIT:
        raise ValueError(
            f"save: the structure and names need over {HEADER_LIMIT:,} bytes, the limit of a "
            "safetensors header; keep long series of numbers in tensors, and long texts in arrays"
        )
    return len(text).to_bytes(8, "little") + text


def write(file: IO[bytes], header: bytes, arrays: dict[str, Array]) -> None:
    file.write(header)
    for _, array in _in_order(arrays):
        for piece in elements.pieces(array):
            file.write(piece)


def _in_order(arrays: dict[str, Array]) -> list[tuple[str, Array]]:
    """The widest first, so that each is aligned for a reader that maps the file into memory."""
    return sorted(arrays.items(), key=lambda pair: -pair[1].itemsize)


def _checksum(structure: str, arrays: dict[str, Array]) -> str:
    """The CRC-32 of the structure, and of each tensor's name, dtype, shape and bytes."""
    total = zlib.crc32(structure.encode())
    for name, array in sorted(arrays.items()):
        label = "\0".join([name, CODES[array.dtype.name], *map(str, array.shape), ""])
        total = zlib.crc32(label.encode(), total)
        for piece in elements.pieces(array):
            total = zlib.crc32(piece, total)
    return f"{total:08x}"


class _Entry(NamedTuple):
    start: int  # in the file
    end: int
    dtype: np.dtype[Any]
    shape: Shape

    def read(self, file: IO[bytes]) -> Array:
        file.seek(self.start)
        elements.fill(array := np.empty(self.shape, self.dtype), file)
        return array


def read(file: IO[bytes], parameters: Parameters, is_meta: bool) -> Any:
    """If `is_meta`, no tensor's values are read, and so none are compared with the checksum."""
    try:
        metadata, entries = _header(file)
    except (AttributeError, EOFError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"it {_diagnosis(file)} ({error})") from None
    arrays = {} if is_meta else {name: entry.read(file) for name, entry in entries.items()}

    def array(name: str) -> Array:
        entry = entries.pop(name)
        return elements.make_valid(entry.read(file) if is_meta else arrays.pop(name))

    def tensor(name: str) -> Tensor:
        _, _, stored, shape = entries[name]
        dtype = np.dtype(_HELD_AS.get(stored.name, stored))
        return wrap(meta_array(shape, dtype) if is_meta else array(name).astype(dtype, copy=False))

    if metadata.keys().isdisjoint([VERSION_KEY, STRUCTURE_KEY, CHECKSUM_KEY]):
        return {name: tensor(name) for name in list(entries)}
    is_checked = _version(metadata) > 1 or CHECKSUM_KEY in metadata
    structure = metadata.get(STRUCTURE_KEY, "")
    if is_checked and not is_meta and metadata.get(CHECKSUM_KEY) != _checksum(structure, arrays):
        raise ValueError("it is damaged: its contents do not match the checksum saved with them")
    try:
        return Decoder(array, tensor, parameters).decode(json.loads(structure))
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"its structure is damaged ({error!r})") from None


def _header(file: IO[bytes]) -> tuple[dict[str, str], dict[str, _Entry]]:
    """The metadata, and entries that fill the rest of the file exactly."""
    size, _ = file.seek(0, os.SEEK_END), file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(HEADER_LIMIT, size - 8):
        raise EOFError("its header is too long")
    try:
        header = json.loads(file.read(length).decode())
    except ValueError:
        raise EOFError("its header is no JSON") from None
    metadata = header.pop("__metadata__", None) or {}
    if not all(type(text) is str for text in metadata.values()):
        raise TypeError("its metadata is no text")
    entries = {name: _entry(name, claim, 8 + length) for name, claim in header.items()}
    spans = sorted(entry[:2] for entry in entries.values())
    if [8 + length, *[end for _, end in spans]] != [*[start for start, _ in spans], size]:
        raise EOFError("its tensors do not fill it exactly")
    return metadata, entries


def _entry(name: str, claim: dict[str, Any], first: int) -> _Entry:
    code, shape, (start, end) = claim["dtype"], tuple(claim["shape"]), claim["data_offsets"]
    if code not in _NAMES:
        raise ValueError(f"{name} has dtype {code}, which tinygrad_like cannot hold")
    known = getattr(dtypes, _NAMES[code], None)
    dtype = np.dtype(_NAMES[code]) if known is None else known.numpy
    if len(shape) > 64 or not all(
        type(n) is int and 0 <= n < 1 << 62 for n in (start, end, *shape)
    ):
        raise TypeError(f"{name} has a size or offset that is no count")
    if math.prod(shape) * dtype.itemsize != end - start:
        raise EOFError(f"{name} does not have the size that it claims")
    return _Entry(first + start, first + end, dtype, shape)


def _diagnosis(file: IO[bytes]) -> str:
    """Why this may not be a safetensors file."""
    file.seek(0)
    if not (data := file.read(512)):
        return "is empty"
    if data[8:9] == b"{" and not any(data[4:8]):
        return "is cut short or damaged"
    if data[257:262] == b"ustar":
        return "is a tar archive. If PyTorch 0.1 wrote it, load and save it with a later PyTorch"
    if data.startswith(b"version https://git-lfs"):
        return "is a pointer of Git LFS, and not the file itself"
    file.seek(-1, os.SEEK_END)
    if len(data) > 8 and data[0] == 0x80 or data[0] in b"(]})c" and file.read(1) == b".":
        return "is a plain pickle, which could run code. If you trust it, open it with pickle.load"
    return "is cut short, or is neither a safetensors file nor one of PyTorch's"


def _version(metadata: dict[str, str]) -> int:
    version = metadata.get(VERSION_KEY, "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError("its format version is damaged")
    if int(version) > VERSION:
        raise ValueError(
            f"it has format version {version}, newer than {VERSION}, which this release reads; "
            "upgrade tinygrad_like"
        )
    return int(version)
