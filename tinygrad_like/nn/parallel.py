"""PyTorch's names for training on several devices. There is one device here, the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from ..core.devices import refuse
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
    """A name to import: making one is an error."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse("DistributedDataParallel", "distributed training is")


def data_parallel(*args: Any, **kwargs: Any) -> NoReturn:
    """A name to import: calling it is an error."""
    refuse("data_parallel", "GPUs are")
