"""What ran natively and what did not, by the user's lines."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ..core.deferral import vetoes
from ..core.modes import state
from ..core.source import Line, quoted, user_line

MOST_LINES, LISTED = 1000, 20

Reason = tuple[str, str]  # why work ran with NumPy, and the cure
WARMING = "it is not hot yet", "none: a loop is compiled once it has run for long enough to pay"
NEW_PATHS = (
    "the operations or their shapes keep changing",
    "pad batches to a few sizes, and index with tensors in place of changing Python integers",
)
TOO_SMALL = "so little is done between two reads", "read values less often, or use compile"
EPISODES = (
    "NumPy runs a loop of small steps that each read a value and share one backward pass, as "
    "machine code would not pay. Cure: act under no_grad, and compute the loss on the whole batch."
)
ROLLOUTS = (
    "NumPy runs the small steps between rounds of training, as each reads a value and machine code "
    "would not pay. Cure: act in many environments at once."
)
PAUSED = (
    "Deferring was paused {} times, as it did not pay: the work kept changing, or came in small "
    "pieces. NumPy ran all in between."
)
UNPADDED = "A loop's sizes cannot all share machine code, as {}. Cure: pad batches to a few sizes."
RESTARTED = (
    "Deferring started afresh {} times, as it does in each thread and after each manual_seed. "
    "Cure: seed once, or draw from a Generator."
)


@dataclass
class LineReport:
    """The work that was done when this line of the user's asked for it."""

    file: str
    line: int
    trigger: str  # what the line does that has the work done, such as "optimizer.step()"
    native_operations: int = 0
    eager_operations: int = 0
    reason: str = ""  # why most of the eager operations were eager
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
        listed = [x for x in self.lines if 100 * _operations(x) >= total][:LISTED]
        for each in listed:
            text.append(quoted((each.file, each.line)))
            counts = f"{each.native_operations:,} native, {each.eager_operations:,} eager"
            text.append(f"    {counts}; run because of {each.trigger}")
            if each.reason and each.eager_operations * 10 > each.native_operations:
                text += [f"    eager, as {each.reason}", f"    cure: {each.cure}"]
        if others := self.lines[len(listed) :]:
            eager = sum(each.eager_operations for each in others)
            text.append(f"{eager:,} eager operations were at lines that each did under 1% of all.")
        if (rest := self.eager_operations - sum(x.eager_operations for x in self.lines)) > 0:
            text.append(f"{rest:,} were not deferred, such as the first, and those on data alone.")
        return "\n".join(text + self.notes)


def _operations(row: LineReport) -> int:
    return row.native_operations + row.eager_operations


class Ledger:
    """There is one, for all threads."""

    def __init__(self) -> None:
        self.native = self.eager = self.pauses = self.starts = 0
        self.lines: dict[tuple[Line, str], LineReport] = {}
        self.reasons: defaultdict[int, Counter[Reason]] = defaultdict(Counter)  # by the row's id
        self.notes: dict[str, None] = {}

    def row(self, line: Line, trigger: str) -> LineReport:
        if (row := self.lines.get((line, trigger))) is None:
            row = LineReport(*line, trigger)
            if len(self.lines) < MOST_LINES:
                self.lines[line, trigger] = row
        return row

    def add_eager(self, row: LineReport, operations: int, reason: Reason) -> None:
        row.eager_operations += operations
        if self.lines.get(((row.file, row.line), row.trigger)) is row:
            counts = self.reasons[id(row)]
            counts[reason] += operations
            if counts[reason] >= counts[row.reason, row.cure]:
                row.reason, row.cure = reason
        self.count_eager()

    def add_refused(self, trigger: str, reason: Reason) -> None:
        """What NumPy has computed since `count_eager` is put down to the user's line."""
        self.add_eager(self.row(user_line(), trigger), state.ran - state.reported, reason)

    def count_eager(self) -> None:
        """Take over what this thread has counted."""
        self.eager += state.ran - state.reported
        state.reported = state.ran


ledger = Ledger()


def report() -> ExecutionReport:
    """How many operations have run natively and how many with NumPy, and at which lines."""
    ledger.count_eager()
    lines = [replace(row) for row in ledger.lines.values()]
    lines.sort(key=_operations, reverse=True)
    notes = [*[f"Nothing is deferred, because {veto}." for veto in sorted(vetoes)], *ledger.notes]
    if ledger.pauses > 2:
        notes.append(PAUSED.format(ledger.pauses))
    if ledger.starts > 3:
        notes.append(RESTARTED.format(ledger.starts))
    if not (notes or lines or ledger.native):
        notes.append("Nothing was deferred: no loop on parameters or gradients has run for long.")
    return ExecutionReport(ledger.native, ledger.eager, lines, notes)


def explain() -> str:
    """Print `report()` as text, with the reason and the cure for what ran eagerly. Returns it."""
    text = str(report())
    print(text)
    return text
