"""The shape of the tile of a product that is held in registers.

A tile of r rows and v vectors takes r·v multiply-adds and r + v loads for each step along k. A core
starts two of each in a cycle, and a multiply-add must wait four cycles for the one before it.
"""

from __future__ import annotations

import functools
import math

from ..machine import Machine

DEPTH = 256  # steps along k in one block
STACK = 5  # runs of rows in one tile, each of which takes a register for its address
TOTALS = 1.25  # times a core's cache that a result may take, if parts keep adding to it
LONG, STREAMS = 512, 16  # a core follows only STREAMS rows of b that are over LONG bytes apart


def block_depth(row_bytes: int) -> int:
    """The steps along k that a tile takes before it is added to the result, by b's stride."""
    return STREAMS if abs(row_bytes) > LONG else DEPTH


def row_tiles(rows: int, vectors: int, machine: Machine) -> list[tuple[int, int]]:
    """(height, how many) of the tiles that cover `rows`. The heights differ by one at most."""
    tallest = min(12, (machine.registers - vectors - 1) // vectors)
    count = math.ceil(rows / tallest)
    height, taller = divmod(rows, count)
    return [(h, n) for h, n in ((height + 1, taller), (height, count - taller)) if n]


def stacked(rows: int, runs: int, vectors: int, machine: Machine) -> int:
    """How many of `runs` runs of rows share a tile, where one has too few sums to hide the wait."""
    most = (machine.registers - vectors - 1) // (rows * vectors) if rows * vectors < 8 else 1
    return max(count for count in range(1, min(most, STACK) + 1) if runs % count == 0)


@functools.lru_cache(maxsize=4096)
def product_cycles(rows: int, vectors: int, panel: int, machine: Machine) -> float:
    """Cycles for one step along k of a result of rows × vectors, in panels of `panel` vectors."""

    def tile(height: int, width: int) -> float:
        from_cache = width * machine.vector_bytes / 20  # b streams from the second-level cache
        return max(height * width / 2, (height + width) / 2, 4.2, from_cache) if width else 0

    full, rest = divmod(vectors, panel)
    tiles = row_tiles(rows, panel, machine)
    return sum(count * (full * tile(height, panel) + tile(height, rest)) for height, count in tiles)


def best_panel(rows: int, vectors: int, machine: Machine) -> int:
    """The width of a tile in vectors. Between equals, one that leaves no narrow panel over."""
    widths = range(1, min(vectors, machine.registers // 8 + 1, 4) + 1)
    return min(
        widths,
        key=lambda width: (
            product_cycles(rows, vectors, width, machine) * (1.02 if vectors % width else 1),
            -width,
        ),
    )
