"""Activation checkpoints: a part of a model runs again in `backward`, in place of being kept.

    x -> linear -> gelu -> linear -> y       is kept as       x, weights -> Checkpoint -> y

The part runs as usual. Its graph then shows which older nodes it has used, its *ends*, and is
dropped for one node that leads to those. That node builds the graph again, and goes back through it
as far as the ends. So the weights are a part of the outer graph, and `autograd.grad`, hooks and
second derivatives find them as they would without a checkpoint.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from ..autograd.context import FunctionCtx, Saved
from ..autograd.function import Function
from ..autograd.trees import tensors_in
from ..core.backward import Sweep
from ..core.grad_mode import GradMode
from ..core.modes import graph_is_kept, settle, state
from ..core.node import Node, history, next_sequence_number
from ..core.primitive import Value
from ..core.primitives.shape import unbroadcast
from ..core.tensor import Origin, Tensor, wrap
from ..core.writes import accumulate
from ..ops.random import default_generator, fork_rng

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]

Context = AbstractContextManager[Any]
_CURE = "it has to do the same both times, so pass it what changes as an argument"


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it ran again."""


def noop_context_fn() -> tuple[Context, Context]:
    return nullcontext(), nullcontext()


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Context, Context]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only its arguments. `backward` calls it again.

    With `preserve_rng_state`, both calls get the same draws from the default generator.
    `context_fn()` gives two context managers, one for each call. The other options change nothing:
    for either `use_reentrant`, gradients are those of the plain call.
    """
    if not state.grad_enabled or graph_is_kept():  # `vmap`, diagrams and checks need the graph
        return function(*args, **kwargs)
    settle("a checkpoint")  # so that the nodes of earlier work are older than `start`
    first, second = context_fn()
    rerun = _Rerun(function, (args, kwargs), second, preserve_rng_state)
    start = next_sequence_number()
    with first:
        result = function(*args, **kwargs)
    rerun.stand_in_for(tensors_in(result), start)
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers in turn, in so many segments. Each but the last is a `checkpoint`."""
    layers = list(functions)
    if not 1 <= segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: got {segments} segments, needs 1 to {len(layers)}, "
            "the number of layers"
        )
    size = len(layers) // segments
    last = size * (segments - 1)
    for start in range(0, last, size):
        segment = layers[start : start + size]
        input = checkpoint(_in_turn, segment, input, preserve_rng_state=preserve_rng_state)
    return _in_turn(layers[last:], input)


def _in_turn(layers: list[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


class _Rerun:
    """All that it takes to make a call again."""

    def __init__(
        self, function: Callable[..., Any], arguments: Any, context: Context, same_draws: bool
    ) -> None:
        self.function, self.context, self.deferrer = function, context, state.deferrer
        self.arguments = _replaced(arguments, Tensor, lambda x: Saved(x, None))
        self.rewind = default_generator._checkpoint() if same_draws else None

    def stand_in_for(self, results: list[Tensor], start: float) -> None:
        """Give the results one node in place of their graph, which began at `start`."""
        self.start, self.shapes = start, [x._shape for x in results]
        distinct = {id(x): i for i, x in enumerate(results) if self._is_new(x)}
        self.positions = list(distinct.values())
        outputs = [results[i] for i in self.positions]
        if not outputs:
            return
        # Results that are views of one tensor have to go on seeing each other's writes.
        users = Counter(id(_base(x)) for x in outputs)
        views = [
            i for i in self.positions if results[i]._origin and users[id(_base(results[i]))] > 1
        ]
        bases = {id(_base(results[i])): i for i in views}
        self.hidden = [i for base, i in bases.items() if base not in distinct]
        outputs = self._outputs(results)
        nodes = history([x._node for x in outputs if x._node], start, lambda x: x.sources())
        sources = dict.fromkeys(source for node in nodes for source in node.sources())
        self.ends = [x for x in sources if x and (x.seq < start or x.op is None)]
        outlines = [wrap(np.broadcast_to(np.zeros((), x.dtype), x.shape), x) for x in self.ends]
        self.outputs = tuple(outputs)
        linked = Checkpoint.apply(self, *outlines)
        del self.outputs  # they keep the node, which keeps this
        origins = [(results[i], _base(results[i])) for i in views]
        for output, new in zip(outputs, linked, strict=True):
            output._continue_as(new._node, None)
        for view, base in origins:
            view._origin = Origin(base, recorded=True)
        self.end = next_sequence_number()

    def _outputs(self, results: list[Tensor]) -> list[Tensor]:
        return [results[i] for i in self.positions] + [_base(results[i]) for i in self.hidden]

    def _is_new(self, x: Tensor) -> bool:
        """A view of an older tensor holds no memory, and has to go on following that tensor."""
        x._history()
        node = x._node and _base(x)._node
        return node is not None and node.op is not None and node.seq >= self.start

    def gradients(self, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Those of the ends, from those of the outputs."""
        lifted = state.grad_enabled or bool(state.watchers)
        sweep = _ToEnds(self.ends, (self.start, self.end, next_sequence_number()), lifted)
        for node, seed in zip(self._nodes(), seeds, strict=True):
            if node is not None and seed is not None:
                sweep.send(node, seed._value() if sweep.lifted else seed._value().array)
        for node, gradient in sweep.run(None, keep=True).items():  # the call's own `retain_grad`
            if node.owner is not None and (owner := node.owner()) is not None:
                accumulate(owner, _value(gradient))
        found = [None if x is None else _value(x) for x in sweep.reached.values()]
        return [None if x is None else wrap(x.array, x.node) for x in found]

    def _nodes(self) -> list[Node | None]:
        """Make the call again. Returns the histories of its outputs."""
        args, kwargs = _replaced(self.arguments, Saved, lambda x: x.restore(None))
        with fork_rng(enabled=self.rewind is not None), self._deferring(), GradMode(True):
            if self.rewind is not None:
                self.rewind()
            with self.context:
                results = tensors_in(self.function(*args, **kwargs))
        if (shapes := [x._shape for x in results]) != self.shapes:
            raise CheckpointError(
                f"checkpoint: the function gave shapes {self.shapes}, and then {shapes}; {_CURE}"
            )
        return [x._history() for x in self._outputs(results)]

    @contextmanager
    def _deferring(self) -> Iterator[None]:
        """The backward pass around it is not deferred, but the call is if it was the first time."""
        outer = state.deferrer
        if self.deferrer is state.engine and not state.eager_depth:
            state.deferrer = self.deferrer
        try:
            yield
        finally:
            state.deferrer = state.deferrer and outer


class Checkpoint(Function):
    """The node that stands for a dropped graph. Its arguments are that graph's ends."""

    @staticmethod
    def forward(ctx: FunctionCtx, rerun: _Rerun, *_ends: Tensor) -> Any:
        ctx.rerun = rerun
        ctx.set_materialize_grads(False)
        return rerun.outputs

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor | None) -> Any:
        return None, *ctx.rerun.gradients(gradients)


class _ToEnds(Sweep):
    """A backward pass that stops short of the ends. Their hooks are for the outer pass to run.

    `times` are the start and the end of the first call, and the start of the second. It goes
    through the nodes of both, as the first may have filled a cache.
    """

    def __init__(self, ends: list[Node], times: tuple[float, float, float], lifted: bool) -> None:
        super().__init__(lifted)
        self.start, self.end, self.restart = times
        self.reached: dict[Node, Any] = dict.fromkeys(ends)

    def send(self, node: Node, gradient: Any) -> None:
        if node in self.reached:
            held = self.reached[node]
            if gradient.shape != node.shape:
                gradient = unbroadcast(gradient, node.shape)
            self.reached[node] = gradient if held is None else held + gradient
        elif node.seq < self.start or self.end < node.seq < self.restart:
            raise CheckpointError(
                f"checkpoint: when it ran again, the function used a tensor of shape {node.shape} "
                f"that it had not used before, or that needed no gradient then; {_CURE}"
            )
        else:
            super().send(node, gradient)


def _base(x: Tensor) -> Tensor:
    return x._origin.base if x._origin else x


def _value(gradient: Any) -> Value:
    return gradient if type(gradient) is Value else Value(np.asarray(gradient))


def _replaced(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Plain containers are copied, as the caller may go on to change them. Others are kept."""
    if type(tree) in (tuple, list):
        return type(tree)(_replaced(each, kind, change) for each in tree)
    if type(tree) is dict:
        return {key: _replaced(each, kind, change) for key, each in tree.items()}
    return change(tree) if isinstance(tree, kind) else tree
