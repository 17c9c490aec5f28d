"""LLVM IR for code that does bookkeeping, and no arithmetic on tensors."""

from __future__ import annotations

from ..codegen.builder import Code, Int


class Words(Code):
    """Code over arrays of 64-bit words. An address is held as an integer."""

    def op(self, instruction: str, a: Int, b: Int) -> str:
        return self.value(f"{instruction} i64 {a}, {b}")

    def word(self, base: Int, index: Int) -> str:
        return self.value(f"inttoptr i64 {self.linear(base, [(index, 8)])} to ptr")

    def fixed(self, base: Int, index: Int = 0) -> str:
        """A word that no thread changes meanwhile."""
        return self.value(f"load i64, ptr {self.word(base, index)}")

    def local(self, first: Int) -> str:
        pointer = self.stack("i64")
        self.put(pointer, first)
        return pointer

    def put(self, pointer: str, value: Int) -> None:
        self.do(f"store i64 {value}, ptr {pointer}")

    def read(self, pointer: str) -> str:
        return self.value(f"load i64, ptr {pointer}")

    def invoke(self, address: Int, *args: str, returns: str = "void") -> str:
        call = f"call {returns} {self.word(address, 0)}({', '.join(args)})"
        if returns != "void":
            return self.value(call)
        self.do(call)
        return ""
