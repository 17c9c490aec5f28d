"""`cuda`, `backends` and their kin, as they behave in PyTorch on a machine without a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from ...core.devices import refuse
from .amp import GradScaler, autocast


def answer(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def refused_function(name: str, what: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(name, what)


def refused_class(name: str, what: str) -> type:
    """It can be derived from, and nothing is an instance of it."""
    return type(name.rpartition(".")[2], (), {"__new__": refused_function(name, what)})


def refusing(space: str, what: str, names: str) -> dict[str, Any]:
    """Those with a capital are classes."""
    return {
        name: (refused_class if name[0].isupper() else refused_function)(f"{space}.{name}", what)
        for name in names.split()
    }


def _absent(space: str, **more: Any) -> SimpleNamespace:
    """A kind of device, of which there are none. Seeding or clearing all of none is no error."""
    return SimpleNamespace(
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), answer(False)),
        **dict.fromkeys(("device_count", "memory_allocated", "max_memory_allocated"), answer(0)),
        **dict.fromkeys(("manual_seed", "manual_seed_all", "empty_cache"), answer(None)),
        **refusing(
            space,
            "GPUs are",
            "current_device set_device synchronize device get_device_name get_device_properties "
            "get_device_capability get_rng_state set_rng_state reset_peak_memory_stats "
            "Event Stream FloatTensor DoubleTensor LongTensor",
        ),
        **more,
    )


cuda = _absent(
    "cuda",
    amp=SimpleNamespace(
        autocast=lambda enabled=True, dtype=None: autocast("cuda", dtype, enabled),
        GradScaler=functools.partial(GradScaler, "cuda"),
    ),
)
mps, xpu = _absent("mps"), _absent("xpu")
accelerator = _absent("accelerator", current_accelerator=answer(None))
version = SimpleNamespace(cuda=None, hip=None, xpu=None)  # of the toolkits that were built in

# The flags choose among GPU kernels, so setting one changes nothing on a CPU.
backends = SimpleNamespace(
    cuda=SimpleNamespace(is_built=answer(False), matmul=SimpleNamespace(allow_tf32=False)),
    cudnn=SimpleNamespace(
        is_available=answer(False),
        version=answer(None),
        enabled=True,
        benchmark=False,
        deterministic=False,
        allow_tf32=True,
    ),
    mps=SimpleNamespace(is_available=answer(False), is_built=answer(False)),
)


def set_float32_matmul_precision(precision: str) -> None:
    """Permits less precision for speed. Products stay in full float32 all the same."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: got {precision!r}, needs one such as 'high'"
        )
