"""Writes stages as the table that `driver.py` describes and reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..codegen.jit import functions_for
from ..codegen.kernels import Source, Sources
from ..machine import Machine
from ..plan.expressions import Access
from ..plan.kernels import Foreign
from ..plan.memory import SCRATCH, Layout
from ..plan.schedule import Stage, Step, resized
from .driver import STAGES


class Call(NamedTuple):
    """One part of one step."""

    step: Step
    source: Source
    pointers: list[int]  # an array and an offset for each


StageCalls = tuple[Stage, list[list[Call]]]  # with the calls of each part


def calls_of(stages: Iterable[Stage], layout: Layout, machine: Machine) -> list[StageCalls]:
    sources = Sources(machine)
    return [(stage, _calls_of(stage, layout, sources)) for stage in stages]


def _calls_of(stage: Stage, layout: Layout, sources: Sources) -> list[list[Call]]:
    parts: list[list[Call]] = [[] for _ in range(stage.parts)]
    for step in stage.steps:
        kernel, by_size = step.kernel, {}
        assert not isinstance(kernel, Foreign)
        for part, calls in enumerate(parts):
            start, size = stage.bounds(step, part)
            if size not in by_size:
                by_size[size] = sources.of(kernel, resized(kernel.shape, step.axis, size))
            source, arguments = by_size[size]
            pointers: list[int] = []
            for access in arguments:
                array, offset = layout.places[access.buffer]
                shift = 0 if array == SCRATCH else _shift(access, step, start, part, stage.parts)
                pointers += array, offset + (access.offset + shift) * access.buffer.dtype.itemsize
            calls.append(Call(step, source, pointers))
    return parts


def _shift(access: Access, step: Step, start: int, part: int, parts: int) -> int:
    if access.buffer in step.partial:
        return part * access.buffer.size // parts
    return start * access.strides[step.axis]


class Table:
    """`header` is the words before the stages. The machine code lives as long as the table."""

    def __init__(self, header: list[int], stages: list[StageCalls]) -> None:
        calls = [call for _, parts in stages for part in parts for call in part]
        self.functions = functions_for([call.source for call in calls])
        addresses = (function.address for function in self.functions)
        words = [*header, *[0] * (3 * len(stages) + 1)]
        links, self.ticks_at = [], list[int]()  # the words that hold positions in the table
        for number, (stage, parts) in enumerate(stages):
            row, starts = STAGES + 3 * number, len(words)
            words[row : row + 3] = stage.parts, stage.threaded, starts
            words += [0] * len(parts)
            links += [row + 2, *range(starts, len(words))]
            for part, own in enumerate(parts):
                words[starts + part] = len(words)
                for call in own:
                    self.ticks_at.append(len(words) + 1)
                    words += [next(addresses), 0, len(call.pointers) // 2, *call.pointers]
                words.append(0)
        self.words = np.array(words, np.int64)
        self.words[links] = self.words.ctypes.data + 8 * self.words[links]
        # Both have an item for each call.
        self.kernels = [call.step.kernel for call in calls]
        self.stages = [stage for stage, parts in stages for part in parts for _ in part]
