"""`save` and `load`, for either format. Loading never runs code."""

from __future__ import annotations

import errno
import functools
import io
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from . import safetensors
from .structure import Encoder

File = str | os.PathLike[str] | IO[bytes]
PYTORCH_SUFFIXES = ".pt", ".pth", ".bin", ".ckpt"


def save(obj: Any, f: File) -> None:
    """Save nested dicts, lists and tuples of tensors, NumPy arrays, numbers, strings and None.

    A name that ends in .pt, .pth, .bin or .ckpt gets PyTorch's archive, and any other safetensors.
    `f` is a path or a binary file. A path is written atomically: if saving fails, or is killed,
    the earlier file stays whole.
    """
    encoder = Encoder()
    structure = json.dumps(encoder.encode(obj, ()), separators=(",", ":"))
    write: Callable[[IO[bytes]], object]
    if _name_of(f).lower().endswith(PYTORCH_SUFFIXES):
        from . import archive

        plain = json.loads(structure)  # in which no number or string is of a subclass
        write = functools.partial(archive.write, structure=plain, arrays=encoder.arrays)
    else:
        write = functools.partial(_write_whole, data=safetensors.packed(structure, encoder.arrays))
    if isinstance(f, str | os.PathLike):
        _write_atomically(Path(os.path.realpath(f)), write)
    else:
        _write_whole(f, _in_memory(write))


def load(f: File, map_location: Any = None, *, weights_only: bool | None = None) -> Any:
    """What `save` or `torch.save` wrote, or any safetensors file as a dict.

    16-bit floats become float32. `map_location` may name the CPU. `weights_only` changes nothing,
    as no file can run code.
    """
    return load_with(f, map_location, lambda module, name: None)


def load_with(f: File, map_location: Any, find: Callable[[str, str], Any]) -> Any:
    """`find(module, name)` stands in for further names in a file of PyTorch's, or gives None."""
    from . import pytorch

    places = map_location.values() if isinstance(map_location, dict) else [map_location]
    for place in places:
        if not (place is None or callable(place) or str(place).partition(":")[0] == "cpu"):
            raise RuntimeError(f"load: got map_location={place}; tinygrad_like has only the CPU")
    with open(f, "rb") if isinstance(f, str | os.PathLike) else io.BytesIO(f.read()) as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        start = file.read(32)
        file.seek(0)
        try:
            return pytorch.read(file, find) if pytorch.is_pytorch(start) else safetensors.read(file)
        except ValueError as error:
            raise ValueError(f"load: {_name_of(f)}: {error}") from None


def _name_of(f: File) -> str:
    return os.fspath(f) if isinstance(f, str | os.PathLike) else str(getattr(f, "name", "the file"))


def _in_memory(write: Callable[[IO[bytes]], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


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


def _write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(_in_memory(write))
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
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
