"""A function of PyTorch's tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import _engine_run_backward, get_gradient_edge

from .....autograd.trees import leaves, mapped, named_leaves
from .....core.dtypes import Array
from ... import report
from ...naming import Input, requiring_grad
from ...recording import Recording
from ...report import GradcheckError
from ...subject import Pull, Subject
from .recording import TorchRecording, history
from .sandbox import Sandbox

Named = dict[str, Any]


class TorchSubject(Subject):
    """`call()` reads the tensors of the inputs, which are leaves, and returns its outputs."""

    may_misread = True
    originals: list[Any]  # kept, so that no other tensor gets the id of one that has an alias

    def __init__(
        self,
        call: Callable[[], Named],
        inputs: Sequence[Input],
        zeros_for_unused: bool,
        aliases: dict[int, Any] | None = None,
    ) -> None:
        for each in inputs:
            if each.value.layout != torch.strided:
                raise NotImplementedError(f"gradcheck: {each.name} is sparse; pass its values")
        self.call, self.sandbox = call, Sandbox([each.value for each in inputs], aliases or {})
        self.skipped: set[str] = set()
        self.lost: list[str] = []  # the outputs that have no history
        super().__init__(inputs, zeros_for_unused)

    @classmethod
    def of(cls, func: Callable[..., Any], args: Sequence[Any], zeros_for_unused: bool) -> Subject:
        inner = [x for x in leaves(args) if isinstance(x, torch.Tensor) and not x.is_leaf]
        fresh = {id(x): x.detach().requires_grad_() for x in inner}
        if inner:
            args = mapped(lambda x: fresh.get(id(x), x), args)
        inputs = requiring_grad(func, args, torch.Tensor)
        subject = cls(lambda: named_outputs(func(*args)), inputs, zeros_for_unused, fresh)
        subject.originals = inner
        return subject

    def alike(
        self, call: Callable[[], Any], inputs: Sequence[Input], aliases: dict[int, Any]
    ) -> TorchSubject:
        return TorchSubject(lambda: named_outputs(call()), inputs, self.zeros_for_unused, aliases)

    @staticmethod
    def to_numpy(x: Any) -> Array:
        array: Array = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
        return array

    @staticmethod
    def from_numpy(array: Array, checked: bool, like: Any = None) -> Any:
        tensor = torch.tensor(array)
        return (tensor if like is None else tensor.to(like)).requires_grad_(checked)

    @staticmethod
    def spell(x: Any, literal: Callable[[Array], str]) -> str:
        array = TorchSubject.to_numpy(x)
        start = f"tensor({literal(array)}" if array.size else f"empty({array.shape}"
        device = "" if x.is_cpu else f", device='{x.device}'"
        return f"torch.{start}, dtype={x.dtype}{device}{', requires_grad=True' * x.requires_grad})"

    @contextmanager
    def run(self, arrays: list[Array], watcher: Any = None) -> Iterator[Named]:
        """The outputs by name. The block is still inside the sandbox."""
        with (
            self.sandbox.open(arrays, self.wide, self._starting, watcher),
            watcher or nullcontext(),
        ):
            yield {name: y for name, y in self.call().items() if name not in self.skipped}

    def _is_misread(self, as_given: Array | None) -> bool:
        """Draws differ between the dtypes, so then the outputs may."""
        return not self.sandbox.draws and super()._is_misread(as_given)

    def rounds_to_half(self) -> bool:
        return self.is_half

    def _settle(self) -> None:
        """An output that a Function has marked as not differentiable is left out."""
        super()._settle()
        if self.lost and not self.skipped:
            recording = TorchRecording(self, np.empty(0))
            with self.held(self.point) as arrays, self.run(arrays, recording) as outputs:
                self.skipped = {name for name, y in outputs.items() if id(y) in recording.marked}
            super()._settle()

    def _forward(self, arrays: list[Array], *watchers: Any) -> dict[str, Array]:
        with self.run(arrays, *watchers) as outputs:
            self.sandbox.watcher = None
            if self._starting:
                self.is_half = any(y.itemsize < 4 for y in outputs.values())
                self.lost = [name for name, y in outputs.items() if not y.requires_grad]
            return {name: self.to_numpy(y).copy() for name, y in outputs.items()}

    @contextmanager
    def _linearised(self, arrays: list[Array]) -> Iterator[Pull]:
        with self.run(arrays) as outputs:
            yield lambda parts: self.pull(outputs, parts)

    def pull(self, outputs: Named, parts: list[Array]) -> list[Array]:
        roots = [
            (get_gradient_edge(y), torch.tensor(part, dtype=y.dtype, device=y.device))
            for y, part in zip(outputs.values(), parts, strict=True)
            if y.requires_grad and (self.zeros_for_unused or part.any())
        ]
        return self.backward(roots)

    def backward(self, roots: list[tuple[Any, Any]]) -> list[Array]:
        """By `backward` and not `grad`, as checkpoints and reversible layers fill `.grad` in.

        The roots are edges: given tensors, PyTorch would switch the sandbox off meanwhile.
        """
        xs = list(self.tensors.values())
        for x in xs:
            x.grad = None
        if roots:
            only = tuple(map(get_gradient_edge, xs)) if self.sandbox.has_outer_history else ()
            # What `torch.autograd.backward` calls, after it has spent a second on importing SymPy.
            _engine_run_backward(
                *zip(*roots, strict=True),
                keep_graph=True,
                create_graph=False,
                inputs=only,
                allow_unreachable=True,
                accumulate_grad=True,
            )
        found = [x.grad for x in xs]
        pairs = zip(found, self.inputs.shapes, strict=True)
        return [np.zeros(to) if g is None else self.to_numpy(g.to_dense()) for g, to in pairs]

    def derivative(self, cotangents: list[Input]) -> Subject:
        like = next(iter(self.tensors.values()))
        us = [u._replace(value=self.from_numpy(u.value, False)) for u in cotangents]
        us = [u._replace(value=u.value.to(like.device).requires_grad_()) for u in us]

        def backward() -> Named:
            outputs, xs = self.call(), list(self.tensors.values())
            pairs = [
                (outputs[name], u.value) for name, u in zip(self.outputs.names, us, strict=True)
            ]
            pairs = [(y, u.to(y.dtype)) for y, u in pairs if y.requires_grad]
            gradients = torch.autograd.grad(
                [get_gradient_edge(y) for y, _ in pairs],
                [get_gradient_edge(x) for x in xs],
                [u for _, u in pairs],
                create_graph=True,
                allow_unused=True,
            )
            named = zip(self.tensors.items(), gradients, strict=True)
            return {
                f"{name}.grad": torch.zeros_like(x) if g is None else g for (name, x), g in named
            }

        inputs = [*self.given, *[u for u in us if u.value.numel()]]
        return TorchSubject(backward, inputs, self.zeros_for_unused, self.sandbox.aliases)

    def recording(self, cotangent: Array) -> Recording:
        return TorchRecording(self, cotangent)

    def reached(self) -> set[str]:
        """Those that get any gradient, also one of zeros, or that are in the graph."""
        with self.held(self.point) as arrays, self.run(arrays) as outputs:
            nodes = history(
                [get_gradient_edge(y).node for y in outputs.values() if y.requires_grad]
            )
            try:
                self.pull(outputs, self.outputs.split(self.any_cotangent(0)))
            except Exception:  # which the check itself reports
                return set(self.tensors)
            return {
                name
                for name, x in self.tensors.items()
                if x.grad is not None or get_gradient_edge(x).node in nodes
            }

    def require_histories(self, recording: Recording) -> None:
        lost = self.lost
        if len(lost) < len(self.outputs.names):  # beside a real result there may be an accuracy
            return
        if recording.cuts:
            exits = [cut.line for cut in recording.cuts]
            raise GradcheckError(report.without_history(lost[0], exits, "torch"))


def named_outputs(result: Any, prefix: str = "output") -> Named:
    """The floating-point values in what a function returned, each as a real tensor."""
    found: Named = {}
    for name, y in named_leaves(result, prefix):
        if dataclasses.is_dataclass(y) and not isinstance(y, type):
            for each in dataclasses.fields(y):
                found |= named_outputs(getattr(y, each.name), f"{name}.{each.name}")
        if isinstance(y, float | np.floating) or (
            isinstance(y, np.ndarray) and y.dtype.kind == "f"
        ):
            y = torch.tensor(np.asarray(y))  # a result too: one that has lost its history
        if isinstance(y, torch.Tensor) and y.is_complex():
            found |= {f"{name}.real": y.real, f"{name}.imag": y.imag}
        elif isinstance(y, torch.Tensor) and y.is_floating_point():
            found[name] = y if y.layout == torch.strided else y.to_dense()
    return found
