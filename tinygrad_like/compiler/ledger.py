"""What ran natively and what did not, by the user's lines."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..core.deferral import vetoes
from ..core.modes import state
from ..core.source import Line, quoted

MOST_LINES, LISTED = 1000, 20

# Why work ran with NumPy, and the cure.
WARMING = "it is not hot yet", "none: a loop is compiled once it has run for long enough to pay"
NEW_PATHS = (
    "the operations or their shapes keep changing",
    "pad batches to a few sizes, and index with tensors in place of changing Python integers",
)
OLD_GRAPH = (
    "the backward pass reaches a hook, a custom Function or a graph that was built eagerly",
    "none is needed if the lines of that graph run natively: their backward passes then do too",
)
CUT = "compute it before the step, or move it after `optimizer.step()`"


@dataclass
class LineReport:
    """The work that was done when this line of the user's asked for it."""

    file: str
    line: int
    trigger: str  # what the line does that has the work done, such as "optimizer.step()"
    native_operations: int = 0
    eager_operations: int = 0
    reason: str = ""  # why the latest of the eager operations were eager
    cure: str = ""


@dataclass
class ExecutionReport:
    """Counts since the process began, in primitives, nodes of backward passes and updated tensors.

    `lines` covers deferred work alone. Preparing data, and code with no hot loop, is not deferred.
    """

    native_operations: int
    eager_operations: int
    lines: list[LineReport]
    notes: list[str]

    def __str__(self) -> str:
        native, total = self.native_operations, self.native_operations + self.eager_operations
        text = [f"{native:,} of {total:,} operations ran natively ({native / (total or 1):.0%})."]
        for each in self.lines[:LISTED]:
            text.append(quoted((each.file, each.line)))
            counts = f"{each.native_operations:,} native, {each.eager_operations:,} eager"
            text.append(f"    {counts}; run because of {each.trigger}")
            if each.reason and each.eager_operations * 10 > each.native_operations:
                text += [f"    eager, as {each.reason}", f"    cure: {each.cure}"]
        if len(self.lines) > LISTED:
            text.append(f"and {len(self.lines) - LISTED} lines with less work")
        return "\n".join(text + self.notes)


class Ledger:
    """There is one, for all threads."""

    def __init__(self) -> None:
        self.native = self.eager = 0
        self.lines: dict[tuple[Line, str], LineReport] = {}
        self.notes: dict[str, None] = {}

    def row(self, line: Line, trigger: str) -> LineReport:
        row = self.lines.get((line, trigger)) or LineReport(*line, trigger)
        if len(self.lines) < MOST_LINES:
            self.lines[line, trigger] = row
        return row

    def count_eager(self) -> None:
        """Take over what this thread has counted."""
        self.eager += state.ran - state.reported
        state.reported = state.ran


ledger = Ledger()


def report() -> ExecutionReport:
    """How many operations have run natively and how many with NumPy, and at which lines."""
    ledger.count_eager()
    lines = [replace(row) for row in ledger.lines.values()]
    lines.sort(key=lambda row: -row.native_operations - row.eager_operations)
    notes = [*[f"Nothing is deferred, because {veto}." for veto in sorted(vetoes)], *ledger.notes]
    if not (notes or lines):
        notes.append("Nothing was deferred: no loop on parameters or gradients has run for long.")
    return ExecutionReport(ledger.native, ledger.eager, lines, notes)


def explain() -> str:
    """Print `report()` as text, with the reason and the cure for what ran eagerly. Returns it."""
    text = str(report())
    print(text)
    return text
