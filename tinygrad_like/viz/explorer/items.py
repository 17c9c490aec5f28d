"""What the page says of modules, operations and tensors. Empty facts are left out of its data."""

from __future__ import annotations

import linecache
import math
import os.path
from collections.abc import Sequence
from typing import Any

from ...core.source import Line
from ..pictures.labels import SIGNS, title_of
from ..pictures.style import gradient_color
from ..pictures.text import counted, number, printable, share, span
from ..pictures.values import gradient_norms, most_telling
from ..reading.faults import Faults
from ..reading.focus import Excerpts
from ..reading.frames import Frame, short_name, window
from ..reading.graph import Datum, Graph, Role, Step, as_one, weights_of
from ..reading.statistics import Summary

Item = dict[str, Any]
LISTED = 16  # the most tensors or lines of one kind in the panel


class Describer:
    """Items name `tensors` and source `lines` by their positions in these."""

    def __init__(self, graph: Graph, faults: Faults, excerpts: Excerpts) -> None:
        self.graph, self.faults, self.readers = graph, faults, excerpts.readers
        self.tensors: dict[Datum, int] = {}
        self.lines: dict[Line, int] = {}

    def stretch(self, positions: range, role: Role, frame: Frame | None) -> Item:
        """A call of a module, an operation, or a few of them."""
        steps = self.graph.steps[positions.start : positions.stop]
        read = dict.fromkeys(d for step in steps for d in step.inputs.values())
        inputs = [d for d in read if d.step is None or d.step not in positions]
        weights = [d for d in inputs if d.role is Role.PARAMETER]
        outputs = [
            datum
            for step in steps
            for datum in step.outputs
            if any(reader not in positions for reader in self.readers[datum])
        ]
        item = self._names(steps, positions, role, frame) | {
            "inputs": self._listed([d for d in inputs if d.role is not Role.PARAMETER]),
            "outputs": self._listed(outputs),
            "weights": self._listed(weights),
            "parameters": sum(frame.sizes.values()) if frame else 0,
            "arithmetic": sum(step.multiply_adds for step in steps),
            "memory": sum(sum(step.kept.values()) for step in steps),
            "lines": [
                self.lines.setdefault(line, len(self.lines))
                for line in list(dict.fromkeys(step.line for step in steps if step.line))[:LISTED]
            ],
        }
        own = weights_of(frame, steps) if frame else []
        item |= _gradients(output=as_one(outputs), weights=as_one(own))
        return _filled(item | {"warnings": self._warnings([*steps, *own, *self._buffers(inputs)])})

    def tensor(self, datum: Datum, role: Role, name: str) -> Item:
        """An input, a parameter, a constant or a result."""
        item: Item = {"role": role.value, "name": name, "path": ", ".join(datum.names)}
        if role is Role.PARAMETER:
            item |= {"parameters": math.prod(datum.shape)}
        is_frozen = role is Role.PARAMETER and datum.is_frozen
        item |= {"outputs": self._listed([datum]), "facts": "frozen" * is_frozen}
        if role is Role.RESULT and datum.value and not datum.shape:
            item["facts"] = _statistics(datum.value)[0][1]
        item |= _gradients(output=datum)
        return _filled(item | {"warnings": [] if role is Role.RESULT else self._warnings([datum])})

    def _names(self, steps: list[Step], positions: range, role: Role, frame: Frame | None) -> Item:
        operations = span((step.name for step in steps), 4)
        settings = ", ".join(f"{k}={v}" for step in steps[:4] for k, v in step.settings.items())
        item = {"role": role.value, "name": operations, "settings": settings}
        if role is Role.GAP:
            item["name"] = f"operations {positions.start + 1:,} to {positions.stop:,}"
            return item | {"settings": "", "facts": operations}
        if frame is not None:
            path = self.graph.path(frame)
            name = short_name(path)
            item |= {"path": path, "name": name or frame.kind, "kind": frame.kind if name else ""}
            item["settings"] = frame.settings or (settings if len(steps) == 1 else "")
            count = sum(frame.sizes.values())
            facts = frame.window, counted(count, "parameter") if count else ""
            return item | {"facts": "  ".join(filter(None, facts))}
        undoes = steps[0].undoes
        backward = "" if undoes is None else f"backward of {undoes}" if undoes else "sums gradients"
        named = span(name for step in steps for datum in step.outputs for name in datum.names)
        numbers = (title_of(d) for d in steps[0].inputs.values() if d.is_number)
        kind = f"= {named}" if named else ", ".join(list(numbers)[:2])
        if not named and operations in SIGNS and next(iter(steps[0].inputs.values())).is_number:
            kind += f" {SIGNS[operations]} …"  # or 1 - z would read as z - 1
        return item | {"kind": kind, "facts": backward or window(steps[0].name, steps[0].settings)}

    def _buffers(self, inputs: list[Datum]) -> list[Datum]:
        return [datum for datum in inputs if datum.role is Role.CONSTANT]

    def _warnings(self, parts: Sequence[Step | Datum]) -> list[str]:
        found = [self.faults[each] for each in parts if each in self.faults]
        weights = (x for x in parts if isinstance(x, Datum) and x.role is Role.PARAMETER)
        is_starved = self.graph.has_gradients and any(datum.is_starved for datum in weights)
        return found + ["no gradient"] * is_starved

    def _listed(self, data: list[Datum]) -> list[int]:
        """If there are too many, the last number is minus how many more."""
        data = [datum for datum in data if not datum.is_number]
        shown = [self.tensors.setdefault(datum, len(self.tensors)) for datum in data[:LISTED]]
        return shown + [LISTED - len(data)] * (len(data) > LISTED)

    def tables(self) -> dict[str, Any]:
        return {"tensors": [*map(_tensor, self.tensors)], "lines": [*map(_line, self.lines)]}


def _filled(item: Item) -> Item:
    return {k: printable(v) if isinstance(v, str) else v for k, v in item.items() if v}


def _gradients(**data: Datum) -> Item:
    norms = {name: datum.gradient.norm for name, datum in data.items() if datum.gradient}
    if not norms:
        return {}
    named = len(norms) > 1 or "weights" in norms
    words = (f"{name * named} {number(norm, 2)}".strip() for name, norm in norms.items())
    color = gradient_color(most_telling(gradient_norms(data.values())))
    return {"gradient": "  ".join(words), "tint": color}


def _tensor(datum: Datum) -> Item:
    known = datum.value or datum.gradient
    return _filled(
        {
            "name": ", ".join(datum.names) or (title_of(datum) if datum.step is None else ""),
            "type": f"{known.type_name if known else ''} {datum.shape}".strip(),
            "value": datum.value and _statistics(datum.value),
            "gradient": datum.gradient and _statistics(datum.gradient),
        }
    )


def _statistics(summary: Summary) -> list[tuple[str, str]]:
    if summary.values is not None:
        return [("values", "\n".join(map(number, summary.values.ravel().tolist())))]
    found = [("norm", number(summary.norm, 3))]
    if spread := summary.spread:
        size = math.prod(summary.shape)
        numbers = zip(("min", "max", "mean", "std"), spread, strict=False)
        found += [(name, number(value, 3)) for name, value in numbers]
        counts = ("zero", spread.zeros), ("NaN", spread.nans), ("infinite", spread.infinities)
        found += [(name, share(count, size)) for name, count in counts if count]
    return found


def _line(line: Line) -> list[str]:
    """The file's folder is left out: pages get published."""
    place, code = f"{os.path.basename(line[0])}:{line[1]}", linecache.getline(*line).strip()
    return [printable(place), printable(code)]
