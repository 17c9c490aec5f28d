"""What an operation of this library costs: its multiply-adds, and the memory that it keeps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...autograd.function import application_of
from ...core.dtypes import Array
from ...core.node import Node
from ...core.primitive import Primitive, Variadic


def multiply_adds(op: object, args: Sequence[Any], out: Any) -> int:
    """Those of a matrix product or a convolution. The arguments need only have shapes."""
    return op.terms(out, *args[:2]) if isinstance(op, Primitive) and op.terms else 0


def kept_by(node: Node) -> Iterator[Array]:
    """The blocks of memory that the backward pass of a node will read."""
    held: list[Any] = []
    if application := application_of(node):
        held = [saved.value.array for saved in application.ctx._saved if saved]
    elif isinstance(node.op, Primitive) and not isinstance(node.op, Variadic):
        held = [node.out if at < 0 else node.args[at] for at in node.op.read_for(node.parents)]
    return (block_of(array) for array in held if type(array) is np.ndarray)


def block_of(array: Array) -> Array:
    """The same for an array and all its views."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
