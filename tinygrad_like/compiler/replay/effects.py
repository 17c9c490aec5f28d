"""What a step leaves behind, other than its writes: its result, gradients and changed tensors."""

from __future__ import annotations

import functools
from typing import Any

from ...core.dtypes import Array
from ...core.node import Node, history
from ...core.primitive import Primitive
from ...core.tape import Op
from ..capture.externals import External
from ..capture.tensors import Capture
from ..history.described import Histories
from ..history.template import Pass
from ..ledger import ledger
from ..runtime.blocks import Blocks
from ..runtime.kept import Kept, LazyGradient
from ..runtime.program import Program
from .outputs import Fresh, Outputs
from .returned import builder, tensors_in


class Effects:
    """Made from a finished capture. The program has to compute `results` and `kept`.

    Tensors are known by their position in a call's list, which starts with the externals.
    `lasting` gives the position of each input that is neither written nor shared with NumPy.
    """

    def __init__(
        self,
        capture: Capture,
        externals: list[External],
        returned: Any,
        lasting: dict[Op, int],
        arenas: Blocks,
    ) -> None:
        numbered = list(enumerate(externals))
        gradients = {i: x.tensor._grad for i, x in numbered if x.grad_is_replaced}
        moved = {i: x.tensor.detach() for i, x in numbered if x.has_moved}
        exposed = [*tensors_in(returned, capture.guards), *moved.values(), *gradients.values()]
        outputs = Outputs(capture, externals, [each for each in exposed if each is not None])
        self.build = builder(returned, capture.guards, outputs.position)
        self.switches = [(i, x.node is None) for i, x in numbered if x.has_switched]
        self.moves = [(i, outputs.position(tensor)) for i, tensor in moved.items()]
        self.lazy_gradients: list[tuple[int, LazyGradient]] = []
        self.gradients: list[tuple[int, int | None]] = []
        for i, gradient in gradients.items():
            if gradient is None:
                self.gradients.append((i, None))
            elif outputs.is_alone(gradient) and not gradient.requires_grad:
                self.lazy_gradients.append((i, LazyGradient(capture.op_of(gradient._read()))))
            else:
                self.gradients.append((i, outputs.position(gradient)))
        self.recipes, self.results = outputs.recipes, outputs.results

        needs = [op for _, gradient in self.lazy_gradients for op in gradient.needs]
        self.histories = _histories(capture, outputs, arenas)
        if self.histories is not None:
            self.live = [self.histories.positions[node] for node in outputs.live]
            self.histories.positions = {}  # which would keep the captured graph alive
            needs += self.histories.spent.needs + self.histories.live.whole.needs
        self.held = {op: lasting[op] for op in needs if op in lasting}
        self.kept = [op for op in dict.fromkeys(needs) if op not in lasting]

    @property
    def are_plain(self) -> bool:
        """Whether they are only gradients, and new tensors that cannot be differentiated."""
        others = self.histories or self.switches or self.moves
        return not others and all(type(recipe) is Fresh for recipe in self.recipes)

    def apply(self, made: list[Any], results: list[Array], kept: Kept) -> None:
        """Afterwards `build(made)` gives what the step returns."""
        for position, wanted in self.switches:
            made[position].requires_grad = wanted
        live: list[Node] = []
        if self.histories is not None:
            nodes = self.histories.build(made, kept.read, kept.read)
            live = [nodes[position] for position in self.live]
        for recipe in self.recipes:
            made.append(recipe(made, results, live))
        for position, source in self.moves:
            made[position].data = made[source]
        for position, gradient in self.lazy_gradients:
            made[position]._grad = gradient, kept
        for position, given in self.gradients:
            made[position]._grad = None if given is None else made[given]


def _histories(capture: Capture, outputs: Outputs, arenas: Blocks) -> Histories | None:
    """Of the outputs that eager code may go on to differentiate, as with `compile(model)`."""
    for node in history(outputs.live, since=capture.start):
        is_function = not (node.op is None or isinstance(node.op, Primitive))
        if node not in outputs.outside and (node.hooks or is_function):
            what = "a hook" if node.hooks else f"the Function {node.name}"
            capture.verdict.refuse(f"{what} would have to run after the step has returned", "")
    if not (outputs.live and capture.verdict.is_open):
        return None
    return Histories(capture, outputs.live, outputs.outside, functools.partial(_natively, arenas))


def _natively(arenas: Blocks, each: Pass, inputs: list[Array]) -> list[Array]:
    if each.program is None:
        each.program = Program(each.graph(inputs), arenas)
    ledger.native += len(each.part.steps)
    return each.with_program(each.program, inputs)
