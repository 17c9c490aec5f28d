"""Curves for TensorBoard, which need not be installed to write them.

An event file is a series of records, each a protocol buffer with its length and checksums.
"""

from __future__ import annotations

import os
import struct
import time
from pathlib import Path
from typing import Any

import numpy as np


class SummaryWriter:
    """Logs scalars and text to a file in `log_dir`, by default a new folder under `runs/`."""

    def __init__(self, log_dir: str | os.PathLike[str] | None = None, comment: str = "") -> None:
        self.log_dir = os.fspath(log_dir or Path("runs", time.strftime("%b%d_%H-%M-%S") + comment))
        os.makedirs(self.log_dir, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.0f}.{os.urandom(4).hex()}"
        self._path = Path(self.log_dir, name).absolute()
        self._write(time.time(), _nested(3, b"brain.Event:2"))

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a point to the curve named `tag`."""
        self._add(tag, b"\x15" + _float32(float(scalar_value)), global_step, walltime)

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a piece of Markdown, such as the settings of the run."""
        one_string = b"\x08\x07" + _nested(2, _nested(2, b"\x08\x01"))  # the dtype and the shape
        tensor = _nested(8, one_string + _nested(8, text_string.encode()))
        plugin = _nested(9, _nested(1, _nested(1, b"text")))
        self._add(f"{tag}/text_summary", tensor + plugin, global_step, walltime)

    def _add(self, tag: str, value: bytes, global_step: int | None, walltime: float | None) -> None:
        step = b"\x10" + _varint(int(global_step or 0) % 2**64)
        summary = _nested(5, _nested(1, _nested(1, tag.encode()) + value))
        self._write(time.time() if walltime is None else walltime, step + summary)

    def _write(self, walltime: float, fields: bytes) -> None:
        event = b"\x09" + struct.pack("<d", walltime) + fields
        length = struct.pack("<Q", len(event))
        with open(self._path, "ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))

    def flush(self) -> None:
        """Each point is written at once, so nothing is left to do."""

    close = flush

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _float32(number: float) -> bytes:
    with np.errstate(over="ignore"):
        return np.array(number, "<f4").tobytes()


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first; the eighth bit says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _nested(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TensorFlow's records have it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
