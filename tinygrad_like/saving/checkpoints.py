"""`save` and `load`, for either format. Loading never runs code."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ..core.devices import NAMES_OF_CPU
from . import safetensors
from .structure import Encoder, Parameters

File = str | os.PathLike[str] | IO[bytes]
PYTORCH_SUFFIXES = ".pt", ".pth", ".bin", ".ckpt"


def save(obj: Any, f: File) -> None:
    """Save nested dicts, lists, tuples and sets of tensors, NumPy arrays and plain values.

    A name that ends in .pt, .pth, .bin or .ckpt gets PyTorch's archive, and any other safetensors.
    `f` is a path or a binary file. A path is written atomically: if saving fails, or is killed,
    the earlier file stays whole.
    """
    save_with(obj, f, None)


def save_with(obj: Any, f: File, parameters: Parameters) -> None:
    """Tensors of the class `parameters` are saved as PyTorch's `Parameter`s."""
    encoder = Encoder(parameters)
    structure = json.dumps(encoder.encode(obj, ()), separators=(",", ":"))
    write: Callable[[Any], object]
    if _name_of(f).lower().endswith(PYTORCH_SUFFIXES):
        from . import archive

        plain = json.loads(structure)  # in which no number or string is of a subclass
        write = functools.partial(archive.write, structure=plain, arrays=encoder.arrays)
    else:
        header = safetensors.header_for(structure, encoder.arrays)
        write = functools.partial(safetensors.write, header=header, arrays=encoder.arrays)
    if isinstance(f, str | os.PathLike):
        _write_atomically(Path(os.path.realpath(f)), write)
    else:
        write(_Stream(f))
        f.flush()


def load(
    f: File, map_location: Any = None, *, weights_only: bool | None = None, mmap: bool | None = None
) -> Any:
    """What `save` or `torch.save` wrote, or any safetensors file as a dict.

    `map_location` may name the CPU, or be "meta" for tensors without their values. `weights_only`
    changes nothing, as no file can run code. Nor does `mmap`, a hint about speed.
    """
    return load_with(f, map_location, lambda module, name: None, None)


def load_with(
    f: File, map_location: Any, find: Callable[[str, str], Any], parameters: Parameters
) -> Any:
    """`find(module, name)` stands in for further names in a file of PyTorch's, or gives None."""
    from . import pytorch

    is_meta = _is_meta(map_location)
    with _from_its_start(f) as file:
        start = file.read(32)
        file.seek(0)
        try:
            if pytorch.is_pytorch(start):
                return pytorch.read(file, find, is_meta)
            return safetensors.read(file, parameters, is_meta)
        except ValueError as error:
            raise ValueError(f"load: {_name_of(f)}: {error}") from None


def _is_meta(map_location: Any) -> bool:
    if str(map_location) == "meta":
        return True
    for place in map_location.values() if isinstance(map_location, dict) else [map_location]:
        if not (place is None or callable(place) or str(place).partition(":")[0] in NAMES_OF_CPU):
            raise RuntimeError(f"load: got map_location={place}; tinygrad_like has only the CPU")
    return False


@contextlib.contextmanager
def _from_its_start(f: File) -> Iterator[IO[bytes]]:
    """A file to jump about in. A pipe, or the rest of a file, has to be read into memory first."""
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        is_plain = isinstance(file, io.BytesIO | io.BufferedReader | io.BufferedRandom | io.FileIO)
        if is_plain and file.seekable() and file.tell() == 0:
            yield file
            file.seek(0, os.SEEK_END)
        else:
            yield io.BytesIO(file.read())


def _name_of(f: File) -> str:
    return os.fspath(f) if isinstance(f, str | os.PathLike) else str(getattr(f, "name", "the file"))


class _Stream:
    """Writes to a file of which nothing is known: it may be a pipe, or take only a part."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.flush, self.done = file, file.flush, 0

    def write(self, data: bytes | memoryview) -> int:
        rest = bytes(data)  # the file may keep it
        while rest:
            count: int | None = self.file.write(rest)
            if count is None and not isinstance(self.file, io.RawIOBase):
                count = len(rest)  # a writer that does not count takes everything
            if not count:
                raise OSError(f"save: the file took only {self.done} of its bytes")
            self.done, rest = self.done + count, rest[count:]
        return len(data)


def _write_atomically(path: Path, write: Callable[[Any], object]) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with open(path, "wb") as file:
            write(_Stream(file))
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
