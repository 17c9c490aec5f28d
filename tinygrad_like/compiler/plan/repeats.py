"""Products that are alike are lowered once.

Choosing an order, panels and blocks takes far longer than the rest of lowering, and each layer and
time step would choose the same. So the first is lowered on stand-ins for its operands' buffers, and
each of them gets those kernels, moved to buffers of its own.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .expressions import Access, Buffer, Expr, Lazy, linked
from .kernels import Kernel, Product
from .loops import Loop
from .products import matmul
from .statements import Statements


class Products:
    """Adds matrix products to some statements."""

    def __init__(self, out: Statements) -> None:
        self.out = out
        self.patterns: dict[Any, _Pattern] = {}

    def matmul(self, a: Lazy, b: Lazy, uses_of_b: int, is_cold: bool) -> Lazy:
        """Of stored operands."""
        if not (a.is_stored and b.is_stored):  # a constant may be just a number
            return matmul(self.out, a, b, uses_of_b, is_cold)
        key = _kind_of(a), _kind_of(b), uses_of_b, is_cold, self.out.label
        if (pattern := self.patterns.get(key)) is None:
            pattern = self.patterns[key] = _Pattern(self.out, a, b, uses_of_b, is_cold)
        return pattern.add_to(self.out, a.access, b.access)


def _kind_of(operand: Lazy) -> tuple[Any, ...]:
    buffer, _, strides, _ = operand.access
    return operand.shape, strides, buffer.size, buffer.dtype, buffer.is_state


def _stand_in(operand: Lazy) -> Lazy:
    buffer, _, strides, _ = operand.access
    blank = Buffer(buffer.size, buffer.dtype, is_state=buffer.is_state)
    return Lazy.of(operand.shape, Access(blank, 0, strides))


class _Pattern:
    """The statements of one product, on stand-ins."""

    def __init__(self, like: Statements, a: Lazy, b: Lazy, uses_of_b: int, is_cold: bool) -> None:
        a, b, self.out = _stand_in(a), _stand_in(b), Statements(like.machine)
        self.operands, self.out.label = (a.access.buffer, b.access.buffer), like.label
        self.result = matmul(self.out, a, b, uses_of_b, is_cold)

    def add_to(self, out: Statements, *operands: Access) -> Lazy:
        """A copy of an operand that `out` already has, such as a packed weight, is used again."""
        moves = _Moves({x: y[:2] for x, y in zip(self.operands, operands, strict=True)})
        made: set[Buffer] = set()
        for (source, *layout), copy in self.out.copies.items():
            if (found := out.copies.get(key := (moves.access(source), *layout))) is None:
                out.copies[key] = moves.value(copy)
            else:
                moves[copy.access.buffer] = found.access.buffer, 0
                made.add(copy.access.buffer)
        out.kernels += [moves.kernel(x) for x in self.out.kernels if x.writes[0].buffer not in made]
        return moves.value(self.result)


class _Moves(dict[Buffer, tuple[Buffer, int]]):
    """For each buffer of a pattern, the one in its place, and the element at which it starts."""

    def __missing__(self, old: Buffer) -> tuple[Buffer, int]:
        new = self[old] = Buffer(old.size, old.dtype, constant=old.constant, pieces=old.pieces), 0
        return new

    def access(self, access: Access) -> Access:
        old, offset, strides, is_indexed = access
        buffer, start = self[old]
        return Access(buffer, start + offset, strides, is_indexed)

    def value(self, x: Lazy) -> Lazy:
        return Lazy(x.shape, Expr(*linked(x.expr.formula, [*map(self.access, x.expr.reads)])))

    def kernel(self, x: Kernel) -> Kernel:
        if isinstance(x, Loop):
            return x.mapped(x.shape, self.access)
        assert isinstance(x, Product)
        return replace(x, a=self.access(x.a), b=self.access(x.b), out=self.access(x.out))
