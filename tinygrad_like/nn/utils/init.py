"""Modules whose weights are about to be replaced."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ..modules.module import Module

M = TypeVar("M", bound="Module")


def skip_init(module_cls: type[M], *args: Any, device: Any = "cpu", **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)` without the time of drawing weights. It must take `device=`."""
    if "device" not in inspect.signature(module_cls).parameters:
        raise RuntimeError(f"skip_init: {module_cls.__name__} must take a 'device' argument")
    make: Any = module_cls
    module: M = make(*args, device="meta", **kwargs)
    return module.to_empty(device=device)
