"""The text of a kernel, of whichever kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.expressions import Access, Expr, nodes
from ..plan.kernels import Native, Product
from .loops import write_loop
from .memory import KernelCode
from .products import write_product
from .transposing import write_transposing


class Source(NamedTuple):
    """A function named `@kernel`, and the declarations that it needs."""

    text: str
    declarations: frozenset[str]


class Sources:
    """Writes each form of kernel once, however many layers or time steps have it."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.written: dict[Any, tuple[Source, list[int]]] = {}

    def of(self, kernel: Native, shape: Shape) -> tuple[Source, list[Access]]:
        """The kernel over `shape` instead of its own, and what its pointers have to point at."""
        key, accesses = (shape, _form(kernel)), kernel.reads + kernel.writes
        if key not in self.written:
            code = _write(replace(kernel, shape=shape), self.machine)
            source = Source(code.finished(), frozenset(code.declarations))
            self.written[key] = source, [accesses.index(each) for each in code.arguments]
        source, positions = self.written[key]
        return source, [accesses[position] for position in positions]


def _write(kernel: Native, machine: Machine) -> KernelCode:
    code = KernelCode(machine)
    if isinstance(kernel, Product):
        write_product(code, kernel)
    elif (across := kernel.transposed_axis) is not None:
        write_transposing(code, kernel, across)
    else:
        write_loop(code, kernel)
    return code


def _form(kernel: Native) -> Any:
    """All that the text depends on but the shape: not which buffers it uses, nor where in them."""
    exprs = [] if isinstance(kernel, Product) else nodes(kernel.formulas)
    numbered: dict[Expr | None, int] = {expr: i for i, expr in enumerate(exprs)}
    pointers: dict[Any, tuple[int, int]] = {}

    def place(access: Access) -> Any:
        buffer, offset, strides, lookup = access
        pointer, start = pointers.setdefault((buffer, strides), (len(pointers), offset))
        return pointer, buffer.dtype, offset - start, strides, numbered.get(lookup)

    if isinstance(kernel, Product):
        places = map(place, kernel.reads + kernel.writes)
        return kernel.roles, kernel.panel, kernel.panel_stride, *places
    formulas = [
        (x.name, x.dtype, repr(x.number), x.access and place(x.access), *map(numbered.get, x.args))
        for x in exprs
    ]
    return *formulas, *[(place(x.target), numbered[x.value], x.combine) for x in kernel.assigns]
