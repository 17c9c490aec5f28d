"""Capturing is slow, so it is rationed. A call that gets none is deferred like any other code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

# A function starts with CAPTURES, and earns another for every REPLAYS calls that were replayed, or
# every MISSES calls that found no entry.
CAPTURES, REPLAYS, MISSES = 20, 20, 500
FEW_SHAPES, OFTEN = 4, 16  # further shapes are captured once they have come so often
MOST_PATIENCE, LONGEST_REST = 256, 4096  # calls


class Ration:
    def __init__(self) -> None:
        self.allowance, self.replays = float(CAPTURES), 0
        self.refusals = 0  # captures in a row
        self.rest, self.next_rest = 0, 1  # calls that do not even look for an entry
        self.patience = 1  # for how many calls a number has to last, to be worth a capture
        self.numbers: Counter[tuple[str, float]] = Counter()
        self.shapes: Counter[Hashable] = Counter()

    def grants(self) -> bool:
        """Whether a call that has found no entry may be captured."""
        earned, self.replays = self.replays / REPLAYS + 1 / MISSES, 0
        self.allowance = min(CAPTURES, self.allowance + earned)
        is_granted = self.allowance >= 1
        self.allowance -= is_granted
        return is_granted

    def is_changing(self, subject: str, number: float, lasted: int) -> bool:
        """Whether a new value of a number is likely to go as soon as the last, which `lasted`."""
        if len(self.numbers) > 64:
            self.numbers.clear()
        self.numbers[subject, number] += 1
        if lasted < self.patience and self.numbers[subject, number] < self.patience + 2:
            return True
        self.patience = min(MOST_PATIENCE, 8 * self.patience)
        return False

    def is_one_of_many(self, shapes: Hashable) -> bool:
        """For a call that has found no entry: whether its shapes are among many, and seldom."""
        if len(self.shapes) > 1024:
            self.shapes = Counter(dict(list(self.shapes.items())[:FEW_SHAPES]))
        self.shapes[shapes] += 1
        count = self.shapes[shapes]
        is_often = count >= OFTEN and 10 * count >= self.shapes.total()
        return shapes not in list(self.shapes)[:FEW_SHAPES] and not is_often

    def captured(self, is_refused: bool) -> None:
        """What is refused twice in a row will be refused again."""
        self.refusals = self.refusals + 1 if is_refused else 0
        if self.refusals >= 2:
            self.allowance = 0

    def take_rest(self) -> None:
        """After a call of a function that has nothing to replay. Each rest is longer."""
        self.rest, self.next_rest = self.next_rest // 8, min(2 * self.next_rest, 8 * LONGEST_REST)
