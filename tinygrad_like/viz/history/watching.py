"""`watch`, and the `History` that it gives."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...nn import Module
from .. import pytorch
from ..pictures.render import Destination, check_suffix
from ..pictures.text import counted
from .findings import Finding, findings_of
from .library import Library, Ours
from .pacing import Pacer
from .samples import Sample


class History:
    """What `watch` has seen so far. Steps count from 0, at the start of the block."""

    def __init__(self, pacer: Pacer) -> None:
        self._pacer, self._record = pacer, pacer.record
        self._final: list[Finding] | None = None

    @property
    def layers(self) -> list[str]:
        """The names of the modules with parameters of their own, in the order that they ran."""
        return self._record.in_order()

    @property
    def samples(self) -> list[Sample]:
        """Each has `step`, `loss`, and by layer `gradient`, `update`, `dead` and `saturated`."""
        return list(self._record.samples)

    def findings(self) -> list[Finding]:
        """What is wrong, each as a sentence with its layer and step. A healthy model has none."""
        if self._final is not None:
            return list(self._final)
        if self._record.steps < 2:  # the first update may be yet to come
            return findings_of(self._record, ()) if self._record.steps else []
        return findings_of(self._record, self._pacer.measurer.unchanged())

    def draw(self, path: Destination = None) -> Any:
        """Plot layers against steps, and write that to a .svg, .png or .pdf if `path` is given.

        It gives a matplotlib `Figure`, which shows inline in a notebook.
        """
        check_suffix("draw", path, (".svg", ".png", ".pdf"))
        if not self._record.samples:
            raise ValueError(
                "draw: nothing was recorded, as no backward pass has reached the model"
            )
        from .chart import chart

        figure = chart(self._record, self.findings())
        if path is not None:
            figure.save(path)
        return figure

    def _close(self) -> None:
        self._pacer.close()
        self._final = findings_of(self._record, self._pacer.measurer.unchanged())

    def __repr__(self) -> str:
        steps, layers = counted(self._record.steps, "step"), counted(len(self.layers), "layer")
        return "\n".join([f"History of {layers} over {steps}", *self.findings()])


@contextmanager
def watch(model: Any, *, every: int | None = None) -> Iterator[History]:
    """Round a training loop, record by layer and step the gradient's norm, the update's size
    against the weight's, and the share of dead or saturated units.

    The model may be PyTorch's. It samples the first steps, then ever fewer; `every` fixes the
    distance instead. The other steps run as they would without it.
    """
    if every is not None and operator.index(every) < 1:
        raise ValueError(f"watch: every is {every}, needs to be 1 or more")
    library: Library = Ours()
    if pytorch.is_module(model):
        from ..pytorch.passes import Theirs

        library = Theirs()
    elif not isinstance(model, Module):
        raise TypeError(f"watch: model is of type {type(model).__name__}, needs an nn.Module")
    if not any(True for _ in model.parameters()):
        raise ValueError(f"watch: {type(model).__name__} has no parameters")
    history = History(pacer := Pacer(model, library, every))
    try:
        with library.listening(pacer):
            yield history
    finally:
        history._close()
