"""What deferring and compiling may cost.

All times here are estimates from counts and sizes. If a clock had a say in what runs natively, the
last bits of a result would differ from run to run.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array
from ...core.primitive import Kind, Primitive

# Seconds.
PRIMITIVE, ELEMENT, MULTIPLY_ADD = 6e-6, 4e-10, 3e-11  # with NumPy
ENTRY, FLUSH = 2e-6, 3e-5  # what deferring adds
LEFTOVER, HUB = 8e-6, 1e-5  # for each tensor or node that a run leaves behind, and for a live graph
GLANCE, OFFER = 1.5e-6, 4e-6  # for a call that is not deferred: on plain data, and on other data
INTERPRETING, GROWING = 5e-6, 2e-5  # more for an entry that NumPy then runs, and for a new one
LOOKUP = 1.2e-5  # more for a call that is written down without a shortcut
SHORTCUT = 1.5e-4  # for each entry of a path that is compiled: to trace it, and write its shortcut
MISS, LEARNING = 1e-5, 1e-5  # for a call that is new, and for each primitive of one that is learnt
IN_PLACE = 0.25  # what an eager update takes, as a share of the primitives that a watcher sees
LOADING = 0.12  # of LLVM, before the first program

SAVED = 0.75  # the share of NumPy's time that machine code is taken to save
# The share of that time which still counts as heat with a padded program. Padding loses about 0.15,
# but a size that has machine code can wait longer for its own.
PADDING = 0.06
WASTE = 0.05  # the share of the work that may go on deferring to no end
TRIAL, MOST_CREDIT = 0.05, 0.25  # seconds that may be wasted at a stretch
DEEPEST = 4  # times what that takes to earn, for a nap in a training loop that does not repeat
NEW_GRAPHS = 16  # turns of a loop for each new graph, from which it is taken to have only a few
# A path is compiled when NumPy has spent this share of the cost on it. A program's main loop is
# likely to go on for long. Of one path among many nothing is known, and its time may soon be over.
PATIENCE, PATIENCE_FOR_ONE_OF_MANY = 0.15, 0.6
FIRST_PATIENCE = 0.3  # before LLVM is loaded, as the whole program may be a short one
UNSEEN = 4  # turns that a thread's first loop may have taken while its calls were being learnt
MAIN = 0.4  # the share of the work from which a path counts as a main loop
# Compiling may take so many seconds, or this share of the work, beyond half of what it has saved.
ALLOWANCE, COMPILING = 1.0, 0.5
# Until those seconds are spent, a large main loop may go beyond that, at this share of its cost.
OVERDRAFT = 0.75
# Waiting for one family to get hot may waste so many times its cost, and this share of its work.
HOPE, HOPE_FOR_WORK = 3, 0.5
RESERVE = 0.3  # seconds of that which are not spent on preparing for programs, but left for them


def eager_seconds(op: Primitive, args: Sequence[Any], out: Array) -> float:
    """What NumPy takes for one primitive."""
    if op.kind is Kind.VIEW:
        return PRIMITIVE
    sizes = [arg.size for arg in args if type(arg) is np.ndarray]
    if op.kind is Kind.MOVE:  # a lookup does not read all of its table
        sizes = [min(size, out.size) for size in sizes]
    seconds = PRIMITIVE + ELEMENT * (sum(sizes) + out.size * math.sqrt(op.cost))
    return seconds + MULTIPLY_ADD * (op.terms(out, *args[:2]) if op.terms else 0)


def likely_cost(primitives: int) -> float:
    """Of compiling, before there is a graph to judge by."""
    return 0.005 + 0.000035 * primitives


class Warmth:
    """How much NumPy has been doing of something that could be compiled, at this cost."""

    failure = ""  # why it cannot be compiled
    may_borrow = True  # a padded program
    visits = 0
    heat = 0.0  # the seconds that NumPy has spent on it since it was last compiled
    since = 0.0  # the work that had been done in all when that began

    def __init__(self, cost: float) -> None:
        self.cost = cost

    def add(self, seconds: float, economy: Economy) -> None:
        self.since = self.since if self.heat else economy.work
        self.heat += seconds


class Economy:
    """Deferring goes on while there is `credit`: work and speed earn it, and waste spends it."""

    def __init__(self) -> None:
        self.credit = TRIAL
        self.work = self.compiling = 0.0  # seconds so far: that eager code would take, and spent
        self.saved = 0.0
        self.operations = self.loans = self.nap = 0
        self.depth, self.has_turned = 1, False  # of the last nap, and whether it saw a backward
        self.was_short = False  # whether it began with no allowance left for compiling
        self.turns: Counter[int] = Counter()  # how often each length has come between two backwards
        self.outlines: defaultdict[int, Counter[int]] = defaultdict(Counter)  # for each length
        self.is_loaded = False  # LLVM, which the heat of all paths together has to be worth
        self.interpreted = 0.0  # that heat
        self.kinds: set[object] = set()  # of the operations that have machine code
        self.can_pad = True  # as far as is known

    def add_work(self, seconds: float, operations: int, gain: float = 0) -> None:
        self.work += seconds
        self.operations += operations
        self.saved += max(gain, 0)
        self.credit = min(max(MOST_CREDIT, self.credit), self.credit + WASTE * seconds + gain)

    def add_glance(self) -> None:
        """`add_work` for a call on plain data, in a third of the time."""
        self.work += PRIMITIVE
        self.operations += 1
        self.credit -= GLANCE - WASTE * PRIMITIVE

    def add_rehearsal(self, seconds: float) -> None:
        """It prepares for machine code, so it is waste only if that is out of reach."""
        self.credit -= 0 if self.invests(seconds) else seconds

    def can_spare(self) -> bool:
        """Whether to learn from a call that may never come again."""
        return self.credit > TRIAL / 2

    def take_nap(self) -> int:
        """How many eager operations will earn the credit for another trial.

        A training loop needs few trials, as `lends` sees when it starts to repeat.
        """
        self.depth, self.has_turned = min(DEEPEST, 2 * self.depth) if self.has_turned else 1, False
        seconds = self.depth * (TRIAL - self.credit) / WASTE
        operations = math.ceil(seconds / self._each())
        self.credit, self.nap, self.was_short = TRIAL, operations, not self.can_afford(2 * RESERVE)
        return operations

    def end_nap(self, left: float) -> None:
        """Count its operations as work, but for so many that have not been run."""
        self._count_nap(int(max(0, self.nap - max(left, 0))))
        self.nap = 0

    def _count_nap(self, done: int) -> None:
        self.work, self.operations = self.work + done * self._each(), self.operations + done
        self.nap -= done

    def _each(self) -> float:
        return max(PRIMITIVE, self.work / (self.operations or 1))

    def lends(self, turn: int, outline: int) -> bool:
        """Whether to cut a nap short, after a turn of a training loop of so many operations.

        If their number and their outline repeat, then so may the graph, and its first turns are
        worth their price. Each loan needs more evidence than the last, unless it is for one more
        size of a loop that can be padded: then it is a part of what compiling that loop costs. Nor
        does it, if only the allowance for compiling had run out, and has grown again since.
        """
        if self.turns.total() > 1024:
            self.turns, self.outlines = Counter(), defaultdict(Counter)
        self.turns[turn] += 1
        self.has_turned = True
        self._count_nap(min(turn, self.nap))
        outlines, loan = self.outlines[turn], TRIAL + 2 * GROWING * turn
        outlines[outline] += 1
        has_sizes = len(outlines) > 2 and 4 * self.turns[turn] > self.turns.total()
        is_new_size = has_sizes and outlines[outline] == 2 and self.can_pad
        resumes = self.was_short and outlines[outline] >= 2 and self.can_afford(3 * RESERVE)
        if not ((is_new_size or resumes) and self.invests(loan)):
            if outlines[outline] < 2 * 8**self.loans:
                return False
            self.loans += 1
            loan = max(loan, min(MOST_CREDIT, loan * self._few_graphs()))
        self.credit = loan
        return True

    def _few_graphs(self) -> int:
        """How many a loop takes turns with, as each has to be learnt. 0 if many have come once."""
        counts = [count for each in self.outlines.values() for count in each.values()]
        new = counts.count(1)
        return len(counts) - new if NEW_GRAPHS * new < sum(counts) else 0

    def pays(self, heat: float, cost: float, since: float = 0) -> bool:
        """Whether to compile, at this cost, what NumPy has spent `heat` seconds on.

        `since` is what `work` was when that began.
        """
        share = self.share(heat, since)
        if not self.is_loaded and self.interpreted < FIRST_PATIENCE * (LOADING + cost):
            return False
        patience = min(PATIENCE_FOR_ONE_OF_MANY, PATIENCE * max(1, MAIN / max(share, 1e-9)))
        may_overdraw = share >= MAIN and cost > ALLOWANCE / 2 and self.compiling <= ALLOWANCE
        if may_overdraw and heat >= OVERDRAFT * cost:
            return True
        return heat >= patience * cost and self.can_afford(cost + LOADING * (not self.is_loaded))

    def repays(self, seconds: float, cost: float) -> bool:
        """Whether compiling gains, if so much of NumPy's work is known to be left."""
        return SAVED * seconds >= cost

    def share(self, heat: float, since: float) -> float:
        return heat / max(heat, self.work - since, 1e-9)

    def invests(self, seconds: float) -> bool:
        """Count these seconds as compiling, if that leaves the reserve."""
        if is_affordable := self.can_afford(seconds + RESERVE):
            self.compiling += seconds
        return is_affordable

    def can_afford(self, cost: float) -> bool:
        return self.compiling + cost <= max(ALLOWANCE, COMPILING * self.work) + self.saved / 2

    def add_compilation(self, cost: float) -> None:
        self.compiling += cost + LOADING * (not self.is_loaded)
        self.is_loaded = True
