"""Turning images into the tensors that a network takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.dtypes import Array, get_default_dtype
from ...core.tensor import Tensor
from ...ops.creation import as_tensor, tensor


class Compose:
    """Apply `transforms` in turn."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


class Lambda(Compose):
    """Apply a function."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        super().__init__([lambd])


class Resize:
    """Scale an image, before `ToTensor`, to (height, width) or so that its shorter side is `size`.

    The filter is Pillow's bilinear one, so this needs Pillow.
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = (size,) if isinstance(size, int) else tuple(size)

    def __call__(self, image: Any) -> Array:
        from PIL import Image

        if isinstance(image, Tensor):
            raise NotImplementedError("Resize: got a tensor; put Resize before ToTensor()")
        pixels = np.asarray(image)
        sides = pixels.shape[:2]
        scaled = tuple(self.size[0] * side // min(sides) for side in sides)
        height, width = self.size if len(self.size) == 2 else scaled
        return np.asarray(
            Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        )


class ToTensor:
    """An image, (H, W) or (H, W, C), as a tensor (C, H, W). Bytes become floats in [0, 1]."""

    def __call__(self, image: Any) -> Tensor:
        if isinstance(image, Tensor):
            raise TypeError("ToTensor: got a tensor, needs a NumPy array or a PIL image")
        pixels = np.asarray(image)
        if pixels.ndim not in (2, 3):
            raise ValueError(f"ToTensor: got shape {pixels.shape}, needs (H, W) or (H, W, C)")
        return _scaled(np.atleast_3d(pixels).transpose(2, 0, 1))


def _scaled(pixels: Array) -> Tensor:
    if pixels.dtype == np.uint8:
        pixels = pixels.astype(get_default_dtype().numpy) / 255
    return tensor(pixels)


class Normalize:
    """(x − mean)/std for x of shape (..., C, H, W), with a mean and a std for each channel."""

    def __init__(self, mean: Any, std: Any) -> None:
        if not np.all(np.asarray(std)):
            raise ValueError(f"Normalize: got std={std}, needs no zero in it")
        self.mean, self.std = mean, std

    def __call__(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor) or not x.dtype.is_floating_point:
            raise TypeError("Normalize: needs a floating-point tensor; put ToTensor() before it")
        if x.ndim < 3:
            raise ValueError(f"Normalize: got shape {tuple(x.shape)}, needs (..., C, H, W)")
        mean, std = (np.array(v, x.dtype.numpy).reshape(-1, 1, 1) for v in (self.mean, self.std))
        if not {len(mean), len(std)} <= {1, x.shape[-3]}:
            raise RuntimeError(
                f"Normalize: got {len(mean)} means and {len(std)} stds for {x.shape[-3]} channels"
            )
        return (x - as_tensor(mean)) / as_tensor(std)


def on_batch(transform: Any, images: Array) -> tuple[Tensor | Array, list[Any]]:
    """Transform grey images (N, H, W) together as far as possible, and return the steps left.

    Only the very classes of this file are known to treat every image alike.
    """
    batch: Any = images
    steps = [] if transform is None else _steps(transform)
    while steps:
        kind, is_tensor = type(steps[0]), isinstance(batch, Tensor)
        if kind is Resize and not is_tensor:
            batch = np.stack([steps[0](image) for image in batch])
        elif kind is ToTensor and not is_tensor:
            batch = _scaled(batch[:, None])
        elif kind is Normalize and is_tensor:
            batch = steps[0](batch)
        else:
            break
        del steps[0]
    return batch, steps


def _steps(transform: Any) -> list[Any]:
    if type(transform) is not Compose:
        return [transform]
    return [step for each in transform.transforms for step in _steps(each)]
