"""A small step that needs a value midway can still be one program.

    loss = criterion(model(x), y)       a glimpse: the forward pass, which changes nothing
    print(loss.item())
    loss.backward(); optimizer.step()   the whole step, with the forward pass once more

A flush at `item()` would leave a graph and gradients to be built in Python, which takes longer
than a small forward pass. The two programs may round differently, so a glimpse serves only where
nobody can tell: for a check, as of a distribution's arguments; and for a sum with a history that
has no copy yet, which is then given the very value that was read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.dtypes import Array
from ...core.primitive import Kind, Value
from ...core.primitives.elementwise import copy
from ...core.tape import Op
from ...core.tensor import Tensor
from .economy import FLUSH, LEFTOVER, PRIMITIVE, SAVED
from .families import FEWEST_MEMBERS
from .segment import Segment
from .trie import Place, Slot

if TYPE_CHECKING:
    from .paths import Path, Paths
    from .plan import Preview

Question = tuple[bool, tuple[int, ...]]  # whether it is a check, and the slots that it reads
# In one step, as each starts from the beginning. After a cut, more reads would have cost nothing.
MOST, MOST_READS = 8, 4
EVIDENCE = 2  # times that a step has gone on after a cut, before that gets a glimpse
MISSES = 16  # more than hits, after which a glimpse is given up
CUT = 3 * FLUSH  # seconds that a cut costs, besides those for each weight
CHOICES = frozenset({"maximum", "minimum", "where"})


class Glimpses:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.first: Path | None = None  # up to the question that first cut the current step
        self.has_gradients = False  # whether that has a backward pass in it
        self.count = 0  # of the questions in that step

    def answer(self, segment: Segment, question: Question) -> list[Array] | None:
        """The values. None if the segment has to be flushed for them."""
        place, arrays, numbers = segment.place, [*segment.arrays], [*segment.numbers]
        preview = place.previews.get(question)
        if preview is None or segment.is_closed:
            values = None
        elif (values := preview.run(arrays, numbers)) is not None:
            segment.glimpsed += ((place, question),)
        segment.asked = (place, question) if values is None else None
        return values

    def note_flush(self, segment: Segment, path: Path, is_for_learning: bool) -> None:
        """Judge the glimpses that it had, and see whether one more could have kept it whole."""
        end = segment.end
        for place, question in () if is_for_learning else segment.glimpsed:
            _judge(place, question, end.backward_passes > place.backward_passes)
        if segment.asked is None or segment.asked[0] is not end:
            self.first = None
        elif self.first is not None and not self.has_gradients:
            self.count += 1
        elif path.plan is None and not any(node.op for node in segment.nodes):
            self.first, self.count = path, len(segment.glimpsed) + 1
            self.has_gradients = end.backward_passes > 0

    def note_backward(self, segment: Segment, is_lazy: bool) -> None:
        """One is about to run. If it leaves the segment, the cut has parted it from its graph."""
        if self.first is not None and self.count <= MOST:
            self.first.continued += not is_lazy or any(node.op for node in [*segment.nodes])
        self.first = None

    def takes_over(self, segment: Segment, path: Path, seconds: float) -> bool:
        """Whether this path is to get a glimpse, in place of a program of its own."""
        if segment.asked is None or not _would_pay(segment, path):
            return False
        place, question = segment.asked
        # After an earlier glimpse, the loop is known to be hot.
        path.add(path.cost if segment.glimpsed else 2 * CUT, self.paths.economy)
        preview = place.previews.get(question)
        if preview is None or not preview.numbers.fit(segment.numbers):
            if not self.paths.pays(path):
                return True
            preview = self._trace(segment, path, question)
            place.previews = {**place.previews, question: preview}
        if preview is not None and preview.draft.program is None:
            preview.draft.warm(seconds)
        return preview is not None

    def _trace(self, segment: Segment, path: Path, question: Question) -> Preview | None:
        from .drafts import Draft
        from .plan import Preview, Script

        is_check, slots = question
        script = Script(segment.log(), segment.externals, segment.numbers, segment.calls)
        preview = Preview(script, slots, path.family.varying)
        if not is_check and (
            any(map(_copies, preview.uses)) or not _is_total(*preview.graph.results)
        ):
            return None
        preview.draft = Draft(preview.graph, path, path.family, self.paths)
        return preview


def question_for(segment: Segment, tensors: Sequence[Tensor], is_check: bool) -> Question | None:
    """None unless they are all yet to be computed, in a step of training."""
    slots = [x._slot for x in tensors]
    if not all(type(x) is Slot and x.is_lazy and x.trie is segment.trie for x in slots):
        return None
    if not is_check and not all(x.kind.history and x.kind.view is x.memory is None for x in slots):
        return None
    return (is_check, tuple([x.number for x in slots])) if segment.place.records else None


def pin(total: Tensor, value: Tensor) -> None:
    total._cell.replace(copy(Value(value._read())).array)


def _would_pay(segment: Segment, path: Path) -> bool:
    assert segment.asked is not None
    (place, question), end = segment.asked, segment.end
    if place is not end or end.previews.get(question, True) is None:
        return False
    is_usual = path.continued >= max(EVIDENCE, path.visits // 2 - 2)
    again = (1 - SAVED) * (end.seconds - PRIMITIVE * end.primitives)
    is_early = len(segment.glimpsed) < (MOST if question[0] else MOST_READS)
    is_steady = path.family.members < FEWEST_MEMBERS
    return is_usual and is_early and is_steady and again < CUT + LEFTOVER * end.externals


def _judge(place: Place, question: Question, is_hit: bool) -> None:
    if (preview := place.previews[question]) is not None:
        preview.score = min(preview.score + (1 if is_hit else -1), 100 * MISSES)
        if preview.score < -MISSES:
            place.previews, place.opens = {**place.previews, question: None}, None


def _copies(op: Op) -> bool:
    """Whether it may pass on an operand as it is, as `stack` does. `pin` would miss that copy."""
    return op.kind is not Kind.ELEMENTWISE or op.name in CHOICES or op.name in ("copy", "cast")


def _is_total(op: Op) -> bool:
    """Whether a number comes from larger tensors only by adding up. A maximum could be sought."""
    seen, stack = {op}, [op]
    while stack:
        op = stack.pop()
        if op.kind is None or (op.name in ("sum", "matmul") and op.size == 1):
            continue
        if op.size > 1 or op.name in CHOICES or op.kind not in (Kind.ELEMENTWISE, Kind.VIEW):
            return False
        stack += [x for x in op.sources if x not in seen]
        seen.update(op.sources)
    return True
