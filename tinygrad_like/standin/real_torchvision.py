"""What is done to the real torchvision as it loads: clear errors, and digits a batch at a time."""

from __future__ import annotations

from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from ..utils.data.batches import READERS
from .left_out.accelerators import refused_function
from .torchvision import datasets, transforms


def adapted(spec: ModuleSpec) -> ModuleSpec:
    """The same spec, with a loader that adapts the module after running it."""
    if (adapt := _ADAPTATIONS.get(spec.name)) is not None:
        loader: Any = spec.loader
        run = loader.exec_module
        loader.exec_module = lambda module: (run(module), adapt(module))
    return spec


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
    steps = _ours(digits.transform)
    if not steps or None in steps or type(steps[0]) is not transforms.ToTensor:
        return None
    return datasets.read_batch(digits, indices, alone, transforms.Compose(steps))


def _ours(transform: Any) -> list[Any]:
    """For each step, the built-in one that gives the same result, or None."""
    from torchvision import transforms as real

    if type(transform) is real.Compose:
        return [step for each in transform.transforms for step in _ours(each)]
    if type(transform) is real.Normalize and transform._forward_hooks is None:
        return [transforms.Normalize(transform.mean, transform.std)]
    return [transforms.ToTensor() if type(transform) is real.ToTensor else None]


_ADAPTATIONS: dict[str, Callable[[Any], None]] = {
    "torchvision.extension": _refuse_operations,
    "torchvision.io.image": _refuse_decoders,
    "torchvision.datasets.mnist": _read_digits_in_batches,
}
