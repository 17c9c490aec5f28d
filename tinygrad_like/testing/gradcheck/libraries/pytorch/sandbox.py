"""Runs a PyTorch function again and again, in float64, as if each time were the only one."""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .....autograd.trees import leaves, mapped
from .....core.dtypes import Array

_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
_CASTS = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)
_OF_THE_GRAPH = ("grad_fn", "output_nr", "_version", "register_hook", "retain_grad")
_IN_PLACE = re.compile(r"[a-z]\w*_|__(setitem|iadd|isub|imul|idiv|itruediv|ipow)__")


class Sandbox(TorchFunctionMode):  # type: ignore[misc]
    """Inside `with sandbox.open(arrays, wide)` the inputs hold these arrays, and nothing lasts.

    As a mode it sees each call of a PyTorch function. So it finds the tensors that come from
    outside, which then hold copies during a run, and it turns requests for float32 into float64.
    """

    def __init__(self, inputs: Sequence[Any], aliases: dict[int, Any]) -> None:
        super().__init__()
        self.aliases = aliases  # by id, the tensors that inputs stand for, also in closures
        self.inputs, self.wide = inputs, False
        self.has_outer_history = False  # whether a tensor from outside has a graph behind it
        self.is_small = sum(x.numel() for x in inputs) < 50_000
        self.draws = False
        self.is_needed = False  # if not, later runs are quicker without the mode
        self.watcher: Any = None  # makes the calls: `watcher.call(func, args, kwargs)`
        self._outer: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lent: set[int] = set()
        self._made: weakref.WeakValueDictionary[int, Any] | None = None  # known while looking
        self._modules: dict[int, Any] = {}
        self._generators: dict[int, Any] = {id(torch.default_generator): torch.default_generator}
        self._undo = ExitStack()

    @contextmanager
    def open(
        self, arrays: Sequence[Array], wide: bool, looking: bool, watcher: Any
    ) -> Iterator[None]:
        """Only a run that is `looking` finds more tensors and modules, as that takes time."""
        self.wide, self.watcher, self._lent = wide, watcher, set()
        self._made = weakref.WeakValueDictionary() if looking else None
        with ExitStack() as self._undo, torch.inference_mode(False), torch.enable_grad():
            self._hold_the_settings()
            for tensor, array in zip(self.inputs, arrays, strict=True):
                values = torch.from_numpy(array)
                self._lend(tensor, torch.empty_like(tensor.data, dtype=values.dtype).copy_(values))
            for tensor in list(self._outer.values()):
                self._lend(tensor)
            if looking:
                self._first_node = self.inputs[0].view_as(self.inputs[0]).grad_fn._sequence_nr()
                hook = torch.nn.modules.module.register_module_forward_pre_hook(self._on_module)
                self._undo.callback(hook.remove)
            with self if looking or watcher or self.is_needed else nullcontext():
                yield

    def _hold_the_settings(self) -> None:
        undo = self._undo
        if self.is_small and torch.get_num_threads() > 1:  # idle threads would spin, for nothing
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        if "torch._dynamo" in sys.modules:  # compiled code would hide its calls from the mode
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        if torch.is_anomaly_enabled():
            undo.enter_context(torch.autograd.set_detect_anomaly(False))
        if self.wide:
            undo.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float64)
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        for generator in self._generators.values():
            self._hold(generator)
        for module in self._modules.values():
            self._protect(module)

    def _hold(self, generator: Any) -> None:
        def rewind(state: Any) -> None:
            if self._made is not None:
                self.draws |= not torch.equal(state, generator.get_state())
            generator.set_state(state)

        self._undo.callback(rewind, generator.get_state())

    def _protect(self, module: Any) -> None:
        for attributes in (vars(module), module._buffers):
            if isinstance(attributes, dict):  # those of a scripted module are not
                self._undo.callback(attributes.update, dict(attributes))
                self._undo.callback(attributes.clear)

    def _on_module(self, module: Any, _args: Any) -> None:
        if id(module) not in self._modules:
            self._modules[id(module)] = module
            self._protect(module)

    def _lend(self, tensor: Any, values: Any = None) -> None:
        """The tensor itself is changed, so that a function may reach it through a closure."""
        if id(tensor) in self._lent:
            return
        self._lent.add(id(tensor))
        if values is None:
            dtype = _WIDER.get(tensor.dtype, tensor.dtype) if self.wide else tensor.dtype
            values = tensor.data.to(dtype, copy=True)
        self._undo.callback(_give_back, tensor, tensor.data, tensor.grad)
        tensor.grad, tensor.data = None, values

    def _meet(self, thing: Any) -> None:
        if isinstance(thing, torch.Generator) and id(thing) not in self._generators:
            self._generators[id(thing)] = thing
            self._hold(thing)
        assert self._made is not None
        if (
            not isinstance(thing, torch.Tensor)
            or id(thing) in self._made
            or id(thing) in self._lent
        ):
            return
        if thing.grad_fn is not None:
            self.has_outer_history |= thing.grad_fn._sequence_nr() < self._first_node
        elif thing.layout == torch.strided and is_plain(thing):
            # It may yet be the function's own, from `from_numpy`, so it keeps its memory for now.
            self._outer[id(thing)] = thing
            self._made[id(thing)] = thing
            self._undo.callback(_put_back, thing, thing.data, thing.data.clone(), thing.grad)
            thing.grad = None

    def __torch_function__(
        self, func: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.aliases and any(id(x) in self.aliases for x in leaves((args, kwargs))):
            args, kwargs = mapped(lambda x: self.aliases.get(id(x), x), (args, kwargs))
            self.is_needed = True
        if self._made is not None:
            for each in leaves((args, kwargs)):
                self._meet(each)
        if self.wide and func is not torch.Tensor.view:  # which would read the bytes differently
            if func in _CASTS:
                func, self.is_needed = torch.Tensor.double, True
            kept = int(_is_about_itself(func, args))
            args = (*args[:kept], *map(self._widened, args[kept:]))
            kwargs = kwargs and {name: self._widened(each) for name, each in kwargs.items()}
        result = self.watcher.call(func, args, kwargs) if self.watcher else func(*args, **kwargs)
        if self._made is not None:
            self._made.update({id(x): x for x in leaves(result) if isinstance(x, torch.Tensor)})
        return result

    def _widened(self, x: Any) -> Any:
        """A tensor may come from where no mode sees it being made, such as `from_numpy`."""
        if isinstance(x, torch.Tensor):
            if x.dtype in _WIDER and x.is_leaf and x.layout == torch.strided and is_plain(x):
                self.is_needed = True
                self._lend(x)  # in place, so that writes to it are not lost
            wider = x.to(_WIDER[x.dtype]) if x.dtype in _WIDER else x
        elif type(x) in (list, tuple) and x and isinstance(x[0], torch.Tensor):
            return type(x)(map(self._widened, x))
        elif isinstance(x, torch.dtype):
            wider = _WIDER.get(x, x)
        else:
            is_single = x is torch.FloatTensor or (type(x) is str and x == "torch.FloatTensor")
            wider = torch.DoubleTensor if is_single else x
        self.is_needed |= wider is not x
        return wider


def name_of(func: Callable[..., Any]) -> str:
    """That of a function, or of the attribute that it gets."""
    is_getter = func.__name__ == "__get__"
    return str(getattr(func.__self__, "__name__", "") if is_getter else func.__name__)  # type: ignore[attr-defined]


def _is_about_itself(func: Callable[..., Any], args: Any) -> bool:
    """Whether a wider copy cannot stand for the first argument, such as a kernel's result."""
    x = args[0] if args else None
    if not isinstance(x, torch.Tensor) or x.dtype not in _WIDER or x.is_leaf:
        return False
    name = name_of(func)
    return name in _OF_THE_GRAPH or bool(_IN_PLACE.fullmatch(name))


def is_plain(tensor: Any) -> bool:
    """One that `torch.func` has wrapped has no memory, and belongs to a graph of its own."""
    return torch.func.debug_unwrap(tensor, recurse=False) is tensor


def _put_back(tensor: Any, data: Any, values: Any, grad: Any) -> None:
    if not torch.allclose(data, values, 0, 0, equal_nan=True):
        with torch.inference_mode(data.is_inference()):
            data.copy_(values)
    _give_back(tensor, data, grad)


def _give_back(tensor: Any, data: Any, grad: Any) -> None:
    tensor.grad, tensor.data = None, data
    tensor.grad = grad
