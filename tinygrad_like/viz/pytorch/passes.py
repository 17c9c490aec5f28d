"""What `watch` needs of PyTorch: see `history/library.py`."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ...core.dtypes import Array
from ..history.library import Probe
from ..history.pacing import Pacer
from ..history.tracing import Link
from .arrays import array_of, saved_by, tensors_in

_lock = threading.Lock()
_pacers: list[tuple[int, Pacer]] = []  # of the open blocks, each with its thread
_plain: list[Callable[..., None]] = []  # PyTorch's own `backward`, while there are any
_inside = threading.local()  # a checkpoint runs a backward pass within the user's


def _backward(tensors: Any, *args: Any, **kwargs: Any) -> None:
    run: Callable[[], None] = functools.partial(_plain[-1], tensors, *args, **kwargs)
    if getattr(_inside, "of_a_pass", False):
        return run()
    for thread, pacer in _pacers:
        if thread == threading.get_ident():
            run = functools.partial(pacer.backward, run, tensors)
    _inside.of_a_pass = True
    try:
        return run()
    finally:
        _inside.of_a_pass = False


class Theirs:
    defers = False

    def native_work(self) -> int:
        return 0

    @contextmanager
    def listening(self, pacer: Pacer) -> Iterator[None]:
        """PyTorch has no hook round a whole pass, so its function is replaced for the while."""
        entry = threading.get_ident(), pacer
        with _lock:
            if not _pacers:
                _plain[:], torch.autograd.backward = [torch.autograd.backward], _backward
            _pacers.append(entry)
        try:
            yield
        finally:
            with _lock:
                _pacers.remove(entry)
                if not _pacers:
                    torch.autograd.backward = _plain[-1]

    def values(self, tensor: Any) -> Array | None:
        with torch._C.DisableTorchFunction():
            return array_of(tensor)

    def lacking(self, parameters: dict[str, Any]) -> list[str]:
        return [name for name, parameter in parameters.items() if parameter.grad is None]

    def probe(self, parameter: Any, index: int) -> Probe:
        element: Any = None
        address = None

        def read() -> tuple[float | None, bool]:
            nonlocal element, address
            if address != parameter.data_ptr():  # as after `parameter.data = ...`
                element, address = parameter.detach(), parameter.data_ptr()
                rest = index
                for size in reversed(parameter.shape):
                    element, rest = element[..., rest % size], rest // size
            return element.item().real, parameter.grad is None

        return read

    def known_loss(self, roots: Any) -> float | None:
        is_number = isinstance(roots, torch.Tensor) and roots.numel() == 1
        return float(roots.item()) if is_number else None

    def links(self, roots: Any) -> list[Link]:
        stack = [root.grad_fn for root in tensors_in(roots) if root.grad_fn is not None]
        links = {node: Link(_name(node), node) for node in stack}
        while stack:
            link = links[stack.pop()]
            for parent, _ in link.node.next_functions:
                if hasattr(parent, "variable"):
                    link.leaves.append(parent.variable)
                elif parent is not None:
                    if parent not in links:
                        links[parent] = Link(_name(parent), parent)
                        stack.append(parent)
                    link.parents.append(links[parent])
        return sorted(links.values(), key=lambda link: link.node._sequence_nr())

    def activation(self, link: Link) -> Array | None:
        return next((self.values(tensor) for _, tensor in saved_by(link.node)), None)

    def held(self, node: Any) -> tuple[list[Array], list[Array]]:
        found: tuple[list[Array], list[Array]] = [], []
        for name, tensor in saved_by(node):
            if (array := self.values(tensor)) is not None:
                found[name.startswith(("result", "output"))].append(array)
        return found


def _name(node: Any) -> str:
    return _plainly(node.name())


@functools.lru_cache(1024)
def _plainly(name: str) -> str:
    """`log_softmax` for `LogSoftmaxBackward0`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r".*::|Backward\d*$", "", name)).lower()
