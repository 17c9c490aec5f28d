"""Safetensors files whose metadata says how the tensors were nested: see docs/checkpoints.md."""

from __future__ import annotations

import json
import zlib
from collections import OrderedDict
from typing import IO, Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor, wrap

VERSION = 2
VERSION_KEY, STRUCTURE_KEY = "tinygrad_like.version", "tinygrad_like.structure"
CHECKSUM_KEY = "tinygrad_like.checksum"
HEADER_LIMIT = 100_000_000  # bytes; safetensors opens no file with a longer header

# For each type of safetensors: how NumPy reads it, and the type of tensor that holds it exactly.
DTYPES = {
    "BOOL": ("?", "?"),
    "U8": ("u1", "u1"),
    "I8": ("i1", "i4"),
    "U16": ("<u2", "i4"),
    "I16": ("<i2", "i4"),
    "U32": ("<u4", "i8"),
    "I32": ("<i4", "i4"),
    "I64": ("<i8", "i8"),
    "F16": ("<f2", "f4"),
    "BF16": ("<f4", "f4"),
    "F32": ("<f4", "f4"),
    "F64": ("<f8", "f8"),
}


def packed(structure: str, arrays: dict[str, Array]) -> bytes:
    """The bytes of the file."""
    metadata = {"format": "pt", VERSION_KEY: str(VERSION), STRUCTURE_KEY: structure}
    entries = {name: _entry(array) for name, array in arrays.items()}
    metadata[CHECKSUM_KEY] = _checksum(structure, entries)
    return _packed(arrays, metadata)


def read(file: IO[bytes]) -> Any:
    import safetensors

    data = file.read()
    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it {_diagnosis(data)} ({error})") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    del data
    return _rebuild(header, entries)


def _entry(array: Array) -> dict[str, Any]:
    """An array as safetensors will read it back."""
    stored = array.dtype.newbyteorder("<")
    code = next(code for code, (kind, _) in DTYPES.items() if stored == kind and code != "BF16")
    return {"dtype": code, "shape": array.shape, "data": array.astype(stored, copy=False)}


def _checksum(structure: str, entries: dict[str, Any]) -> str:
    """The CRC-32 of the structure, and of each tensor's name, dtype, shape and bytes."""
    total = zlib.crc32(structure.encode())
    for name, entry in sorted(entries.items()):
        label = "\0".join([name, entry["dtype"], *map(str, entry["shape"]), ""])
        total = zlib.crc32(entry["data"], zlib.crc32(label.encode(), total))
    return f"{total:08x}"


def _packed(arrays: dict[str, Array], metadata: dict[str, str]) -> bytes:
    """Some releases of safetensors write headers that none can read."""
    import safetensors.numpy

    too_large = (
        f"save: the structure and names need over {HEADER_LIMIT:,} bytes, the limit of a "
        "safetensors header; keep long series of numbers in tensors, and long texts in arrays"
    )
    try:
        data: bytes = safetensors.numpy.save(arrays, metadata)
    except safetensors.SafetensorError as error:
        if "toolarge" in str(error).lower().replace(" ", ""):
            raise ValueError(too_large) from None
        raise
    if int.from_bytes(data[:8], "little") > HEADER_LIMIT:
        raise ValueError(too_large)
    return data


def _diagnosis(data: bytes) -> str:
    """Why safetensors may have refused these bytes."""
    if not data:
        return "is empty"
    if data[8:9] == b"{" and not any(data[4:8]):
        return "is cut short or damaged"
    if data[257:262] == b"ustar":
        return "is a tar archive. If PyTorch 0.1 wrote it, load and save it with a later PyTorch"
    if len(data) > 8 and data[0] == 0x80 or data[0] in b"(]})c" and data.endswith(b"."):
        return "is a plain pickle, which could run code. If you trust it, open it with pickle.load"
    return "is cut short, or is neither a safetensors file nor one of PyTorch's"


def _rebuild(header: dict[str, Any], entries: dict[str, Any]) -> Any:
    metadata = header.pop("__metadata__", None) or {}
    if metadata.keys().isdisjoint([VERSION_KEY, STRUCTURE_KEY, CHECKSUM_KEY]):
        return {name: _tensor(name, entries.pop(name)) for name in header}
    _verify(metadata, entries)
    try:
        return _decode(json.loads(metadata[STRUCTURE_KEY]), entries, {})
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"its structure is damaged ({error!r})") from None


def _verify(metadata: dict[str, str], entries: dict[str, Any]) -> None:
    version = metadata.get(VERSION_KEY, "")
    if not version.isdecimal() or int(version) < 1:
        raise ValueError("its format version is damaged")
    if int(version) > VERSION:
        raise ValueError(
            f"it has format version {version}, newer than {VERSION}, which this release reads; "
            "upgrade tinygrad_like"
        )
    if version == "1" and CHECKSUM_KEY not in metadata:
        return
    if metadata.get(CHECKSUM_KEY) != _checksum(metadata.get(STRUCTURE_KEY, ""), entries):
        raise ValueError("it is damaged: its contents do not match the checksum saved with them")


def _decode(item: Any, entries: dict[str, Any], made: dict[str, dict[bool, Tensor]]) -> Any:
    """The reverse of `Encoder.encode`. `made` has the tensors so far, so that ties stay tied."""
    match item:
        case list():
            return [_decode(each, entries, made) for each in item]
        case {"tuple": parts}:
            return tuple([_decode(each, entries, made) for each in parts])
        case {"dict": pairs} | {"ordered_dict": pairs}:  # in fewer frames than saving took
            found = {_decode(k, entries, made): _decode(v, entries, made) for k, v in pairs}
            return found if "dict" in item else OrderedDict(found)
        case {"array": name}:
            return _array(name, entries.pop(name))
        case {"tensor": name, "requires_grad": tracked}:
            if name not in made:
                made[name] = {False: _tensor(name, entries.pop(name))}
            if tracked not in made[name]:
                made[name][tracked] = made[name][False].detach().requires_grad_()
            return made[name][tracked]
        case dict():
            raise ValueError(f"unknown kind of item: {list(item)}")
    return item


def _array(name: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in DTYPES:
        raise ValueError(f"{name} has dtype {entry['dtype']}, which tinygrad_like cannot hold")
    return decoded(entry["dtype"], entry["data"]).reshape(entry["shape"])


def decoded(code: str, data: Any) -> Array:
    """The elements in some bytes, which have the least significant first."""
    if code == "BF16":  # the upper half of a float32
        data = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).astype("<u4")
    return np.frombuffer(data, DTYPES[code][0])


def _tensor(name: str, entry: dict[str, Any]) -> Tensor:
    return wrap(_array(name, entry).astype(DTYPES[entry["dtype"]][1]))
