"""How a kernel reaches its buffers.

A kernel is `void kernel(ptr pointers)`. Its text has strides but no addresses, so kernels that
differ only in where their data lies, such as the steps of a recurrence, are the same machine code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..machine import Machine
from ..plan.expressions import Access
from .builder import BOOL, Code, DType, Int, Vector, power_of_two, scalar_type, vector_type

BYTE = np.dtype(np.uint8)  # how a bool is stored


class KernelCode(Code):
    """`arguments` has an access for each pointer that the kernel is to be given."""

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.arguments: list[Access] = []
        self._pointers: dict[Any, tuple[str, int]] = {}

    def finished(self) -> str:
        self.do("ret void")
        bits = 8 * self.machine.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        return self.text(f"void @kernel(ptr %pointers) nounwind {widths}")

    def address(self, access: Access, indices: Sequence[Int]) -> str:
        """Of the element at these indices; later ones count as 0. The lookup is left out."""
        key = access.buffer, access.strides
        if key not in self._pointers:
            slot, name = self.fresh(), self.fresh("%p")
            self.entry.append(
                f"{slot} = getelementptr ptr, ptr %pointers, i64 {len(self.arguments)}"
            )
            self.entry.append(f"{name} = load ptr, ptr {slot}")
            self._pointers[key] = name, access.offset
            self.arguments.append(access)
        pointer, start = self._pointers[key]
        offset = self.linear(
            access.offset - start, list(zip(indices, access.strides, strict=False))
        )
        return self.at(pointer, access.buffer.dtype, offset)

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

    def prefetch(self, pointer: str) -> None:
        """Start to bring a line into the first-level cache. Any address is harmless."""
        hints = ("i32", 0), ("i32", 3), ("i32", 1)  # for reading, as near as can be, of data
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
