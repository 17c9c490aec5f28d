"""Where the real elements lie in a padded array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from ...core.dtypes import Array, Shape
from ...core.primitives.shape import Key
from .axes import Factors, Size, Unpaddable, here


def rounded(size: int) -> int:
    """1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160, ...: whole vectors."""
    power = 1 << (size - 1).bit_length()
    step = max(1, min(power // 4, max(16, power // 8)))
    return -(-size // step) * step


def additions(sizes: Iterable[Size]) -> dict[Size, int]:
    """How many places each gets. Those that change together, as n and n + 1 do, get as many."""
    by_change: dict[Shape, int] = {}
    found: dict[Size, int] = {}
    for size in sorted({x for x in sizes if isinstance(x, tuple)}):
        change = tuple([value - size[0] for value in size])
        found[size] = by_change.setdefault(change, rounded(size[0]) - size[0])
    return found


def up_to_the_last(sizes: Iterable[Size]) -> dict[Size, int]:
    """In place of `additions`: as many places as the last of the kin has more."""
    found: dict[Size, int] = {x: x[-1] - x[0] for x in sizes if isinstance(x, tuple)}
    if min(found.values(), default=0) < 0:
        raise Unpaddable("one size shrinks as another grows")
    return found


Additions = Callable[[Iterable[Size]], dict[Size, int]]


class Layout(NamedTuple):
    """Seen with an axis for each factor, the real array is a corner of the padded one."""

    real: Shape
    padded: Shape
    corner: Shape
    box: Shape

    @classmethod
    def of(cls, axes: Iterable[Factors], added: dict[Size, int]) -> Layout:
        real = [[here(x) for x in axis] for axis in axes]
        padded = [[here(x) + added.get(x, 0) for x in axis] for axis in axes]
        shapes = [tuple(map(math.prod, each)) for each in (real, padded)]
        return cls(*shapes, *[tuple([x for axis in each for x in axis]) for each in (real, padded)])

    def pad(self, array: Array, fill: int = 1) -> Array:
        """Any filling would do. Ones give no kernel a reason to take a slow way."""
        return self.pad_into(np.full(self.padded, fill, array.dtype), array)

    def pad_into(self, padded: Array, array: Array) -> Array:
        _, _, corner, box = self
        padded.reshape(box)[_key_of(corner)] = array.reshape(corner)
        return padded

    def crop(self, padded: Array) -> Array:
        return self.crop_into(np.empty(self.real, padded.dtype), padded)

    def crop_into(self, array: Array, padded: Array) -> Array:
        _, _, corner, box = self
        array.reshape(corner)[...] = padded.reshape(box)[_key_of(corner)]
        return array

    def places(self) -> Array:
        """For one axis: the padded position of each real one."""
        if len(self.box) == 1:
            return np.arange(self.real[0])
        return self.crop(np.arange(self.padded[0]))


@functools.lru_cache(1024)
def _key_of(corner: Shape) -> Key:
    return (*map(slice, corner), ...)
