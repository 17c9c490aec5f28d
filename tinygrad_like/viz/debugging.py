"""`debug`: the block in which a run is recorded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from . import pytorch
from .reading.recording import recording


@contextmanager
def debug() -> Iterator[None]:
    """Record, for `draw`, each operation's module, source line and gradient.

    Put both the forward and the backward pass inside the block. There `backward` keeps the graph,
    which is freed with the last tensor that came from it. The block affects the current thread
    only, and a compiled step runs eagerly inside it. If the program has imported PyTorch, its
    operations are recorded too.
    """
    with ExitStack() as stack:
        stack.enter_context(recording())
        if pytorch.is_loaded():
            from .pytorch import recorder

            stack.enter_context(recorder.recording())
        yield
