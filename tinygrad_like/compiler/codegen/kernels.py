"""The text of a kernel, of whichever kind."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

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


def source_of(
    kernel: Native, shape: Shape, machine: Machine, written: dict[Any, Source]
) -> tuple[Source, list[Access]]:
    """The kernel over `shape` instead of its own, and what its pointers have to point at.

    `written` remembers products, whose texts are long and come again in every layer.
    """
    kernel = replace(kernel, shape=shape)
    if isinstance(kernel, Product):
        return _product_source(kernel, machine, written), [kernel.a, kernel.b, kernel.out]
    code = KernelCode(machine)
    if (across := kernel.transposed_axis) is not None:
        write_transposing(code, kernel, across)
    else:
        write_loop(code, kernel)
    return Source(code.finished(), frozenset(code.declarations)), code.arguments


def _product_source(product: Product, machine: Machine, written: dict[Any, Source]) -> Source:
    strides = product.a.strides, product.b.strides, product.out.strides, product.panel_stride
    key = product.shape, product.roles, product.out.buffer.dtype, product.panel, strides
    if key not in written:
        code = KernelCode(machine)
        write_product(code, product)
        written[key] = Source(code.finished(), frozenset(code.declarations))
    return written[key]
