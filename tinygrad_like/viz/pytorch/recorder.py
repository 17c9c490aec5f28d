"""Notes each call that a PyTorch program makes, with its module, line, costs and gradients.

What is noted has no tensors in it, only what a diagram says of them. A tensor leads to its `Value`,
that to the `Call` that made it, and that to its operands. So the notes are freed with the last
tensor that came from them, and outlive `backward`.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ...core.dtypes import Shape
from ...core.source import Line, user_line
from ..reading.frames import Frame, Frames, identity
from ..reading.graph import Role
from ..reading.statistics import Summary, norm_of
from .arrays import array_of, block_of, saved_by, shape_of, summary_of, tensors_in
from .calls import name_of, operands_of, settings_of
from .products import Products

_next = itertools.count(1).__next__
_VALUES = WeakIdKeyDictionary()  # the latest of each tensor
_OPENED = {"multi_head_attention_forward"}  # functions that are shown as the calls that they make
_PROPERTIES = {"t", "transpose", "detach", "H", "mH", "real", "imag"}  # those that are operations
_NO_OPERATIONS = {"set", "delete", "register_hook", "retain_grad", "requires_grad_", "numpy"}


@dataclass(eq=False)
class Value:
    """A tensor as it was at one time."""

    shape: Shape
    summary: Summary | None
    tensor: weakref.ref[Any]
    version: int
    key: int  # files its gradient. A source keeps it when it is written to.
    seq: int = field(default_factory=_next)
    call: Call | None = None
    is_tracked: bool = False
    # Of a source:
    role: Role = Role.INPUT
    name: str = ""
    maker: str = ""
    identity: int = 0
    memory: int = 0
    cut_from: weakref.ref[Value] | None = None  # by `detach`, which lets go of that history
    hook: Any = None


@dataclass(eq=False)
class Call:
    name: str
    frames: tuple[Frame, ...]
    line: Line
    operands: list[Value | float] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    seq: int = field(default_factory=_next)
    first_node: int = field(default_factory=torch.autograd._get_sequence_nr)  # its number
    multiply_adds: int = 0
    kept: dict[int, int] = field(default_factory=dict)
    gradients: dict[int, Summary] = field(default_factory=dict)  # of the last pass through it
    gave: float = 0.0  # the sum of the norms of the gradients that it gave to its operands

    def add_product(self, _name: str, multiply_adds: int) -> None:
        self.multiply_adds += multiply_adds


def value_of(tensor: Any) -> Value | None:
    """How `debug` last saw this tensor, unless it is a result that has been written to since."""
    value: Value | None = _VALUES.get(tensor)
    return value if value and (value.call is None or value.version == _version(tensor)) else None


def new_value(tensor: Any, call: Call | None = None, key: int = 0) -> Value:
    summary, key = summary_of(tensor), key or _next()
    value = Value(shape_of(tensor), summary, weakref.ref(tensor), _version(tensor), key, call=call)
    value.is_tracked = tensor.requires_grad
    if call is None:
        value.identity, value.memory = id(tensor), block_of(tensor)[0]
        value.role = Role.PARAMETER if tensor.requires_grad and tensor.is_leaf else Role.INPUT
    return value


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


class _Recorder(TorchFunctionMode):  # type: ignore[misc]  # PyTorch's types are not read
    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.get_ident()
        self.modules = Frames()
        self.state: dict[int, tuple[str, Role]] = {}  # of the outermost running module, by id
        self.is_busy = False  # inside a call, such as a backward pass that runs modules again
        self.gradients: dict[int, Summary] = {}  # of the latest backward pass
        self.passed = self.opened = _next()  # older sources, and older masks, may be out of date
        self.hooks: weakref.WeakSet[Value] = weakref.WeakSet()

    @contextmanager
    def busy(self) -> Iterator[None]:
        was_busy, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = was_busy

    def enter(self, module: Any, *_: Any) -> None:
        if self.is_busy or threading.get_ident() != self.thread:
            return
        with self.busy():
            if not self.modules.running:
                self.state = {id(x): (name, Role.CONSTANT) for name, x in module.named_buffers()}
                self.state |= {id(x): (n, Role.PARAMETER) for n, x in module.named_parameters()}
            self.modules.enter(module)

    def leave(self, module: Any, *_: Any) -> None:
        running = self.modules.running
        is_ours = not self.is_busy and threading.get_ident() == self.thread
        if is_ours and running and running[-1].identity == identity(module):
            self.modules.leave()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, (name, is_reflected) = kwargs or {}, name_of(func)
        is_property = getattr(func, "__name__", "") == "__get__"
        if (
            self.is_busy
            or (name not in _PROPERTIES if is_property else name in _NO_OPERATIONS)
            or torch._C._are_functorch_transforms_active()
        ):
            return func(*args, **kwargs)
        if name in _OPENED:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        with self.busy():
            if name in ("backward", "grad"):
                return self._differentiate(func, name, args, kwargs)
            if not self._is_forward():
                self._note_update(name, args)
                return func(*args, **kwargs)
            if name.rstrip("_") == "detach":
                return self._detach(func, args[0])
            call = Call(name, self.modules.running, user_line())
            operands = operands_of(name, args, kwargs)[:: -1 if is_reflected else 1]
            return self._record(call, operands, func, args, kwargs)

    def _is_forward(self) -> bool:
        """Under `no_grad`, outside modules and custom Functions, it is most likely an optimizer."""
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        return bool(torch.is_grad_enabled() or self.modules.running or in_function)

    def _note_update(self, name: str, args: Sequence[Any]) -> None:
        if name.endswith("_") and any(x.requires_grad for x in tensors_in(args[:1])):
            self.opened = _next()

    def _differentiate(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """A gradient that has a history of its own is one call, from all that it goes through."""
        for root in tensors_in(args[:1]):
            self._use(root)
        self.gradients = {}
        try:
            if name == "grad" and kwargs.get("create_graph"):
                call = Call("grad", self.modules.running, user_line())
                return self._record(call, tensors_in(args), func, args, kwargs)
            return func(*args, **kwargs)
        finally:
            self.passed = _next()

    def _detach(self, func: Any, tensor: Any) -> Any:
        source, result = self._use(tensor), func(tensor)
        if source.is_tracked:
            value = new_value(result)
            value.cut_from = weakref.ref(source)
            value.maker = f"detach of {source.call.name}" if source.call else "detach"
        _VALUES[result] = value if source.is_tracked else source
        return result

    def _record(self, call: Call, operands: list[Any], func: Any, args: Any, kwargs: Any) -> Any:
        given = tensors_in(operands)
        call.operands = [self._use(x) if isinstance(x, torch.Tensor) else x for x in operands]
        versions, call.seq = [*map(_version, given)], _next()  # after any that `_use` has made
        with Products(call.add_product):
            result = func(*args, **kwargs)
        written = [x for x, then in zip(given, versions, strict=True) if _version(x) != then]
        says_so = call.name.endswith("_") or call.name == "setitem" or kwargs.get("inplace")
        if says_so and given and given[0].is_inference():  # which has no version
            written = given[:1]
        made = [x for x in tensors_in(result) if not any(x is each for each in given)]
        written += [x._base for x in written if x._base is not None]
        made += [x for x in written if not self._is_state(x)]
        for tensor in made:
            value = _VALUES[tensor] = new_value(tensor, call if given else None)
            if not given:  # the like of `randn`
                value.maker = call.name
                value.role = Role.CONSTANT if call.frames and not value.is_tracked else value.role
        if made and given:
            call.settings = settings_of(func, call.name, args, kwargs)
            self._watch_nodes(call, made)
        return result

    def _is_state(self, tensor: Any) -> bool:
        """A running average has no history, or it would hold on to every step."""
        return tensor.grad_fn is None and (id(tensor) in self.state or tensor.requires_grad)

    def _use(self, tensor: Any) -> Value:
        """The value of an operand, which from now on learns its gradient."""
        value: Value | None = _VALUES.get(tensor)
        is_current = value is not None and value.version == _version(tensor)
        if value is not None and not is_current and tensor._base is not None:
            value = self._view_again(tensor)
        elif value is None or not is_current or self._is_stale(value, tensor):
            value = self._source(tensor, value)
        if value.hook is None and tensor.requires_grad:
            value.is_tracked = True
            value.hook = self._hook(tensor, value.key, value.call)
            self.hooks.add(value)
        return value

    def _hook(self, tensor: Any, key: int, call: Call | None) -> Any:
        """A view that is written to loses its node. That of its base will do, as for `linear`."""
        receive, base = _Unpickled(self._receive, key, call), tensor._base
        if tensor.grad_fn is None:
            return tensor.register_hook(receive)
        is_whole = base is not None and base.grad_fn and base.numel() == tensor.numel()
        if is_whole and call and base.grad_fn._sequence_nr() >= call.first_node:
            tensor = base
        place = tensor.output_nr
        return tensor.grad_fn.register_prehook(lambda gradients: receive(gradients[place]))

    def _is_stale(self, value: Value, tensor: Any) -> bool:
        if value.call is None:  # a write through `.data` does not show in the version
            is_weight = value.is_tracked or tensor.requires_grad or value.name
            return bool(is_weight) and value.seq < max(self.passed, self.opened)
        return not tensor.requires_grad and value.seq < self.opened

    def _source(self, tensor: Any, old: Value | None) -> Value:
        is_same = old is not None and old.call is None
        value = new_value(tensor, key=old.key if old and is_same else 0)
        value.name, value.role = self.state.get(id(tensor), ("", value.role))
        if isinstance(tensor, torch.nn.Parameter):
            value.role = Role.PARAMETER
        if old is not None and is_same:
            value.maker, value.cut_from, value.name = (
                old.maker,
                old.cut_from,
                value.name or old.name,
            )
            if old.hook is not None:
                old.hook.remove()
        _VALUES[tensor] = value
        return value

    def _view_again(self, tensor: Any) -> Value:
        """A view has what was written to its base."""
        call = Call("view", self.modules.running, user_line(), [self._use(tensor._base)])
        value = _VALUES[tensor] = new_value(tensor, call)
        return value

    def _receive(self, key: int, call: Call | None, gradient: Any) -> None:
        if gradient is not None and (summary := summary_of(gradient)):
            self.gradients[key] = summary
            if call is not None:
                call.gradients, call.gave = self.gradients, 0.0

    def _watch_nodes(self, call: Call, made: list[Any]) -> None:
        """Go through the nodes that the call has added to PyTorch's graph."""
        first = call.first_node

        def is_inner(node: Any) -> bool:
            return (
                node is not None and not hasattr(node, "variable") and node._sequence_nr() >= first
            )

        stack = list({x.grad_fn for x in made if is_inner(x.grad_fn)})
        seen = set(stack)
        while stack:
            node = stack.pop()
            call.kept.update(block_of(tensor) for _, tensor in saved_by(node))
            parents = [parent for parent, _ in node.next_functions]
            if outer := [i for i, parent in enumerate(parents) if not is_inner(parent)]:
                node.register_hook(functools.partial(_add_given, call, outer))
            stack += (new := {parent for parent in parents if is_inner(parent)} - seen)
            seen |= new

    def close(self) -> None:
        for value in list(self.hooks):
            value.hook.remove()
            value.hook = None


class _Unpickled(functools.partial[None]):
    """A hook that PyTorch leaves out without a warning when its tensor is saved."""

    __torch_unserializable__ = True


def _add_given(call: Call, places: list[int], gradients: Sequence[Any], _: Any) -> None:
    given = tensors_in([gradients[place] for place in places])
    call.gave += sum(norm_of(array) for array in map(array_of, given) if array is not None)


@contextmanager
def uncompiled() -> Iterator[None]:
    """What `torch.compile` has wrapped runs as it is written."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def recording() -> Iterator[None]:
    """Blocks may nest, and then the outermost records."""
    if any(type(mode) is _Recorder for mode in torch.overrides._get_current_function_mode_stack()):
        yield
        return
    recorder = _Recorder()
    with ExitStack() as stack:
        stack.callback(recorder.close)
        stack.enter_context(uncompiled())
        stack.enter_context(modules.register_module_forward_pre_hook(recorder.enter))
        stack.enter_context(modules.register_module_forward_hook(recorder.leave, always_call=True))
        stack.enter_context(recorder)
        yield
