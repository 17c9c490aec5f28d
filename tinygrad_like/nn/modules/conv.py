"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ...core.dtypes import DType, Shape
from ...core.tensor import Tensor
from ..functional._checks import Sizes, per_axis
from ..functional.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_borders,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    fold,
    spans,
    transposed_size,
    unfold,
)
from ..functional.padding import pad
from .linear import Weighted
from .module import Module


class _ConvNd(Weighted):
    _dims: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {in_channels} and {out_channels} channels do not make {groups} groups"
            )
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{name}: got padding_mode {padding_mode!r}, needs one of {modes}")
        kernel = self._per_axis("kernel_size", kernel_size)
        first, second = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        super().__init__(
            (first, second // groups, *kernel), out_channels if bias else None, device, dtype
        )
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel
        self.stride = self._per_axis("stride", stride)
        self.dilation = self._per_axis("dilation", dilation)
        self.padding: Any = (
            padding if isinstance(padding, str) else self._per_axis("padding", padding, 0)
        )
        self.groups, self.padding_mode = groups, padding_mode
        try:
            self._borders()
        except RuntimeError as error:
            raise ValueError(*error.args) from None
        self.reset_parameters()

    def _per_axis(self, role: str, sizes: Sizes, least: int = 1) -> Shape:
        return per_axis(type(self).__name__, role, sizes, self._dims, least)

    def _borders(self) -> list[tuple[int, int]]:
        span = spans(self.kernel_size, self.dilation)
        return conv_borders(type(self).__name__, self.padding, span, self.stride)

    def extra_repr(self) -> str:
        """As in PyTorch, most settings appear only if they differ from their defaults."""
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        usual = {
            "kernel_size": None,
            "stride": None,
            "padding": zeros,
            "dilation": ones,
            "output_padding": zeros,
            "groups": 1,
            "bias": True,
            "padding_mode": "zeros",
        }
        own = {**usual, **vars(self), "bias": self.bias is not None}
        shown = [f"{name}={own[name]}" for name in usual if own[name] != usual[name]]
        return ", ".join([str(self.in_channels), str(self.out_channels), *shown])


class _Conv(_ConvNd):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve, padding = (conv1d, conv2d, conv3d)[self._dims - 1], self.padding
        if self.padding_mode != "zeros":
            amounts = [amount for pair in reversed(self._borders()) for amount in pair]
            input, padding = pad(input, amounts, self.padding_mode), 0
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """`Conv2d` along one axis: (N, in, L) to (N, out, L′), with a weight (out, in / groups, K)."""

    _dims = 1


class Conv2d(_Conv):
    """Slides a weight (out, in / groups, KH, KW) over (N, in, H, W), giving (N, out, H′, W′).

    H′ = (H + 2·padding - dilation·(KH - 1) - 1) // stride + 1. `padding` may also be "valid" or
    "same", and `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _dims = 2


class Conv3d(_Conv):
    """`Conv2d`, for (N, in, D, H, W). The weight is (out, in / groups, KD, KH, KW)."""

    _dims = 3


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        layout = kernel_size, stride, self._per_axis("padding", padding, 0), dilation, groups
        super().__init__(in_channels, out_channels, *layout, bias, padding_mode, device, dtype)
        self.output_padding = self._per_axis("output_padding", output_padding, 0)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        size, wanted = input._shape[-self._dims :], tuple(output_size)[-self._dims :]
        least = transposed_size(size, self.kernel_size, self.stride, self.padding, self.dilation)
        extra = tuple(n - low for n, low in zip(wanted, least, strict=True))
        if not all(0 <= e < s for e, s in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: got output_size {wanted}; an input of size {size} gives "
                f"{least}, plus less than the stride {self.stride}"
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        convolve = (conv_transpose1d, conv_transpose2d, conv_transpose3d)[self._dims - 1]
        layout = self.stride, self.padding, extra, self.groups, self.dilation
        return convolve(input, self.weight, self.bias, *layout)


class ConvTranspose1d(_ConvTransposeNd):
    """`ConvTranspose2d` along one axis. The weight is (in, out / groups, K)."""

    _dims = 1


class ConvTranspose2d(_ConvTransposeNd):
    """Each pixel of (N, in, H, W) adds a copy of the weight (in, out / groups, KH, KW).

    H′ = (H - 1)·stride - 2·padding + dilation·(KH - 1) + 1 + output_padding. A call's
    `output_size` chooses `output_padding`.
    """

    _dims = 2


class ConvTranspose3d(_ConvTransposeNd):
    """`ConvTranspose2d`, for (N, in, D, H, W). The weight is (in, out / groups, KD, KH, KW)."""

    _dims = 3


class _Columns(Module):
    _shown = "kernel_size dilation padding stride"

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride


class Unfold(_Columns):
    """The windows of `Conv2d` as columns: (N, C, H, W) gives (N, C·KH·KW, H′·W′)."""

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Columns):
    """Adds the columns of `Unfold` back into their places in (N, C, *output_size)."""

    _shown = f"output_size {_Columns._shown}"

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        layout = self.kernel_size, self.dilation, self.padding, self.stride
        return fold(input, self.output_size, *layout)
