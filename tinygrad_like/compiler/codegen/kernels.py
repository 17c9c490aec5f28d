"""The text of a kernel, of whichever kind."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.expressions import Access
from ..plan.kernels import Native, Product
from .loops import write_loop
from .memory import KernelCode
from .products import write_product
from .transposing import write_transposing


class Source(NamedTuple):
    """A function named `@kernel`, and the declarations that it needs."""

    text: str
    declarations: frozenset[str]


def source_of(kernel: Native, shape: Shape, machine: Machine) -> tuple[Source, list[Access]]:
    """The kernel over `shape` instead of its own, and what its pointers have to point at."""
    code, kernel = KernelCode(machine), replace(kernel, shape=shape)
    if isinstance(kernel, Product):
        write_product(code, kernel)
    elif (across := kernel.transposed_axis) is not None:
        write_transposing(code, kernel, across)
    else:
        write_loop(code, kernel)
    return Source(code.finished(), frozenset(code.declarations)), code.arguments
