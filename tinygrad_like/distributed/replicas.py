"""One model on several ranks: equal weights at the start, and equal gradients at each step.

The gradients are exchanged once `backward` has ended. Hooks on the parameters could start sooner,
but would cut the pass into pieces with Python between them, where it is now one native program.
The forward pass makes no collective call, so one rank can evaluate alone.

Equal gradients give equal weights only if all ranks then round alike, though each turns native at
a step of its own. `core/deferral.py` sees to that: see `Ranks` and `set_unison`.
"""

from __future__ import annotations

import itertools
import warnings
import weakref
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.deferral import set_unison
from ..core.dtypes import Array
from ..core.modes import quiet, settle, state
from ..core.primitive import Value
from ..core.tensor import Tensor, wrap
from ..core.writes import accumulate, refill
from .buckets import averaged
from .collectives import fill
from .groups import DistError, ProcessGroup, ReduceOp, as_bytes

if TYPE_CHECKING:
    from ..nn import Module

NAME = "DistributedDataParallel"
COMPARED_EVERY = 64  # exchanges, and more often at first
_in_use: weakref.WeakValueDictionary[int, Replica] = weakref.WeakValueDictionary()


class Replica:
    """This rank's copy of a model."""

    def __init__(
        self, module: Module, group: ProcessGroup, bucket_bytes: float, shares_buffers: bool
    ) -> None:
        self.module, self.group, self.bucket_bytes = module, group, bucket_bytes
        self.shares_buffers = shares_buffers
        # PyTorch's way to name what each rank has for itself, such as a queue or an expert.
        self.ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.syncs = True  # which it does not inside `no_sync`
        self.awaited = 0  # the forward passes whose backward pass has not come
        self.is_fresh = False  # whether there has been one since the last exchange
        self.exchanges, self.has_drifted = 0, False
        self.buffers: dict[str, Array] = {}  # as last shared. A write has to copy what is held here
        self.number = group.models = group.models + 1

    def start(self) -> None:
        """Check that all ranks have the same model, and take the values of the first."""
        self.group.agree(f"{NAME}(...)")
        parameters, buffers = self.members()
        own = [
            f"{name} of {x.dtype.name} {x._shape}{' with a gradient' * x.requires_grad}"
            for name, x in (parameters | buffers).items()
        ]
        pairs = itertools.zip_longest(self.group.comm.bcast(own), own, fillvalue="nothing more")
        difference = next((pair for pair in pairs if pair[0] != pair[1]), None)
        for rank, pair in zip(self.group.ranks, self.group.comm.allgather(difference), strict=True):
            if pair is not None:
                raise DistError(
                    f"{NAME}: the models differ: rank {self.group.ranks[0]} has {pair[0]}, "
                    f"where rank {rank} has {pair[1]}"
                )
        self._take_weights(list(parameters.values()))
        self._take_buffers(buffers)
        set_unison(True)

    def members(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Looked up at each step, as a parameter or a buffer may have been replaced."""
        parameters: dict[str, Tensor] = {}
        buffers: dict[str, Tensor] = {}
        for path, module in self.module.named_modules():
            prefix = path and f"{path}."
            parameters |= {prefix + name: p for name, p in module._parameters.items()}
            if self.shares_buffers and module._buffer_is_saved:
                buffers |= {prefix + name: x for name, x in module._buffers.items()}
        for name in self.ignored:
            parameters.pop(name, None)
            buffers.pop(name, None)
        names = {id(p): name for name, p in parameters.items()}  # one for weights that are tied
        return {name: parameters[name] for name in names.values()}, buffers

    def before_forward(self) -> None:
        set_unison(False)
        if state.grad_enabled and self.syncs:
            self.awaited, self.is_fresh = self.awaited + 1, True
            _in_use[id(self)] = self
            state.exchange = _backward
        elif state.grad_enabled and not self.is_fresh:
            self.awaited = 0

    def may_exchange(self) -> bool:
        """`awaited` is not enough: it also counts a forward pass that nobody goes back through."""
        return self.awaited > 0 and self.syncs and not self.group.has_left

    def exchange(self, step: _Step) -> None:
        """Give each parameter the mean of all ranks' gradients, if any rank has one."""
        group, parameters = self.group, step.parameters
        layout = hash(tuple([(p._shape, p._dtype.itemsize) for p in parameters])) % 2**32
        group.agree(f"the gradient exchange of model {self.number} (layout {layout:08x})")
        self.exchanges += 1
        terms = step.terms()
        checksum = self._checksum(parameters)
        has_news = group.rank() == 0 and bool(self._changed(step.buffers))
        words = np.array([checksum, -checksum, has_news, *map(len, terms)], np.int64)
        group.combine(words, ReduceOp.MAX)
        used = np.flatnonzero(words[3:]).tolist()
        args = group, [parameters[i] for i in used], [terms[i] for i in used], self.bucket_bytes
        step.put_back(dict(zip(used, quiet().run(averaged, *args), strict=True)))
        self._take_buffers(step.buffers, bool(words[2]))
        if words[0] != -words[1]:
            self._repair(parameters)

    def _checksum(self, parameters: list[Tensor]) -> int:
        """Of the weights, or 0 at a step where they are not compared."""
        checksum, count = 0, self.exchanges
        if self.has_drifted or count % COMPARED_EVERY == 0 or count.bit_count() == 1:
            for p in parameters:
                checksum = zlib.crc32(as_bytes(np.ascontiguousarray(p._read())).data, checksum)
        return checksum

    def _repair(self, parameters: list[Tensor]) -> None:
        self._take_weights(parameters)
        was_known, self.has_drifted = self.has_drifted, True
        if not was_known and self.group.rank() == 0:
            warnings.warn(
                f"{NAME}: the ranks' weights differed at step {self.exchanges}, so all take those "
                "of this rank whenever they do. Ranks must load the same checkpoint, use the same "
                "rates, and have processors of one kind",
                stacklevel=5,
            )

    def _take_weights(self, parameters: list[Tensor]) -> None:
        for p in parameters:
            array = np.array(p._escape(NAME), order="C")
            self.group.broadcast(array, 0)
            self._take(p, array)

    def _changed(self, buffers: dict[str, Tensor]) -> dict[str, Array]:
        return {
            name: x._read()
            for name, x in buffers.items()
            if x._read() is not self.buffers.get(name) or x._cell.shared
        }

    def _take_buffers(self, buffers: dict[str, Tensor], has_news: bool = True) -> None:
        """Only those travel that have changed on the first rank: a causal mask does so once."""
        changed, is_first = self._changed(buffers), self.group.rank() == 0
        news = self.group.comm.bcast(changed if is_first else None) if has_news else {}
        for name in () if is_first else (changed.keys() | news.keys()) & buffers.keys():
            array, x = news.get(name, self.buffers.get(name)), buffers[name]
            # One of another shape is a table that grows with each rank's own batches.
            if array is not None and (array.shape, array.dtype) == (x._shape, x._dtype):
                self._take(x, array)
        self.buffers = {name: x._read() for name, x in buffers.items()}

    def _take(self, tensor: Tensor, array: Array) -> None:
        """What is equal is left alone, as it may be read-only or expanded."""
        if self.group.rank() and tensor._read().tobytes() != array.tobytes():
            fill(NAME, tensor, array)


class _Step:
    """A model's gradients, set aside during a backward pass to show whether that reaches it."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        parameters, self.buffers = replica.members()
        self.parameters = list(parameters.values())
        self.held = [p.grad for p in self.parameters]
        for p in self.parameters:
            p._grad = None

    def is_reached(self) -> bool:
        return any(p._grad is not None for p in self.parameters)

    def terms(self) -> list[list[Array]]:
        """For each parameter, what adds up to this rank's gradient."""
        pairs = zip(self.held, self.parameters, strict=True)
        return [[x._escape(NAME) for x in (held, p.grad) if x is not None] for held, p in pairs]

    def put_back(self, averages: dict[int, Array]) -> None:
        """A `.grad` that was there stays the same tensor. With no average, it gets the pass's."""
        for i, (p, held) in enumerate(zip(self.parameters, self.held, strict=True)):
            if i not in averages:
                if held is not None:
                    new, p._grad = p.grad, held
                    if new is not None:
                        accumulate(p, new._value())
            elif held is None or held.requires_grad:
                p._grad = wrap(averages[i])
            else:
                p._grad = held
                if held._view is None:
                    refill(held, Value(averages[i]), NAME)
                else:
                    fill(NAME, held, averages[i])
        self.held = [None] * len(self.held)


def _backward(run: Callable[[], Any], retains_graph: bool) -> None:
    """Make a backward pass, and exchange the gradients of the models that it reaches."""
    state.exchange = None  # also for passes inside this one
    replicas = sorted(_in_use.values(), key=lambda x: (x.group.ranks, x.number))
    steps = [_Step(replica) for replica in replicas if replica.may_exchange()]
    try:
        run()
        for step in [step for step in steps if step.is_reached()]:
            settle("the exchange of gradients")
            set_unison(True)
            step.replica.awaited -= not retains_graph
            step.replica.is_fresh = False
            step.replica.exchange(step)
    finally:
        for step in steps:
            step.put_back({})
        if any(replica.awaited and not replica.group.has_left for replica in replicas):
            state.exchange = _backward
