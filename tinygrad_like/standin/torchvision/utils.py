"""Batches of images as one picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.tensor import Tensor
from ...ops import stack
from ...ops.creation import as_tensor


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Images (N, C, H, W), `nrow` to a row, as one image. Grey images become three channels.

    `normalize` stretches `value_range`, by default that of all images or of each, to [0, 1].
    """
    images = (tensor if isinstance(tensor, Tensor) else stack(list(tensor))).detach().numpy()
    if not 2 <= images.ndim <= 4:
        raise ValueError(f"make_grid: got shape {images.shape}, needs (N, C, H, W) or one image")
    images = images.reshape((1,) * (4 - images.ndim) + images.shape)
    images = images.repeat(3 if images.shape[1] == 1 else 1, axis=1)
    if normalize:
        axes = (1, 2, 3) if scale_each else None
        low, high = value_range or (
            images.min(axes, keepdims=True),
            images.max(axes, keepdims=True),
        )
        scaled = (images.clip(low, high) - low) / np.maximum(high - low, 1e-5)
        images = scaled.astype(images.dtype)
    count, channels, height, width = images.shape
    if count == 1:
        return as_tensor(images[0])
    columns, down, across = min(nrow, count), height + padding, width + padding
    shape = channels, -(-count // columns) * down + padding, columns * across + padding
    grid = np.full(shape, pad_value, images.dtype)
    for n, image in enumerate(images):
        top, left = n // columns * down + padding, n % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return as_tensor(grid)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: Any, format: str | None = None, **kwargs: Any
) -> None:
    """Write `make_grid(tensor, **kwargs)`, with 0 as black and 1 as white. It needs Pillow."""
    from PIL import Image

    levels = (make_grid(tensor, **kwargs).numpy() * 255.0 + 0.5).clip(0, 255)
    Image.fromarray(levels.astype(np.uint8).transpose(1, 2, 0)).save(fp, format=format)
