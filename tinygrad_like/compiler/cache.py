"""Bytes on disk, by key. Whatever is wrong with the folder, an entry is only ever missing.

    <folder>/3/3f9a….entry        a checksum, and then each part after its length

An entry is written under another name and then renamed, so processes can share a folder with no
lock. The checksum covers the key too, so an entry under the wrong name counts as damaged. As an
entry holds code that will be run, one that somebody else could have written is never read.
"""

from __future__ import annotations

import functools
import hashlib
import io
import os
import re
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from .codegen.jit import toolchain

VARIABLE = "TINYGRAD_LIKE_CACHE"  # a folder, or "off"
# Each of 16 subfolders has its share of the limit, so a write has only a few files to look at.
LIMIT = 256 << 20  # bytes
SMALLEST = 64 << 10  # bytes that an entry counts as, which bounds their number too
_OURS = re.compile(r"[0-9a-f]{64}\.(entry|[0-9a-f]{16})")  # the folder may hold other files


def _source_digest() -> bytes:
    """Of the code that plans and writes kernels. Empty if it is not there, as in a frozen app."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    try:
        digest.update(Path(__file__).with_suffix(".py").read_bytes())
        for file in sorted([*package.glob("compiler/**/*.py"), *package.glob("core/**/*.py")]):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    except OSError:
        return b""
    return digest.digest()


_SOURCE = _source_digest()  # now, while the files are still those that were imported


@functools.cache
def _setting() -> bytes:
    return _SOURCE + repr((toolchain(), sys.version, np.__version__)).encode()


def key_of(content: bytes) -> str:
    """For what is made from `content` by this code, this LLVM and this Python, for this CPU."""
    return hashlib.sha256(_setting() + content).hexdigest()


def folder() -> Path | None:
    """None if there is to be no cache."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "off" or not _SOURCE:
        return None
    if chosen:
        return Path(os.path.expanduser(chosen))
    # Another package may have brought llvmlite alone, and a user may have no home.
    with suppress(ImportError, RuntimeError):
        import platformdirs

        path = platformdirs.user_cache_path("tinygrad_like", appauthor=False)
        return path if path.is_absolute() else None
    return None


def _path(key: str) -> Path:
    if (root := folder()) is None:
        raise FileNotFoundError("there is no cache")
    return root / key[0] / f"{key}.entry"


def _is_private(status: os.stat_result) -> bool:
    """On Windows that is left to the folder, as a user's own are closed to others."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


def read(key: str) -> list[bytes] | None:
    """The parts that were written under this key, if they are there and whole."""
    with suppress(OSError):
        path = _path(key)
        with path.open("rb") as file:
            is_private = _is_private(os.fstat(file.fileno()))
            checksum, body = file.read(32), file.read(LIMIT // 16)
        if not is_private or checksum != _checksum(key, body):
            path.unlink()  # or `touch` would take it for good
            return None
        touch(key)
        stream, parts = io.BytesIO(body), []
        while length := stream.read(8):
            parts.append(stream.read(int.from_bytes(length, "little")))
        return parts
    return None


def touch(key: str) -> bool:
    """Mark an entry as just used. False if that cannot be done, as when it is missing."""
    with suppress(OSError):
        os.utime(_path(key))
        return True
    return False


def write(key: str, parts: Sequence[bytes]) -> None:
    """Keep these if there is room, which those unused longest make."""
    if sum(map(len, parts)) > LIMIT // 32:
        return
    with suppress(OSError):
        path = _path(key)
        for each in (path.parent.parent, path.parent):
            each.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent.stat()):
            return
        body = b"".join(len(part).to_bytes(8, "little") + part for part in parts)
        _make_room(path.parent, LIMIT // 16 - max(SMALLEST, 32 + len(body)))
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_checksum(key, body) + body)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _make_room(subfolder: Path, allowed: int) -> None:
    found = []
    for name in filter(_OURS.fullmatch, os.listdir(subfolder)):
        with suppress(FileNotFoundError):  # another process may be making room too
            status = os.stat(path := os.path.join(subfolder, name))
            found.append((status.st_mtime_ns, max(SMALLEST, status.st_size), path))
    for _, size, path in sorted(found, reverse=True):
        allowed -= size
        if allowed < 0:
            Path(path).unlink(missing_ok=True)
