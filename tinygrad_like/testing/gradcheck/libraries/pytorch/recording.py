"""Notes one run of a PyTorch function: its Functions, its other calls, and its cuts."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge

from .....autograd.trees import leaves, mapped, named_leaves
from .....core.dtypes import Array
from .....core.source import user_line
from ...naming import Input, named_inputs
from ...operations import Operation
from ...recording import Cut, Recording, nudged
from ...subject import BackwardFailed, Subject, joined
from .sandbox import is_plain, name_of

if TYPE_CHECKING:
    from .subject import TorchSubject

# `Function.apply` ends in `super().apply`. So what stands there sees each call, also through a
# name that was bound long before, as in `swish = Swish.apply`.
_BASE = torch.autograd.Function.__mro__[1]
_PATCHING = threading.RLock()
_CUTS = {
    "detach": "detach() or .data",
    "detach_": "detach() or .data",
    "data": "detach() or .data",
    "item": "item()",
    "tolist": "tolist()",
    "numpy": "numpy()",
    "__float__": "float()",
    "tensor": "torch.tensor()",
    "new_tensor": "new_tensor()",
}
_COMPARISONS = ("eq", "ne", "__eq__", "__ne__")


class TorchRecording(Recording):
    """The sandbox hands it each call of a function, and inside `with` it gets each `apply`."""

    subject: TorchSubject

    def __init__(self, subject: TorchSubject, cotangent: Array) -> None:
        super().__init__(subject, cotangent)
        self.marked: dict[int, Any] = {}  # the outputs that are declared not differentiable
        self.calls: list[_Call] = []
        self.live: dict[Any, bool] = {}  # whether a node depends on the inputs
        self.registered: Any = None  # what `register_autograd` was given, for the running call
        self.depth = 0  # of Functions inside each other; the backward pass counts as one

    def run(self) -> Recording:
        subject = self.subject
        with subject.held(subject.point) as arrays, subject.run(arrays, self) as outputs:
            with self._inside():
                parts = subject.outputs.split(self.cotangent)
                self.gradient = subject.pulled(lambda: subject.pull(outputs, parts))
            subject.sandbox.watcher = None
        calls = [call for call in self.calls if call.got and call.edges]
        self.operations = [call for call in calls if not call.is_nested]
        self.nested = [call for call in calls if call.is_nested]
        self.is_hooked |= any(x._backward_hooks for x in subject.tensors.values())
        nodes = [[edge.node for edge in call.edges] for call in self.calls if not call.is_nested]
        self.is_one_operation = nodes == [self._leaves]
        return self

    def __enter__(self) -> None:
        thread, recording = threading.get_ident(), self
        self.subject.sandbox.watcher = None
        self._leaves = [get_gradient_edge(x).node for x in self.subject.tensors.values()]
        self.subject.sandbox.watcher = self
        self.live = dict.fromkeys(self._leaves, True)

        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            run = super(_BASE, function).apply  # type: ignore[misc]
            if threading.get_ident() != thread:
                return run(*args, **kwargs)
            return recording._apply(function, run, args, kwargs)

        _PATCHING.acquire()
        self._patched = vars(_BASE).get("apply")
        _BASE.apply = classmethod(apply)

    def __exit__(self, *_: object) -> None:
        if self._patched is None:
            del _BASE.apply
        else:
            _BASE.apply = self._patched
        _PATCHING.release()

    @contextmanager
    def _inside(self) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1

    def _apply(self, function: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with self._inside():
            if not (torch.is_grad_enabled() and _tracked(args)):
                return run(*args, **kwargs)
            if function.__name__.startswith("GeneratedBackwardFor_"):  # by `torch.library`
                self.registered = inspect.getclosurevars(function.backward).nonlocals.get("info")
                return run(*args, **kwargs)
            rule = function.backward if function.vjp is _BASE.vjp else function.vjp
            call = _Call(
                self, function.__name__, function.apply, args, kwargs, rule, self.depth > 1
            )
            result = run(*args, **kwargs)
            call.listen(result)
            floats = [y for y in _tensors(result) if y.is_floating_point()]
            self.marked |= {id(y): y for y in floats if not y.requires_grad}
            return result

    def call(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        name, tracked = name_of(func), _tracked((args, kwargs))
        if self.depth or not tracked or func is torch.autograd.grad and kwargs["create_graph"]:
            return func(*args, **kwargs)
        if name in ("register_hook", "register_post_accumulate_grad_hook"):
            self.hooks.append(user_line())
        if name in _CUTS or func is torch.autograd.grad:
            self._cut(_how_it_cuts(func), tracked)
            return func(*args, **kwargs)
        if func.__name__ == "__get__" and name not in ("T", "mT", "H", "mH", "real"):
            return func(*args, **kwargs)
        call = _Call(self, name, func, args, kwargs, None, False)
        self.registered = None
        with self._inside():
            result = func(*args, **kwargs)
        call.rule = getattr(self.registered, "_backward_fn", None)
        if name in _COMPARISONS and isinstance(result, torch.Tensor):
            if (result == ("eq" in name)).any():
                self.equalities.append(user_line())
        elif torch.is_grad_enabled():
            call.listen(args[0] if name == "__setitem__" else result)
        elif any(y.is_floating_point() for y in _tensors(result)):
            self._cut(_how_it_cuts(func), tracked)
        return result

    def _cut(self, how: str, tensors: list[Any]) -> None:
        with torch.enable_grad():
            edges = {(get_gradient_edge(x), x.shape, x.dtype, x.device) for x in tensors}
        self.cuts.setdefault(Cut(how, user_line()), set()).update(edges)

    def is_live(self, start: Any) -> bool:
        """Whether a node depends on the inputs."""
        stack = [start]
        while stack:
            node = stack[-1]
            parents = [] if node in self.live else _parents(node)
            if unknown := [each for each in parents if each not in self.live]:
                stack += unknown
            else:
                self.live.setdefault(stack.pop(), any(self.live[each] for each in parents))
        return self.live[start]

    def send_back(self, roots: Callable[[TorchRecording], list[tuple[Any, Any]]]) -> Array:
        """What reaches the inputs from roots in a fresh run, which makes the same calls."""
        subject, again = self.subject, TorchRecording(self.subject, self.cotangent)
        with subject.held(subject.point) as arrays, subject.run(arrays, again), again._inside():
            return subject.pulled(lambda: subject.backward(roots(again)))

    def reaches(self, cut: Cut, inputs: Array) -> bool:
        def roots(again: TorchRecording) -> list[tuple[Any, Any]]:
            return [
                (edge, torch.rand(shape, dtype=dtype, device=device))
                for edge, shape, dtype, device in again.cuts.get(cut, ())
            ]

        try:
            return bool(self.send_back(roots)[inputs].any())
        except BackwardFailed:  # `grad` has freed what lies behind the cut
            return True

    def nudge(self, cut: Cut, share: float) -> Any:
        return _Nudge(cut, share)


class _Nudge:
    """Changes by a small share the values that go on without a history from one cut."""

    def __init__(self, cut: Cut, share: float) -> None:
        self.cut, self.share = cut, share

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def call(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        is_here = user_line() == self.cut.line and _how_it_cuts(func) == self.cut.how
        if is_here and _tracked((args, kwargs)) and not _tracked(result):
            return mapped(self._nudged, result) if type(result) is not torch.Size else result
        return result

    def _nudged(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            return torch.tensor(nudged(x.double().numpy(force=True), self.share)).to(x)
        if isinstance(x, float) or (isinstance(x, np.ndarray) and x.dtype.kind == "f"):
            return nudged(np.asarray(x), self.share)[()]
        return x


class _Call(Operation):
    """Made just before the call, which may write to its arguments."""

    recording: TorchRecording

    def __init__(
        self,
        recording: TorchRecording,
        name: str,
        func: Callable[..., Any],
        args: Any,
        kwargs: Any,
        rule: Callable[..., Any] | None,
        is_nested: bool,
    ) -> None:
        package, _, namespace = (getattr(func, "__module__", None) or "").partition("._ops.")
        if is_extension := package == "torch" and namespace not in ("", "aten"):
            name = f"{namespace}::{name.removesuffix('.default')}"
        # The Functions of `torch.nn` serve a module's hooks, and are not to blame.
        is_own = getattr(rule, "__module__", "").startswith("torch.nn.")
        custom = is_extension or (rule is not None and not is_own)
        is_wrapper = getattr(rule, "__module__", "").startswith("torch.")  # as `vmap` makes
        super().__init__(recording, name, user_line(), custom, None if is_wrapper else rule)
        recording.is_hooked |= is_own
        self.func, self.is_nested, self.number = func, is_nested, -1
        self.got: dict[int, Array] = {}  # by each output
        self.gradients: Any = None  # of the tensors among the arguments
        self.edges: list[Any] = []  # of those that depend on the inputs
        self.slots: list[int] = []  # their numbers among the tensors
        self.count = 0
        self.originals: list[tuple[Any, int]] = []  # of those, each with its version
        self.copies: dict[int, Any] = {}  # by the id of the original
        self.args, self.kwargs = mapped(self._copy, (args, kwargs))

    def _copy(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        self.count += 1
        with torch.enable_grad():
            edge = get_gradient_edge(x) if _tracked(x) else None
        if edge is None or not (self.is_nested or self.recording.is_live(edge.node)):
            return x if x.is_leaf and self.custom else x.detach().clone()
        self.edges.append(edge)
        self.slots.append(self.count - 1)
        self.originals.append((x, x._version))
        copy = x.detach().clone().requires_grad_()
        self.copies.setdefault(id(x), copy)
        return copy

    def listen(self, result: Any) -> None:
        """Ask for the gradients that the call will get and give."""
        self.outputs = [i for i, y in enumerate(leaves(result)) if _tracked(y) and y.grad_fn]
        self.writes = any(x._version != version for x, version in self.originals)
        if not self.outputs:
            return
        self.number = len(self.recording.calls)
        self.recording.calls.append(self)
        for i in self.outputs:
            y = leaves(result)[i]
            y.grad_fn.register_prehook(functools.partial(self._hear, i, y.output_nr))
        if self.custom and not self.is_nested:
            y.grad_fn.register_hook(lambda given, _: setattr(self, "gradients", given))

    def _hear(self, output: int, number: int, gradients: Any) -> None:
        if not self.is_nested:
            self.recording.running = self
        if (g := gradients[number]) is not None and is_plain(g):
            self.got[output] = self.recording.subject.to_numpy(g.to_dense()).copy()

    def _alone(self) -> Subject:
        found = named_inputs(self.func, self.args)
        found += [Input(name, x, "argument") for name, x in self.kwargs.items()]
        tensors = [each for each in found if isinstance(each.value, torch.Tensor)]
        # An ODE solver gets parameters as arguments, and uses them through a closure.
        inputs, aliases = [tensors[i] for i in self.slots], self.copies if self.custom else {}
        return self.recording.subject.alike(self._again, inputs, aliases)

    def _again(self) -> Any:
        args, kwargs = self.args, self.kwargs
        if self.writes or not self.custom:  # a leaf cannot be written to
            args, kwargs = mapped(lambda x: x.clone() if torch.is_tensor(x) else x, (args, kwargs))
        result = self.func(*args, **kwargs)
        named = list(named_leaves(args[0] if self.name == "__setitem__" else result))
        return named[0][1] if not named[0][0] else {i: named[i][1] for i in self.outputs}

    def _received(self) -> list[Array | None]:
        return [self.got.get(i) for i in self.outputs]

    def gave(self) -> Array | None:
        if self.gradients is None or len(self.gradients) != self.count:
            return None
        pairs = zip(
            [self.gradients[i] for i in self.slots], self.subject.inputs.shapes, strict=True
        )
        return joined([np.zeros(to) if g is None else self.subject.to_numpy(g) for g, to in pairs])

    def send_back(self, gradients: list[Array]) -> Array:
        def roots(again: TorchRecording) -> list[tuple[Any, Any]]:
            triples = zip(
                again.calls[self.number].edges, gradients, self.subject.given, strict=True
            )
            return [(edge, torch.tensor(g).to(x.value)) for edge, g, x in triples]

        return self.recording.send_back(roots)


def _how_it_cuts(func: Callable[..., Any]) -> str:
    """If its result has no history though an argument has."""
    if func is torch.autograd.grad:
        return "grad() without create_graph=True"
    return _CUTS.get(name_of(func), "no_grad")


def _tensors(tree: Any) -> list[Any]:
    return [x for x in leaves(tree) if isinstance(x, torch.Tensor)]


def _tracked(tree: Any) -> list[Any]:
    return [x for x in _tensors(tree) if x.requires_grad and is_plain(x)]


def _parents(node: Any) -> list[Any]:
    return [parent for parent, _ in node.next_functions if parent is not None]


def history(nodes: Iterable[Any]) -> set[Any]:
    """These nodes, and all that they come from."""
    found, stack = set(), list(nodes)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += _parents(node)
    return found
