"""How a kernel reaches its buffers.

A kernel is `void kernel(ptr pointers, ptr numbers)`. Addresses, and most sizes and strides, are not
in its text, so kernels that differ only in those are the same machine code.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..machine import Machine
from .builder import BOOL, Code, DType, Int, Vector, power_of_two, scalar_type, vector_type

BYTE = np.dtype(np.uint8)  # how a bool is stored
_ARGUMENTS = {"p": ("ptr", "%pointers"), "n": ("i64", "%numbers")}


class Source(NamedTuple):
    """A function named `@kernel`, and the declarations that it needs."""

    digest: str  # of the text
    text: str
    declarations: frozenset[str]


class Invocation(NamedTuple):
    """How a kernel is called."""

    words: list[int | Source]  # the function, then its numbers; a Source stands for its address
    cycles: list[tuple[Source, float]]  # an estimate of the time spent in each function


def pointer_name(position: int) -> str:
    return f"%p{position}"


def number_name(position: int) -> str:
    return f"%n{position}"


class KernelCode(Code):
    """Its instructions may use any `pointer_name` and `number_name`."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine

    def finished(self, parameters: str = "ptr %pointers, ptr %numbers") -> Source:
        self.do("ret void")
        for letter, position in sorted(set(re.findall(r"%([pn])(\d+)", " ".join(self.lines)))):
            (kind, array), slot = _ARGUMENTS[letter], self.fresh()
            self.entry.append(f"{slot} = getelementptr i64, ptr {array}, i64 {position}")
            self.entry.append(f"%{letter}{position} = load {kind}, ptr {slot}")
        bits = 8 * self.machine.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        text = self.text(f"void @kernel({parameters}) nounwind {widths}")
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        return Source(digest, text, frozenset(self.declarations))

    def moved(self, pointer: str, dtype: DType, *terms: tuple[Int, Int]) -> str:
        """pointer + Σ index·stride, in elements."""
        return self.at(pointer, dtype, self.linear(0, terms))

    def load(self, pointer: str, dtype: DType, lanes: int, stride: int = 1) -> Vector:
        """`lanes` elements, followed by zeros up to a width that is a power of two."""
        if dtype == BOOL:
            return self.load(pointer, BYTE, lanes, stride).compare("ne", 0)
        if stride != 1 and lanes > 1:
            return self.gather([self.at(pointer, dtype, i * stride) for i in range(lanes)], dtype)
        width = power_of_two(lanes)
        if lanes < width and self.machine.masks:
            zeros = self.constant(0, dtype, width)
            args = _masked_arguments(pointer, lanes, width), (zeros.type, zeros.name)
            name = self.call(zeros.type, _masked("load", zeros), *args[0], args[1])
            return Vector(self, name, dtype, width)
        name = self.value(f"load {vector_type(dtype, lanes)}, ptr {pointer}, align 1")
        return Vector(self, name, dtype, lanes).resized(width)

    def prefetch(self, pointer: str, level: int = 1) -> None:
        """Start to bring a line into a cache. Any address is harmless."""
        hints = ("i32", 0), ("i32", 4 - level), ("i32", 1)  # for reading, how near, of data
        self.call("void", "llvm.prefetch.p0", ("ptr", pointer), *hints)

    def gather(self, pointers: Sequence[str], dtype: DType) -> Vector:
        if dtype == BOOL:
            return self.gather(pointers, BYTE).compare("ne", 0)
        vector = self.constant(0, dtype, power_of_two(len(pointers)))
        for lane, pointer in enumerate(pointers):
            scalar = self.value(f"load {scalar_type(dtype)}, ptr {pointer}, align 1")
            vector = vector.with_lane(lane, scalar)
        return vector

    def store(self, pointer: str, value: Vector, lanes: int, stride: int = 1) -> None:
        """Write the first `lanes` of a vector."""
        if value.dtype == BOOL:
            value = value.converted("zext", BYTE)
        if stride != 1 and lanes > 1:
            for lane in range(lanes):
                place = self.at(pointer, value.dtype, lane * stride)
                self.do(
                    f"store {scalar_type(value.dtype)} {value.lane(lane)}, ptr {place}, align 1"
                )
        elif lanes != power_of_two(lanes) and self.machine.masks:
            args = _masked_arguments(pointer, lanes, value.width)
            self.call("void", _masked("store", value), (value.type, value.name), *args)
        else:
            self.do(f"store {value.resized(lanes)}, ptr {pointer}, align 1")


def _masked(verb: str, like: Vector) -> str:
    kind = "f" if like.is_float else "i"
    return f"llvm.masked.{verb}.v{like.width}{kind}{8 * like.dtype.itemsize}.p0"


def _masked_arguments(pointer: str, lanes: int, width: int) -> list[tuple[str, Any]]:
    mask = ", ".join(f"i1 {int(lane < lanes)}" for lane in range(width))
    return [("ptr", pointer), ("i32", 1), (f"<{width} x i1>", f"<{mask}>")]
