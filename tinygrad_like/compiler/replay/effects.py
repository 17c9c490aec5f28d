"""What a step leaves behind, other than its writes: its result, gradients and changed tensors."""

from __future__ import annotations

from typing import Any

from ...core.dtypes import Array
from ...core.node import Node
from ...core.tape import Op
from ..capture.externals import External
from ..capture.tensors import Capture
from ..runtime.blocks import Blocks
from ..runtime.kept import Kept, LazyGradient
from .history import histories_of
from .outputs import Outputs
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
        self.histories = histories_of(capture, outputs.live, outputs.outside, arenas)
        needs += [op for history in self.histories for op in history.needs]
        self.held = {op: lasting[op] for op in needs if op in lasting}
        self.kept = [op for op in dict.fromkeys(needs) if op not in lasting]

    def apply(self, made: list[Any], results: list[Array], kept: Kept) -> Any:
        """Returns what the step returns."""
        for position, wanted in self.switches:
            made[position].requires_grad = wanted
        live: dict[int, Node] = {}
        for history in self.histories:
            history.add_nodes(made, live, kept)
        for recipe in self.recipes:
            made.append(recipe(made, results, live))
        for position, source in self.moves:
            made[position].data = made[source]
        for position, gradient in self.lazy_gradients:
            made[position]._grad = gradient, kept
        for position, given in self.gradients:
            made[position]._grad = None if given is None else made[given]
        return self.build(made)
