"""Checkpoints: safetensors files whose metadata says how the tensors were nested.

docs/checkpoints.md describes the format. Nothing here unpickles, so loading never runs code.
"""

from __future__ import annotations

import errno
import io
import json
import os
import shutil
import zlib
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor, wrap

VERSION = 2
VERSION_KEY, STRUCTURE_KEY = "tinygrad_like.version", "tinygrad_like.structure"
CHECKSUM_KEY = "tinygrad_like.checksum"
HEADER_LIMIT = 100_000_000  # bytes; safetensors opens no file with a longer header
DEEPEST = 200  # containers in one another; Python's stack must hold them on loading, too
File = str | os.PathLike[str] | IO[bytes]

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
HOW_TO_CONVERT = (
    "which could run code when loaded. If you trust it, convert it where PyTorch is installed: "
    "safetensors.torch.save_file(torch.load(path), 'model.safetensors') for a flat state dict"
)


def save(obj: Any, f: File) -> None:
    """Save nested dicts, lists and tuples of tensors, NumPy arrays, numbers, strings and None.

    `f` is a path or a binary file. A path is written atomically: if saving fails, or is killed,
    the earlier file stays whole. A flat dict of tensors makes an ordinary safetensors file.
    """
    encoder = _Encoder()
    structure = json.dumps(encoder.encode(obj, ()), separators=(",", ":"))
    metadata = {"format": "pt", VERSION_KEY: str(VERSION), STRUCTURE_KEY: structure}
    entries = {name: _entry(array) for name, array in encoder.arrays.items()}
    metadata[CHECKSUM_KEY] = _checksum(structure, entries)
    data = _packed(encoder.arrays, metadata)
    if isinstance(f, str | os.PathLike):
        _write_atomically(Path(os.path.realpath(f)), data)
    else:
        _write_whole(f, data)


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """What `save` wrote, or any safetensors file as a dict. 16-bit floats become float32.

    `map_location` may name the CPU. `weights_only` changes nothing, as no file can run code.
    """
    import safetensors

    places = map_location.values() if isinstance(map_location, dict) else [map_location]
    for place in places:
        if not (place is None or callable(place) or str(place).partition(":")[0] == "cpu"):
            raise RuntimeError(f"load: got map_location={place}; tinygrad_like has only the CPU")
    if isinstance(f, str | os.PathLike):
        name, data = os.fspath(f), Path(f).read_bytes()
    else:
        name, data = getattr(f, "name", "the file"), f.read()
    try:
        entries = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError as error:
        raise ValueError(f"load: {name} {_diagnosis(data)} ({error})") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    del data
    try:
        return _rebuild(header, entries)
    except ValueError as error:
        raise ValueError(f"load: {name}: {error}") from None


class _Encoder:
    """Splits an object into named arrays, and a structure for JSON that refers to them."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.first_seen: dict[tuple[int, int], tuple[str, Tensor]] = {}
        self.open: set[int] = set()

    def encode(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, np.bool_ | np.integer | np.floating):
            return float(item) if isinstance(item, np.floating) else item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, Tensor):
            return self._tensor(item, path)
        if isinstance(item, np.ndarray) and _is_storable(item):
            return {"array": self._store(item, path)}
        where = "obj" + "".join(f"[{step!r}]" for step in path)
        if not isinstance(item, Mapping | list | tuple):
            kind = f"{item.dtype} array" if type(item) is np.ndarray else type(item).__name__
            hint = "save its state_dict()" if hasattr(item, "state_dict") else "convert it"
            raise TypeError(
                f"save: {where} is of type {kind}; {hint}. A checkpoint holds dicts, lists, "
                "tuples, tensors, real numbers, strings and None"
            )
        if id(item) in self.open:
            raise ValueError(f"save: {where} contains itself")
        if len(self.open) == DEEPEST:
            raise ValueError(f"save: containers are nested over {DEEPEST} deep; flatten them")
        self.open.add(id(item))
        encoded = self._container(item, path)
        self.open.remove(id(item))
        return encoded

    def _container(self, item: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(item, Mapping):
            pairs = [[self.encode(k, path), self.encode(v, (*path, k))] for k, v in item.items()]
            return {"ordered_dict" if isinstance(item, OrderedDict) else "dict": pairs}
        parts = [self.encode(each, (*path, n)) for n, each in enumerate(item)]
        return {"tuple": parts} if isinstance(item, tuple) else parts

    def _tensor(self, tensor: Tensor, path: tuple[Any, ...]) -> Any:
        memory = id(tensor._cell), id(tensor._view)
        if memory not in self.first_seen:
            self.first_seen[memory] = self._store(tensor._escape("save()"), path), tensor
        elif len(path) == 1:  # other readers know nothing of ties, and need every key of a dict
            self._store(tensor._read(), path)
        return {"tensor": self.first_seen[memory][0], "requires_grad": tensor.requires_grad}

    def _store(self, array: Array, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="backslashreplace").decode()
        while name in self.arrays or name == "__metadata__":
            name += f"#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, order="C")  # safetensors would scramble any other
        return name


def _is_storable(array: Array) -> bool:
    known = any(array.dtype.newbyteorder("<") == stored for stored, _ in DTYPES.values())
    return known and not isinstance(array, np.ma.MaskedArray)  # the mask would be lost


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
    """The bytes of the file. Some releases of safetensors write headers that none can read."""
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


def _write_whole(file: IO[bytes], data: bytes) -> None:
    """An unbuffered file may take only a part, and tells of a full disk at the next write."""
    done = 0
    while done < len(data):
        count: int | None = file.write(memoryview(data)[done:] if done else data)
        if count is None and not isinstance(file, io.RawIOBase):
            break  # a writer that does not count takes everything
        if not count:
            raise OSError(f"save: the file took only {done} of {len(data)} bytes")
        done += count
    file.flush()


def _write_atomically(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(data)
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: the folder {path.parent} does not exist")
    if path.exists() and not os.access(path, os.W_OK):  # a rename asks only the folder
        raise PermissionError(errno.EACCES, "save: the file is write-protected", str(path))
    temporary = path.with_name(f".checkpoint-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _diagnosis(data: bytes) -> str:
    """Why safetensors may have refused these bytes."""
    if not data:
        return "is empty"
    if data[8:9] == b"{" and not any(data[4:8]):
        return "is cut short or damaged"
    if data.startswith(b"PK\x03\x04"):
        return f"is a zip archive such as PyTorch's .pt, with a pickle inside, {HOW_TO_CONVERT}"
    if len(data) > 8 and data[0] == 0x80 or data[0] in b"(]})c" and data.endswith(b"."):
        return f"is a pickle, {HOW_TO_CONVERT}"
    return "is cut short, or is no safetensors file"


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
    """The reverse of `_Encoder.encode`. `made` has the tensors so far, so that ties stay tied."""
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
    data = entry["data"]
    if entry["dtype"] == "BF16":  # the upper half of a float32
        data = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).astype("<u4")
    return np.frombuffer(data, DTYPES[entry["dtype"]][0]).reshape(entry["shape"])


def _tensor(name: str, entry: dict[str, Any]) -> Tensor:
    return wrap(_array(name, entry).astype(DTYPES[entry["dtype"]][1]))
