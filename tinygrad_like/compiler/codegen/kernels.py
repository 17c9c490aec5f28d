"""The code of a kernel, of whichever kind."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...core.dtypes import Shape
from ..machine import Machine
from ..plan.kernels import Native, Product, Recurrence, Scan
from . import products, recurrence, scans
from .forms import form_of
from .loops import loop_code
from .memory import Invocation
from .transposing import transposing


def code_of(
    kernel: Native, machine: Machine
) -> tuple[list[int], Callable[[Shape, bool], Invocation]]:
    """Which of its reads and writes take a pointer, and how to call it over its shape or a part.

    A product can also be told to add to what its result holds.
    """
    pointers = list(range(len(kernel.reads + kernel.writes)))
    if isinstance(kernel, Product):
        return pointers, partial(products.invocation, kernel, machine)
    if isinstance(kernel, Scan):
        return pointers, partial(scans.invocation, kernel, machine)
    if isinstance(kernel, Recurrence):
        return pointers, partial(recurrence.invocation, kernel, machine, code_of)
    loop, across, strides = kernel, kernel.transposed_axis, list[int]()
    if across is None:
        form, arguments, strides = form_of(loop)
        code, pointers = (
            loop_code(form, machine),
            [*map((loop.reads + loop.writes).index, arguments)],
        )

    def invocation(shape: Shape, _adds: bool) -> Invocation:
        source, numbers = (
            code.sized(shape) if across is None else transposing(loop, across, shape, machine)
        )
        return Invocation([source, *numbers, *strides], [(source, loop.cycles(shape, machine))])

    return pointers, invocation
