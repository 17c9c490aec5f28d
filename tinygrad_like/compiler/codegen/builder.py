"""Writes one function of LLVM IR. Vectors have any width; LLVM maps them to real registers."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core.dtypes import HALVES

DType = np.dtype[Any]
Int = str | int  # a 64-bit integer: the name of a value, or a constant
BOOL = np.dtype(bool)


def is_float(dtype: DType) -> bool:
    """Whether machine code computes in it. A half is 16 bits to move: see `halves.py`."""
    return dtype.kind == "f" and dtype.itemsize > 2


def scalar_type(dtype: DType) -> str:
    if is_float(dtype):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@functools.cache
def vector_type(dtype: DType, width: int) -> str:
    return f"<{width} x {scalar_type(dtype)}>"


@functools.lru_cache(maxsize=256)
def _mask(*lanes: int) -> str:
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Extent(NamedTuple):
    """The length of an axis that is gone through in chunks."""

    whole: Int  # elements in the chunks that a loop goes through
    rest: int  # in one more, which has code of its own

    @classmethod
    def of(cls, size: int, width: int, name: str) -> Extent:
        """The same for every size with the same rest. `name` is to be `size - rest` at run time."""
        return cls(0, size) if size <= width else cls(name, size % width)


class Code:
    """The body of a function. `declarations` has the outside functions that it calls."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.count = 0

    def text(self, signature: str) -> str:
        return "\n".join([f"define {signature} {{", *self.entry, *self.lines, "}"])

    def fresh(self, prefix: str = "%v") -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def value(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def call(self, returns: str, function: str, *args: tuple[str, Any]) -> str:
        """Call an outside function on (type, value) pairs."""
        self.declarations.add(f"declare {returns} @{function}({', '.join(t for t, _ in args)})")
        call = f"call {returns} @{function}({', '.join(f'{t} {v}' for t, v in args)})"
        if returns != "void":
            return self.value(call)
        self.do(call)
        return ""

    def stack(self, kind: str) -> str:
        """Room on the stack. LLVM moves a variable into a register if it can."""
        name = self.fresh()
        self.entry.append(f"{name} = alloca {kind}, align 64")
        return name

    # Integers and control flow

    def linear(self, start: Int, terms: Iterable[tuple[Int, Int]]) -> Int:
        """start + Σ index·stride."""
        names = [start] if isinstance(start, str) else []
        known = start if isinstance(start, int) else 0
        for index, stride in terms:
            if isinstance(index, int) and isinstance(stride, int):
                known += index * stride
            elif 1 in (index, stride):
                names.append(str(index if stride == 1 else stride))
            elif index and stride:
                names.append(self.value(f"mul nsw i64 {index}, {stride}"))
        total: Int = names[0] if names else known
        for term in [*names[1:], *[known] * bool(names and known)]:
            total = self.value(f"add nsw i64 {total}, {term}")
        return total

    def at(self, pointer: str, dtype: DType, offset: Int) -> str:
        if offset == 0:
            return pointer
        return self.value(f"getelementptr i{8 * dtype.itemsize}, ptr {pointer}, i64 {offset}")

    def select(self, condition: str, a: Int, b: Int) -> str:
        return self.value(f"select i1 {condition}, i64 {a}, i64 {b}")

    def compare(self, a: Int, relation: str, b: Int) -> str:
        return self.value(f"icmp {relation} i64 {a}, {b}")

    def least(self, a: Int, b: Int) -> str:
        return self.select(self.compare(a, "slt", b), a, b)

    def label(self, name: str) -> None:
        self.do(f"{name}:")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.do(f"br i1 {condition}, label %{then}, label %{after}")
        self.label(then)
        yield
        self.do(f"br label %{after}")
        self.label(after)

    @contextmanager
    def while_(self, condition: Callable[[], str]) -> Iterator[None]:
        test = self.fresh("test")
        self.do(f"br label %{test}\n{test}:")
        with self.when(condition()):
            yield
            self.do(f"br label %{test}")
            self.label(self.fresh("never"))

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Int]:
        """`for i in range(start, stop, step)`, which must not be empty.

        The `freeze` hides from LLVM that the index counts. It would spend a quarter of its time on
        other ways to form addresses, which are no quicker than those written here.
        """
        if type(start) is type(stop) is type(step) is int and stop - start <= step:
            yield start
            return
        before, body, latch, after = (self.fresh(x) for x in ("before", "body", "latch", "after"))
        index, following = self.fresh("%i"), self.fresh("%i")
        self.do(f"br label %{before}\n{before}:\nbr label %{body}\n{body}:")
        self.do(f"{index} = phi i64 [{start}, %{before}], [{following}, %{latch}]")
        yield index
        self.do(f"br label %{latch}\n{latch}:")
        self.do(f"{following} = freeze i64 {self.linear(index, [(step, 1)])}")
        self.do(f"br i1 {self.compare(following, 'slt', stop)}, label %{body}, label %{after}")
        self.label(after)

    @contextmanager
    def loops(self, sizes: Sequence[Int]) -> Iterator[list[Int]]:
        with ExitStack() as nest:
            yield [nest.enter_context(self.loop(0, size)) for size in sizes]

    def chunks(self, extent: Extent, width: int) -> Iterator[tuple[Int, int]]:
        """(start, length): once inside a loop over the whole chunks, and once for the rest."""
        whole, rest = extent
        if whole:
            with self.loop(0, whole, width) as start:
                yield start, width
        if rest:
            yield whole, rest

    # Vectors

    def constant(self, number: Any, dtype: DType, width: int) -> Vector:
        if is_float(dtype):
            text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        elif dtype in HALVES:
            text = str(np.array(number).astype(dtype).view(np.int16))
        else:
            text = str(int(number))
        return Vector(self, f"splat ({scalar_type(dtype)} {text})", dtype, width)

    def variable(self, first: Vector) -> Variable:
        variable = Variable(self.stack(first.type), first)
        variable.set(first)
        return variable


@dataclass(eq=False, slots=True)
class Vector:
    """A value in the function. Arithmetic on it adds instructions."""

    code: Code
    name: str
    dtype: DType
    width: int

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.width)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def made(self, instruction: str, dtype: DType | None = None) -> Vector:
        dtype = self.dtype if dtype is None else dtype
        return Vector(self.code, self.code.value(instruction), dtype, self.width)

    def like(self, other: Vector | float) -> Vector:
        """A number as a vector of this type."""
        if isinstance(other, Vector):
            return other
        return self.code.constant(other, self.dtype, self.width)

    def binary(self, instruction: str, other: Vector | float) -> Vector:
        return self.made(f"{instruction} {self}, {self.like(other).name}")

    def intrinsic(self, name: str, *others: Vector | float) -> Vector:
        full = f"llvm.{name}.v{self.width}{'f' if self.is_float else 'i'}{8 * self.dtype.itemsize}"
        args = [(self.type, self.like(each).name) for each in (self, *others)]
        return Vector(self.code, self.code.call(self.type, full, *args), self.dtype, self.width)

    def __add__(self, other: Vector | float) -> Vector:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self.binary("fdiv", other)

    def __neg__(self) -> Vector:
        return self.made(f"fneg {self}") if self.is_float else self.like(0) - self

    def __and__(self, other: Vector | float) -> Vector:
        return self.binary("and", other)

    def __or__(self, other: Vector | float) -> Vector:
        return self.binary("or", other)

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs")

    def compare(self, relation: str, other: Vector | float) -> Vector:
        """`relation` is eq, ne, lt, le, gt or ge. With a NaN only ne holds."""
        if self.is_float:
            instruction = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            instruction = f"icmp {relation}"
        else:
            instruction = f"icmp {'s' if self.dtype.kind == 'i' else 'u'}{relation}"
        return self.made(f"{instruction} {self}, {self.like(other).name}", BOOL)

    def __lt__(self, other: Vector | float) -> Vector:
        return self.compare("lt", other)

    def __gt__(self, other: Vector | float) -> Vector:
        return self.compare("gt", other)

    def unless(self, condition: Vector, other: Vector | float) -> Vector:
        """This, but `other` in the lanes where the condition holds."""
        return self.made(f"select {condition}, {self.like(other)}, {self}")

    def fma(self, factor: Vector | float, term: Vector | float) -> Vector:
        """self·factor + term, in one instruction where there is one."""
        return self.intrinsic("fmuladd", factor, term)

    def converted(self, instruction: str, dtype: DType) -> Vector:
        return self.made(f"{instruction} {self} to {vector_type(dtype, self.width)}", dtype)

    def shuffled(self, lanes: Sequence[int], other: Vector | float = 0) -> Vector:
        """These lanes of this vector followed by `other`."""
        name = self.code.value(f"shufflevector {self}, {self.like(other)}, {_mask(*lanes)}")
        return Vector(self.code, name, self.dtype, len(lanes))

    def resized(self, width: int, valid: int | None = None, filler: float = 0) -> Vector:
        """The first `valid` lanes, and then `filler` up to `width`."""
        valid = min(width, self.width) if valid is None else valid
        if valid == width == self.width:
            return self
        return self.shuffled([i if i < valid else self.width for i in range(width)], filler)

    def splat(self, width: int) -> Vector:
        """The first lane in every lane."""
        if self.dtype == BOOL and width > 1:  # LLVM would build the mask with a dozen shifts
            wide = self.converted("sext", np.dtype(np.int32))
            return wide.made(f"freeze {wide}").splat(width) < 0
        return self if width == self.width == 1 else self.shuffled([0] * width)

    def lane(self, position: int) -> str:
        return self.code.value(f"extractelement {self}, i32 {position}")

    def with_lane(self, position: int, scalar: str) -> Vector:
        return self.made(
            f"insertelement {self}, {scalar_type(self.dtype)} {scalar}, i32 {position}"
        )


@dataclass(frozen=True)
class Variable:
    pointer: str
    first: Vector

    def get(self) -> Vector:
        return self.first.made(f"load {self.first.type}, ptr {self.pointer}")

    def set(self, value: Vector) -> None:
        value.code.do(f"store {value}, ptr {self.pointer}")
