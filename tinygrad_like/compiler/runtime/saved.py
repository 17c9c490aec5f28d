"""Images in the cache, by a hash of their graphs. An entry is JSON and arrays of integers."""

from __future__ import annotations

import io
import json
import pickle
from typing import Any

import numpy as np

from ...core.primitive import PRIMITIVES
from ...core.tape import Op, without_repeats
from .. import cache
from ..graph import Graph
from ..plan.memory import aligned_bytes
from .image import Image, NumPyCall, Operand, Placed
from .libraries import saved_library
from .table import Table


class Shelf:
    """The place in the cache of one graph. `setting` is all else that its plan depends on."""

    def __init__(self, graph: Graph, setting: object) -> None:
        self.ops, self.key = graph.ops, fingerprint(graph, setting)

    def save(self, image: Image) -> None:
        if self.key is None:
            return
        arrays, segments = [image.constants], list[Any]()
        # The planner's operations are copies, so they are known by their names and parameters.
        names = {x.op.name for x in image.segments if isinstance(x, NumPyCall)}
        positions = {_kind(op): i for i, op in enumerate(self.ops) if op.name in names}
        for segment in image.segments:
            if isinstance(segment, Table):
                arrays += segment
                segments.append(None)
            elif _kind(segment.op) in positions and all(map(_is_plain, segment.args)):
                segments.append((positions[_kind(segment.op)], *segment.args, segment.out))
            else:
                return
        for library in image.libraries:
            library.save()
        sizes = image.threads, image.arena_size, image.kept_size, image.ready
        facts = sizes, image.kept, segments, image.functions, [x.key for x in image.libraries]
        text = json.dumps(facts, default=lambda dtype: dtype.name)
        cache.write(self.key, [text.encode(), *[array.tobytes() for array in arrays]])

    def load(self) -> Image | None:
        if self.key is None or (parts := cache.read(self.key)) is None:
            return None
        (threads, arena_size, kept_size, ready), kept, calls, functions, keys = json.loads(parts[0])
        libraries = [library for library in map(saved_library, keys) if library is not None]
        if len(libraries) < len(keys):
            return None
        constants = aligned_bytes(len(parts[1]))
        constants[:] = np.frombuffer(parts[1], np.uint8)
        arrays = (np.frombuffer(part, np.int64) for part in parts[2:])
        segments = [
            self._call(*call) if call else Table(*[next(arrays) for _ in Table._fields])
            for call in calls
        ]
        kept = [_placed(*each) for each in kept]
        return Image(
            threads, arena_size, kept_size, ready, kept, constants, segments, functions, libraries
        )

    def _call(self, position: int, *values: Any) -> NumPyCall:
        *args, out = (Operand(x[0], _placed(*x[1])) if type(x) is list else x for x in values)
        return NumPyCall(self.ops[position], args, out)


def _placed(shape: list[int], dtype: str, offset: int, strides: list[int]) -> Placed:
    return Placed(tuple(shape), np.dtype(dtype), offset, tuple(strides))


def _is_plain(arg: Any) -> bool:
    """Whether it comes back from JSON as it was."""
    return type(arg) in (Operand, bool, int, float) and arg == arg


def _kind(op: Op) -> bytes:
    return _exactly((op.name, op.params))


def fingerprint(graph: Graph, setting: object) -> str | None:
    """A hash of all that a graph computes."""
    try:
        return cache.key_of(_description(graph, graph.ops, setting))
    except (pickle.PicklingError, AttributeError, TypeError):  # a parameter that is no data
        return None


def _description(graph: Graph, ops: list[Op], setting: object) -> bytes:
    """Equal for two graphs only if they differ in nothing but their labels."""
    positions = {op: position for position, op in enumerate(ops)}
    rows = [
        (
            op.name,
            [positions[arg] if type(arg) is Op else (arg,) for arg in op.args],
            _settings(op) if op.params else None,
            op.shape,
            op.dtype.char,
        )
        for op in ops
    ]
    # A program may declare primitives of its own, which the library's source does not cover.
    used = [PRIMITIVES[name] for name in sorted({op.name for op in ops} & PRIMITIVES.keys())]
    setting = setting, [(each.kind.name, each.cost, each.c_function) for each in used]
    roles = graph.inputs, graph.results, graph.kept, graph.checks, *graph.writes.items()
    return _exactly((setting, rows, [[positions[op] for op in role] for role in roles]))


def _settings(op: Op) -> object:
    if op.name == "constant":
        return op.params["array"].strides, without_repeats(op.params["array"]).tobytes()
    return None if op.name == "cast" else op.params  # its dtype is in the row, and slow to pickle


def _exactly(value: object) -> bytes:
    """Unlike `repr`, a pickle leaves nothing out. It is only hashed, and never loaded."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 5)
    pickler.fast = True  # so that it does not tell equal objects from identical ones
    pickler.dump(value)
    return stream.getvalue()
