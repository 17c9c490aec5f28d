"""The code of a kernel, of whichever kind."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.expressions import Access
from ..plan.kernels import Native, Product, Scan
from . import products, scans
from .forms import form_of
from .loops import loop_code
from .memory import Invocation
from .transposing import transposing


def code_of(
    kernel: Native, machine: Machine
) -> tuple[list[Access], Callable[[Shape, bool], Invocation]]:
    """What its pointers have to point at, and how to call it over its shape or a part of that.

    A product can also be told to add to what its result holds.
    """
    if isinstance(kernel, Product):
        return kernel.reads + kernel.writes, partial(products.invocation, kernel, machine)
    if isinstance(kernel, Scan):
        return kernel.reads + kernel.writes, partial(scans.invocation, kernel, machine)
    loop, across = kernel, kernel.transposed_axis
    if across is None:
        form, arguments, strides = form_of(loop)
        code = loop_code(form, machine)
    else:
        arguments, strides = loop.reads + loop.writes, []

    def invocation(shape: Shape, _adds: bool) -> Invocation:
        source, numbers = (
            code.sized(shape) if across is None else transposing(loop, across, shape, machine)
        )
        return Invocation([source, *numbers, *strides], [(source, loop.cycles(shape, machine))])

    return arguments, invocation
