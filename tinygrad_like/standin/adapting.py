"""The few changes that are made to real packages, each just after one of their files has loaded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from ..utils.data.batches import READERS
from .left_out.accelerators import refused_function


@functools.cache
def has_real_torchvision() -> bool:
    spec = PathFinder.find_spec("torchvision")
    return spec is not None and spec.origin is not None  # and not just a folder of that name


def adapted(name: str, path: Any) -> ModuleSpec | None:
    """A spec whose loader adapts the module after running it. None if it needs nothing."""
    if name not in _ADAPTATIONS or (spec := PathFinder.find_spec(name, path)) is None:
        return None
    loader: Any = spec.loader
    run = loader.exec_module
    loader.exec_module = lambda module: (run(module), _ADAPTATIONS[name](module))
    return spec


def _hide_from_torchmetrics(module: Any) -> None:
    """It would take the built-in torchvision for the whole package."""
    if not has_real_torchvision():
        module._TORCHVISION_AVAILABLE = False


def _hide_from_transformers(module: Any) -> None:
    """And so would this."""
    look = module._is_package_available

    def is_available(name: str, *args: Any, **kwargs: Any) -> Any:
        is_ours = name == "torchvision" and not has_real_torchvision()
        return (False, "N/A") if is_ours else look(name, *args, **kwargs)

    module._is_package_available = is_available


def _refuse_operations(module: Any) -> None:
    """Its own message would advise installing it again."""
    what = "its compiled operations, such as nms and roi_pool, are"
    module._assert_has_ops = refused_function("torchvision.ops", what)


def _refuse_decoders(module: Any) -> None:
    what = "its compiled image codecs (use PIL.Image.open) are"
    module._assert_has_image_ops = refused_function("torchvision.io", what)


def _read_digits_in_batches(module: Any) -> None:
    READERS[module.MNIST.__getitem__] = _read_batch


def _read_batch(digits: Any, indices: list[int], alone: bool) -> list[Any] | None:
    """Only where no transform would see a PIL image, but for `ToTensor`."""
    from .torchvision import datasets, transforms

    steps = _ours(digits.transform)
    if not steps or None in steps or type(steps[0]) is not transforms.ToTensor:
        return None
    return datasets.read_batch(digits, indices, alone, transforms.Compose(steps))


def _ours(transform: Any) -> list[Any]:
    """For each step, the built-in one that gives the same result, or None."""
    from torchvision import transforms as real

    from .torchvision import transforms

    if type(transform) is real.Compose:
        return [step for each in transform.transforms for step in _ours(each)]
    if type(transform) is real.Normalize and transform._forward_hooks is None:
        return [transforms.Normalize(transform.mean, transform.std)]
    return [transforms.ToTensor() if type(transform) is real.ToTensor else None]


_ADAPTATIONS: dict[str, Callable[[Any], None]] = {
    "transformers.utils.import_utils": _hide_from_transformers,
    "torchmetrics.utilities.imports": _hide_from_torchmetrics,
    "torchvision.extension": _refuse_operations,
    "torchvision.io.image": _refuse_decoders,
    "torchvision.datasets.mnist": _read_digits_in_batches,
}
