"""Operations whose derivative the user writes.

`forward` and `backward` are ordinary tensor code, so watchers see the primitives inside them.
The graph gets one node for the call. With several differentiable outputs that node has no array
of its own, and each output has a node that leads to it.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.dtypes import FLOATS, Array, Shape
from ..core.grad_mode import GradMode
from ..core.modes import UsersCall, graph_is_kept, state
from ..core.node import Node
from ..core.primitive import SMALL, Value
from ..core.primitives.elementwise import cast
from ..core.tensor import Tensor, wrap
from ..core.writes import write
from .context import FunctionCtx, Saved

_NOTHING = np.empty(0)


class Function:
    """Subclass this, write `forward` and `backward` as static methods, and call `apply`.

        class Exp(Function):
            @staticmethod
            def forward(ctx, x):
                y = x.exp()
                ctx.save_for_backward(y)
                return y

            @staticmethod
            def backward(ctx, grad):
                (y,) = ctx.saved_tensors
                return grad * y

    `backward` gets a gradient for each output, and returns one, or None, for each argument.
    If you define `setup_context(ctx, inputs, output)`, then `forward` takes no `ctx`.
    """

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        raise RuntimeError(f"{name}: a Function is not called, but applied: {name}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record the call if an argument requires a gradient."""
        if not hasattr(cls, "forward"):
            raise NotImplementedError(f"{cls.__name__}: needs a static method `forward`")
        if hasattr(cls, "setup_context"):
            args = _by_position(cls.forward, args, kwargs)
        elif kwargs:
            raise TypeError(f"{cls.__name__}.apply takes no keyword arguments, got {list(kwargs)}")
        outer = state.call
        if outer is None:
            call = UsersCall()
            call.name, state.call = cls.__name__, call
        try:
            result = Application(cls, args).run(args)
            for watcher in state.watchers if outer is None else ():
                watcher.on_result(call, args, result)
            return result
        finally:
            state.call = outer


def _by_position(
    forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    bound = inspect.signature(forward).bind(*args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"{forward.__qualname__}: {list(bound.kwargs)} cannot be keyword-only")
    return bound.args


class Application:
    """One call of a Function. Its node keeps it in `params`, so both are freed together."""

    def __init__(self, function: type[Function], args: tuple[Any, ...]) -> None:
        self.function = function
        self.name = function.__name__
        self.positions = [i for i, arg in enumerate(args) if isinstance(arg, Tensor)]
        self.others = [None if isinstance(arg, Tensor) else arg for arg in args]
        self.ctx = FunctionCtx(tuple(isinstance(x, Tensor) and x.requires_grad for x in args))
        self.outlines: list[tuple[Shape, Any] | None] = []  # of each output that is a tensor
        self.outputs: dict[int, weakref.ref[Node]] = {}  # of each that is differentiable
        self.arrays: dict[int, Array] = {}  # of each tensor, if a watcher keeps the graph
        self.parents: list[Node | None] = []
        self._node: weakref.ref[Node]

    def arguments(self, tensors: Sequence[Any]) -> list[Any]:
        """The arguments of the call, with these in place of its tensors."""
        args = list(self.others)
        for position, tensor in zip(self.positions, tensors, strict=True):
            args[position] = tensor
        return args

    def run(self, args: tuple[Any, ...]) -> Any:
        ctx, function = self.ctx, self.function
        recording = state.grad_enabled and any(ctx.needs_input_grad)
        inputs = [args[position]._value() for position in self.positions] if recording else []
        with GradMode(False):
            if hasattr(function, "setup_context"):
                result = function.forward(*args)
                function.setup_context(ctx, args, result)
            else:
                result = function.forward(ctx, *args)
        results = list(result) if isinstance(result, tuple) else [result]
        if not all(_among(each, args) and _among(each, results) for each in ctx._dirty):
            raise RuntimeError(f"{self.name}: mark_dirty needs inputs that forward also returns")
        tracked = self._record(args, inputs, results) if recording else {}
        for index, each in enumerate(results):
            if isinstance(each, Tensor):
                results[index] = self._hand_over(each, tracked.get(index))
        ctx._to_save = ctx._dirty = ctx._non_differentiable = ()
        return tuple(results) if isinstance(result, tuple) else results[0]

    def _record(
        self, args: tuple[Any, ...], inputs: list[Value], results: list[Any]
    ) -> dict[int, Value]:
        """Add the call to the graph. Returns the differentiable outputs by position."""
        ctx, kept = self.ctx, graph_is_kept()
        arrays = {i: x._value().array for i, x in enumerate(results) if isinstance(x, Tensor)}
        tracked = [
            index
            for index, array in arrays.items()
            if array.dtype.kind in FLOATS and not _among(results[index], ctx._non_differentiable)
        ]
        if not tracked:
            return {}
        self.outlines = [
            (arrays[i].shape, arrays[i].dtype) if i in arrays else None for i in range(len(results))
        ]
        self.arrays = arrays if kept else {}
        self.parents = [each.node for each in inputs]
        held = [each.array if kept or each.node is None else each.node for each in inputs]
        out = arrays[tracked[0]] if len(tracked) == 1 else _NOTHING
        node = _node(_Backward(self.name), held, self.parents, {"application": self}, out)
        self._node = weakref.ref(node)
        nodes = {i: node if len(tracked) == 1 else self._pick(i, arrays[i]) for i in tracked}
        self.outputs = {index: weakref.ref(each) for index, each in nodes.items()}
        made = {
            id(results[index]): index
            for index in tracked
            if _among(results[index], ctx._dirty) or not _among(results[index], args)
        }
        ctx._saved = [None if x is None else Saved(x, made.get(id(x))) for x in ctx._to_save]
        for each in dict.fromkeys([node, *nodes.values()]):
            for watcher in state.watchers:
                watcher.on_node(each)
        return {index: Value(arrays[index], each) for index, each in nodes.items()}

    def _hand_over(self, result: Any, value: Value | None) -> Any:
        """The tensor that the caller gets for one that `forward` returned."""
        if _among(result, self.ctx._dirty):
            if value is not None:
                write(result, wrap(value.array, value.node), self.name)
            return result
        if value is not None:
            return wrap(value.array, value.node)
        return result.detach() if result.requires_grad else result

    def _pick(self, index: int, out: Array) -> Node:
        node = self._node()
        assert node is not None
        picked = _node(Pick(self.name), [node], [node], {"output": index}, out)
        picked.call = node.call
        return picked

    def output_node(self, index: int) -> Node:
        """The history of an output. It is made again if nothing has kept it."""
        node = self.outputs[index]()
        if node is None:
            outline = self.outlines[index]
            assert outline is not None
            node = self._pick(index, self.arrays.get(index, np.zeros(*outline)))
            self.outputs[index] = weakref.ref(node)
            for watcher in state.watchers:
                watcher.on_node(node)
        return node

    def backward(self, gradients: dict[int, Value]) -> list[Value | None]:
        """The gradient of each tensor argument, from those of the outputs by position."""
        if not hasattr(self.function, "backward"):
            raise NotImplementedError(f"{self.name}: needs a static method `backward`")
        ctx = self.ctx
        given: list[Tensor | None] = []
        for index, outline in enumerate(self.outlines):
            if index in gradients:
                given.append(wrap(gradients[index].array, gradients[index].node))
            else:
                given.append(wrap(np.zeros(*outline)) if outline and ctx._materialize else None)
        outer, ctx._running = ctx._running, self
        try:
            returned = self.function.backward(ctx, *given)
        finally:
            ctx._running = outer
        results = list(returned) if isinstance(returned, tuple) else [returned]
        count = len(self.others)
        if len(results) < count or any(each is not None for each in results[count:]):
            raise RuntimeError(
                f"{self.name}.backward returned {len(results)} gradients, needs {count}: "
                "one for each argument of forward, with None where there is no gradient"
            )
        for position, each in enumerate(results):
            if each is not None and position not in self.positions:
                raise RuntimeError(
                    f"{self.name}.backward returned a gradient for argument {position}, "
                    "which is not a tensor and needs None"
                )
        pairs = zip(self.positions, self.parents, strict=True)
        return [self._fitted(results[position], position, parent) for position, parent in pairs]

    def _fitted(self, gradient: Any, position: int, parent: Node | None) -> Value | None:
        """A returned gradient in its argument's dtype. It may still have a broadcast shape."""
        if gradient is None or parent is None:
            return None
        if not isinstance(gradient, Tensor):
            raise TypeError(
                f"{self.name}.backward returned {type(gradient).__name__} for argument "
                f"{position}, needs a tensor or None"
            )
        value = gradient._value()
        sizes = zip(reversed(parent.shape), reversed(value.shape), strict=False)
        if value.ndim < parent.ndim or any(need not in (1, got) for need, got in sizes):
            raise RuntimeError(
                f"{self.name}.backward returned a gradient of shape {value.shape} for argument "
                f"{position}, needs {parent.shape}"
            )
        return value if value.dtype == parent.dtype else cast(value, dtype=parent.dtype)


def _among(tensor: Any, others: Sequence[Any]) -> bool:
    return any(tensor is other for other in others)


def _node(op: Any, args: Any, parents: Any, params: dict[str, Any], out: Array) -> Node:
    node = Node(op, args, parents, params, out)
    if not graph_is_kept():
        node.out = out.copy() if out.size <= SMALL else None
    return node


def application_of(node: Node) -> Application | None:
    """The call of a custom Function that made this node, if one did."""
    return node.params.get("application") if isinstance(node.op, _Backward) else None


class Gradients(Value):
    """The gradients of several outputs by position. The backward loop only adds these up."""

    __slots__ = ("parts",)

    def __init__(self, parts: dict[int, Value]) -> None:
        super().__init__(_NOTHING)
        self.parts = parts

    def __add__(self, other: Gradients) -> Gradients:
        return Gradients(self.parts | other.parts)  # an output has one node, which sends once


def by_output(node: Node, gradient: Value) -> dict[int, Array]:
    """The gradient of a node, by the positions of the outputs that it belongs to."""
    if isinstance(gradient, Gradients):
        return {position: part.array for position, part in gradient.parts.items()}
    application = application_of(node)
    return dict.fromkeys(application.outputs if application else [0], gradient.array)


def _lifted(gradient: Any) -> Value:
    return gradient if isinstance(gradient, Value) else Value(np.asarray(gradient))


class _Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def release(self, node: Node) -> None:
        node.free()


class _Backward(_Named):
    """The operation of a Function's node."""

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        application: Application = node.params["application"]
        if isinstance(gradient, Gradients):
            results = application.backward(gradient.parts)
        else:
            results = application.backward(dict.fromkeys(application.outputs, _lifted(gradient)))
        return [
            None if parent is None or each is None else each if lifted else each.array
            for each, parent in zip(results, wanted, strict=True)
        ]


class Pick(_Named):
    """The operation of one output among several."""

    def backward(
        self, node: Node, gradient: Any, wanted: Sequence[Node | None], lifted: bool
    ) -> Sequence[Any]:
        return [Gradients({node.params["output"]: _lifted(gradient)})]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` that cannot itself be differentiated, so that trying is an error."""

    @functools.wraps(backward)
    def marked(ctx: FunctionCtx, *gradients: Any) -> Any:
        application = ctx._running
        if application is None or not state.grad_enabled:
            with GradMode(False):
                return backward(ctx, *gradients)
        # The result depends on the arguments of `forward` too, however it has saved them.
        inputs = [wrap(np.zeros(x.shape, x.dtype), x) for x in application.parents if x is not None]
        compute = functools.partial(backward, ctx, *gradients)
        return OnceDifferentiable.apply(application.name, compute, *gradients, *inputs)

    return marked


class OnceDifferentiable(Function):
    """Stands in the graph for a backward pass that was not recorded."""

    @staticmethod
    def forward(ctx: FunctionCtx, name: str, compute: Callable[[], Any], *_sources: Any) -> Any:
        ctx.name = name
        return compute()

    @staticmethod
    def backward(ctx: FunctionCtx, *_gradients: Any) -> Any:
        raise RuntimeError(
            f"{ctx.name}.backward is marked with @once_differentiable, "
            "and cannot be differentiated twice"
        )
