"""Layers that change the size of an image: by resampling it, or by adding a border."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ...core.tensor import Tensor
from .. import functional as F
from ..functional._checks import Sizes
from .module import Module


class Upsample(Module):
    """Resizes (N, C, *old) to (N, C, *size), or by `scale_factor`. See `functional.interpolate`."""

    _shown = "size scale_factor mode"

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)


class UpsamplingNearest2d(Upsample):
    """`Upsample` of (N, C, H, W) in its default mode."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` of (N, C, H, W) in mode "bilinear", with `align_corners`."""

    def __init__(self, size: Sizes | None = None, scale_factor: float | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class _Pad(Module):
    _shown = "padding"
    _dims: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = (
            tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._dims
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    _shown = "padding value"

    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Adds zeros to (..., L). `padding` is one number, or (left, right)."""

    _dims = 1


class ZeroPad2d(_Pad):
    """Adds zeros round (..., H, W). `padding` is one number, or (left, right, top, bottom)."""

    _dims = 2


class ConstantPad1d(_ConstantPad):
    """`ZeroPad1d`, with `value` in place of zero."""

    _dims = 1


class ConstantPad2d(_ConstantPad):
    """`ZeroPad2d`, with `value` in place of zero."""

    _dims = 2


class ReflectionPad1d(_Pad):
    """`ZeroPad1d`, with a mirror image for a border: [a, b, c] gives [b, a, b, c, b]."""

    _dims, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """`ZeroPad2d`, with a mirror image for a border."""

    _dims, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """`ZeroPad1d`, with copies of the edge for a border: [a, b, c] gives [a, a, b, c, c]."""

    _dims, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """`ZeroPad2d`, with copies of the edge for a border."""

    _dims, _mode = 2, "replicate"


class ZeroPad3d(_Pad):
    """Adds zeros round (..., D, H, W). `padding` is one number, or six, from the last dim back."""

    _dims = 3


class ConstantPad3d(_ConstantPad):
    """`ZeroPad3d`, with `value` in place of zero."""

    _dims = 3


class ReflectionPad3d(_Pad):
    """`ZeroPad3d`, with a mirror image for a border."""

    _dims, _mode = 3, "reflect"


class ReplicationPad3d(_Pad):
    """`ZeroPad3d`, with copies of the edge for a border."""

    _dims, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """`ZeroPad1d`, with the other end for a border: [a, b, c] gives [c, a, b, c, a]."""

    _dims, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """`ZeroPad2d`, with the other end for a border."""

    _dims, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """`ZeroPad3d`, with the other end for a border."""

    _dims, _mode = 3, "circular"
