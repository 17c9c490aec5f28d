"""The IDX format: two zero bytes, an element type, a rank, the sizes, then big-endian values."""

from __future__ import annotations

import gzip
import math
import os
import zlib
from io import BufferedIOBase

import numpy as np

from ..core.dtypes import Array

ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
CHUNK = 1 << 20


def read_idx(path: str | os.PathLike[str]) -> Array:
    """The NumPy array in an IDX file, which may be gzipped whatever its name says.

    A damaged file gives a ValueError with the cause.
    """
    with open(path, "rb") as file:
        try:
            return _parse(gzip.GzipFile(fileobj=file) if file.peek()[:2] == b"\x1f\x8b" else file)
        except EOFError as error:
            raise ValueError(f"{path}: the gzip data is cut short") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: the gzip data is damaged ({error})") from error
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _parse(file: BufferedIOBase) -> Array:
    start = file.read(4)
    if start[:2].strip(b"\0"):
        start += file.read(200)
        if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            raise ValueError("it is an HTML page, not IDX data; a download may have failed")
        raise ValueError(f"it is not an IDX file: it starts with {start[:8]!r}, not with two zeros")
    if len(start) < 4:
        raise ValueError("the header is cut short" if start else "the file is empty")
    _, _, code, rank = start
    if code not in ELEMENT_TYPES:
        raise ValueError(f"it is not an IDX file: 0x{code:02x} is no element type")
    sizes = file.read(4 * rank)
    if len(sizes) < 4 * rank:
        raise ValueError("the header is cut short")
    shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(ELEMENT_TYPES[code])
    claimed = math.prod(shape) * dtype.itemsize
    data = _read_at_most(file, claimed + 1)
    claim = f"the header claims {claimed} bytes of data, for shape {shape},"
    if len(data) < claimed:
        raise ValueError(f"it is cut short: {claim} and it holds only {len(data)}")
    if len(data) > claimed:
        raise ValueError(f"{claim} and it holds more")
    return np.frombuffer(data, dtype.newbyteorder(">")).astype(dtype).reshape(shape)


def _read_at_most(file: BufferedIOBase, size: int) -> bytearray:
    """In chunks, as `read(size)` would allocate whatever a damaged header claims."""
    data = bytearray()
    while chunk := file.read(min(CHUNK, size - len(data))):
        data += chunk
    return data
