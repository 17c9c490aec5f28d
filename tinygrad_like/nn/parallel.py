"""Training on several ranks, and PyTorch's names for training on several GPUs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from ..core.devices import refuse
from ..distributed import ProcessGroup
from ..distributed.replicas import NAME, Replica
from ..distributed.world import group_of
from .modules.module import Module


class DataParallel(Module):
    """Calls `module`, as PyTorch's does where there is no GPU. Saved names start with "module."."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class DistributedDataParallel(Module):
    """Trains `module` on all ranks at once: `backward` ends by averaging their gradients.

    All start from the weights of the first rank, and with `broadcast_buffers` they take its buffers
    at the start and after each exchange. Gradients travel in buckets of up to `bucket_cap_mb`.
    A parameter that a rank has not used counts as a gradient of zero there, whatever
    `find_unused_parameters` says. That and the other options are hints, which change nothing.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool | None = True,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"{NAME}: got {type(module).__name__}, needs a Module")
        self.module, self.process_group = module, group_of(NAME, process_group)
        if self.process_group.rank() < 0:
            raise ValueError(f"{NAME}: this rank is not in the process_group")
        self.device_ids, self.broadcast_buffers = None, broadcast_buffers is not False
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        most = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self._replica = Replica(module, self.process_group, most, self.broadcast_buffers)
        if init_sync and self.process_group.size() > 1:
            self._replica.start()

    @property
    def require_backward_grad_sync(self) -> bool:
        """False inside `no_sync`. Some scripts set it themselves."""
        return self._replica.syncs

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, wanted: bool) -> None:
        self._replica.syncs = wanted

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.process_group.size() > 1:
            self._replica.before_forward()
        return self.module(*args, **kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """The gradients of passes in this block add up here, until the next exchange."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def join(self, *args: Any, **kwargs: Any) -> NoReturn:
        """An error: the optimizer of a rank that sat steps out would no longer match the others."""
        refuse(f"{NAME}.join", "uneven numbers of batches (DistributedSampler evens them out) are")

    def register_comm_hook(self, state: object, hook: object) -> NoReturn:
        """An error: the exchange is always a plain average."""
        refuse(f"{NAME}.register_comm_hook", "communication hooks are")

    def _set_static_graph(self) -> None:
        """A hint, which scripts give for the sake of activation checkpoints."""
        self.static_graph = True


def data_parallel(*args: Any, **kwargs: Any) -> NoReturn:
    """A name to import: calling it is an error."""
    refuse("data_parallel", "GPUs are")
