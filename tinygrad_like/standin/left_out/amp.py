"""Mixed precision. What PyTorch itself turns off on a CPU passes through; the rest is refused."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Any, TypeVar

from ...core.devices import refuse
from ...core.dtypes import DType, float32, float64

T = TypeVar("T")


class autocast(ContextDecorator):
    """Does nothing if it is disabled, meant for a GPU, or asked for full precision."""

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._active = enabled and device_type == "cpu" and dtype not in (float32, float64)

    def __enter__(self) -> None:
        if self._active:
            refuse("autocast", "automatic mixed precision (convert with .bfloat16() instead) is")

    def __exit__(self, *exception: object) -> None:
        """There is nothing to put back."""


class GradScaler:
    """A scaler for a GPU that is not there, so disabled: it scales by 1 and always steps."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and str(device) == "cpu":
            refuse("GradScaler", "loss scaling for half precision is")

    def is_enabled(self) -> bool:
        """False."""
        return False

    def get_scale(self) -> float:
        """1."""
        return 1.0

    def scale(self, outputs: T) -> T:
        """The outputs as they are."""
        return outputs

    def unscale_(self, optimizer: object) -> None:
        """Nothing was scaled."""

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(...)`."""
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        """The scale stays 1."""

    def state_dict(self) -> dict[str, Any]:
        """Empty."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A disabled scaler has no state to load."""
