"""Machine code that takes *steps* on Python's objects, five times as quickly as Python does.

`run(steps, *arguments)` gives what the steps give, or NotImplemented once a test has failed.
`steps` is a tuple of a table and its constants. The table starts with its number of registers, and
then has a row of 32-bit integers for each step:

    kind, where, a, b, c, raw, then

The operands a, b and c are registers, or constants if they are negative. Register 0 holds the
row's `raw` number, and the next ones the arguments. Each of the others is written to once at most,
and owns its object up to the end, so a step may run any Python code.

It knows nothing of tensors, and is the same for all tables: `steps.py` writes those.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import sys
from collections.abc import Callable
from typing import Any

from ..codegen.builder import Int
from .builtin import Builtin, address_of
from .words import Words


class Kind(enum.IntEnum):
    """`where` is the offset of a field, or the position of a function f in `FUNCTIONS`."""

    LOAD = 0  # register `then` = that field of a, which has to be set
    STORE = 1  # that field of a = b
    HOLDS = 2  # test that that field of a is b
    DIFFERS = 3  # test that a is not b
    AMONG = 4  # skip as many rows as `then` says, if the type of a is in the tuple b
    MATCHES = 5  # test that that field of a points to the `raw` words that the bytes b has
    COUNTS = 6  # test that that field of a, an int of C, is `raw`
    MAKE = 7  # register `then` = f(a, b, c), a new reference
    ASK = 8  # test that f(a, b, c), an int of C, is `then`
    SKIP = 9  # as many rows as `then` says, if a is b
    AT_END = 10  # call a, however the run ends
    GIVE = 11  # a
    COPY = 12  # register `then` = a
    SAME = 13  # test that a is b


# All of Python's stable C interface. Any 64-bit system lets a function ignore further arguments.
FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyMem_Calloc", "PyMem_Free"),
    *("PyErr_NoMemory", "PyErr_Fetch", "PyErr_Restore"),
    *("PyObject_GetAttr", "PyObject_SetAttr", "PyObject_GetItem", "PyObject_Size"),
    *("PyObject_IsTrue", "PyObject_RichCompareBool", "PyObject_RichCompare"),
    *("PyObject_CallNoArgs", "PyObject_CallObject", "PyObject_Call"),
    *("PyNumber_Add", "PyNumber_Multiply", "PyNumber_Remainder", "PyNumber_Negative"),
    *("PySequence_GetItem", "PySequence_List", "PySequence_Contains"),
    *("PyTuple_New", "PyList_Append", "PySet_New", "PySet_Add"),
    *("PyDict_Contains", "PyDict_SetItem", "PyDict_Values"),
    *("PyType_GenericAlloc", "PyWeakref_NewRef"),
)
ROW = 7
FEW = 256  # registers
# Then the stable interface lets code count references itself, in an object's first word.
COUNTS_ARE_PLAIN = object.__basicsize__ == 16 and sys.byteorder == "little"
FIRST_OWN = 8  # of the registers, which leaves room for seven arguments
# Offsets in bytes. An object's head ends with its type, and a tuple or bytes with its contents.
TYPE, SIZE = object.__basicsize__ - 8, object.__basicsize__
ITEMS, BYTES = tuple.__basicsize__, bytes.__basicsize__ - 1
_KNOWN = "ptrtoint (ptr @known to i64)"  # the addresses of the functions, and of NotImplemented


class _Stepper(Words):
    """The function. Each kind of step has a method of its name."""

    def __init__(self) -> None:
        super().__init__()
        self.constants = self.op("add", self.fixed("%args"), ITEMS)
        table = self.op("add", self.fixed(self.constants), BYTES)
        self.size, self.cursor = self.number(table, 0), self.local(self.op("add", table, 4))
        self.result, self.last = self.local(self.fixed(_KNOWN, len(FUNCTIONS))), self.local(0)
        self.registers = self.allocate()
        with self.loop(0, "%count") as i:
            self.put(self.word(self.registers, i), self.fixed("%args", i))
        self.go_on()
        for each in Kind:
            self.take_step(each)
        self.do("br label %end\nend:")
        self.finish()

    def allocate(self) -> str:
        """Zeros for the registers: on the stack, unless they are many."""
        room = self.stack(f"[{FEW} x i64]")
        start = self.local(self.value(f"ptrtoint ptr {room} to i64"))
        with self.when(self.compare(self.size, "sle", FEW)), self.loop(0, self.size, 8) as i:
            self.do(f"store <8 x i64> zeroinitializer, ptr {self.word(self.read(start), i)}")
        with self.when(self.compare(self.size, "sgt", FEW)):
            self.put(start, self.python("PyMem_Calloc", self.size, 8))
            with self.when(self.compare(self.read(start), "eq", 0)):
                self.jump(f"ret i64 {self.python('PyErr_NoMemory')}")
        return self.read(start)

    def take_step(self, kind: Kind) -> None:
        self.do(f"br label %{kind.name}\n{kind.name}:")
        row = self.read(self.cursor)
        self.where, a, b, c, self.raw, self.then = (self.number(row, i) for i in range(1, ROW))
        self.put(self.cursor, self.op("add", row, 4 * ROW))
        if kind in (Kind.MAKE, Kind.ASK):
            self.put(self.word(self.registers, 0), self.raw)
        self.a, self.b, self.c = map(self.operand, (a, b, c))  # LLVM drops those that go unused
        getattr(self, kind.name.lower())()
        self.go_on()

    def go_on(self) -> None:
        """Each kind of step has its own jump to the next, which the processor predicts better."""
        cases = " ".join(f"i64 {each.value}, label %{each.name}" for each in Kind)
        self.jump(f"switch i64 {self.number(self.read(self.cursor), 0)}, label %end [{cases}]")

    def finish(self) -> None:
        with self.when(self.compare(result := self.read(self.result), "ne", 0)):  # or it raises
            self.keep(result)
        with self.when(self.compare(last := self.read(self.last), "ne", 0)):
            error = [self.local(0) for _ in range(3)]  # which has to be put aside for a call
            places = [self.value(f"ptrtoint ptr {each} to i64") for each in error]
            self.python("PyErr_Fetch", *places, returns="void")
            self.drop(self.python("PyObject_CallNoArgs", last))
            self.python("PyErr_Restore", *map(self.read, error), returns="void")
        with self.loop(FIRST_OWN, self.size) as i:
            self.drop(self.fixed(self.registers, i))
        with self.when(self.compare(self.size, "sgt", FEW)):
            self.python("PyMem_Free", self.registers, returns="void")
        self.do(f"ret i64 {result}")

    # The kinds of steps

    def load(self) -> None:
        self.require(self.compare(found := self.read(self.field()), "ne", 0))
        self.keep(found)
        self.put(self.word(self.registers, self.then), found)

    def store(self) -> None:
        self.keep(self.b)
        before = self.read(self.field())
        self.put(self.field(), self.b)
        self.drop(before)

    def holds(self) -> None:
        self.require(self.compare(self.read(self.field()), "eq", self.b))

    def same(self) -> None:
        self.require(self.compare(self.a, "eq", self.b))

    def differs(self) -> None:
        self.require(self.compare(self.a, "ne", self.b))

    def among(self) -> None:
        kind, kinds = self.fixed(self.a, TYPE // 8), self.op("add", self.b, ITEMS)
        with (
            self.loop(0, self.fixed(self.b, SIZE // 8)) as i,
            self.when(self.compare(self.fixed(kinds, i), "eq", kind)),
        ):
            self.leap()
            self.go_on()

    def matches(self) -> None:
        found, wanted = self.read(self.field()), self.op("add", self.b, BYTES)
        with self.loop(0, self.raw) as i:
            self.require(self.compare(self.fixed(found, i), "eq", self.fixed(wanted, i)))

    def counts(self) -> None:
        self.require(
            self.compare(self.number(self.op("add", self.a, self.where), 0), "eq", self.raw)
        )

    def make(self) -> None:
        made = self.python(self.where, self.a, self.b, self.c)
        self.raise_if(self.compare(made, "eq", 0))
        self.put(self.word(self.registers, self.then), made)

    def ask(self) -> None:
        answer = self.python(self.where, self.a, self.b, self.c, returns="i32")
        self.raise_if(self.compare(answer := self.value(f"sext i32 {answer} to i64"), "slt", 0))
        self.require(self.compare(answer, "eq", self.then))

    def skip(self) -> None:
        with self.when(self.compare(self.a, "eq", self.b)):
            self.leap()

    def at_end(self) -> None:
        self.put(self.last, self.a)

    def give(self) -> None:
        self.put(self.result, self.a)
        self.jump("br label %end")

    def copy(self) -> None:
        self.keep(self.a)
        self.put(self.word(self.registers, self.then), self.a)

    # Their parts

    def keep(self, item: str) -> None:
        if not COUNTS_ARE_PLAIN:
            self.python("Py_IncRef", item, returns="void")
            return
        with self.when(self.compare(self.number(item, 0), "sge", 0)):  # or it is immortal
            self.put(self.word(item, 0), self.op("add", self.fixed(item), 1))

    def drop(self, item: str) -> None:
        """An object, or 0. Python sees to the last reference."""
        with self.when(self.compare(item, "ne", 0)):
            count = self.number(item, 0) if COUNTS_ARE_PLAIN else 1
            with self.when(self.compare(count, "sgt", 1)):
                self.put(self.word(item, 0), self.op("sub", self.fixed(item), 1))
            with self.when(self.compare(count, "eq", 1)):
                self.python("Py_DecRef", item, returns="void")

    def leap(self) -> None:
        self.put(self.cursor, self.linear(self.read(self.cursor), [(self.then, 4 * ROW)]))

    def number(self, start: Int, position: int) -> str:
        pointer = self.word(self.op("add", start, 4 * position), 0)
        return self.value(f"sext i32 {self.value(f'load i32, ptr {pointer}')} to i64")

    def operand(self, number: str) -> str:
        constant = self.linear(self.constants, [(number, -8)])
        register = self.linear(self.registers, [(number, 8)])
        return self.fixed(self.select(self.compare(number, "slt", 0), constant, register))

    def field(self) -> str:
        return self.word(self.op("add", self.a, self.where), 0)

    def python(self, function: str, *args: Int, returns: str = "i64") -> str:
        """Call one of the functions, by its name or by a value that has its position."""
        position = FUNCTIONS.index(function) if function in FUNCTIONS else function
        typed = [f"i64 {arg}" for arg in args]
        return self.invoke(self.fixed(_KNOWN, position), *typed, returns=returns)

    def jump(self, instruction: str) -> None:
        self.do(instruction)
        self.label(self.fresh("never"))

    def require(self, condition: str) -> None:
        self.do(f"br i1 {condition}, label %{(passed := self.fresh('passed'))}, label %end")
        self.label(passed)

    def raise_if(self, condition: str) -> None:
        with self.when(condition):
            self.put(self.result, 0)
            self.jump("br label %end")


def stepper_text() -> str:
    """The module. It has no address in it, so it can be cached."""
    known = f"@known = global [{len(FUNCTIONS) + 1} x i64] zeroinitializer"
    return f"{known}\n{_Stepper().text('i64 @run(i64 %module, i64 %args, i64 %count)')}"


@functools.cache
def stepper() -> Callable[..., Any]:
    builtin = Builtin(stepper_text())
    addresses = [address_of(getattr(ctypes.pythonapi, name)) for name in FUNCTIONS]
    builtin.words("known", len(FUNCTIONS) + 1)[:] = [*addresses, id(NotImplemented)]
    return builtin.function("run")
