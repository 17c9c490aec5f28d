"""Layers that take their input's size from the first batch, and then become ordinary ones."""

from __future__ import annotations

from typing import Any, ClassVar

from ...core.grad_mode import GradMode
from ...core.tensor import Tensor
from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from .batchnorm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    _NormBase,
)
from .conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, _ConvNd
from .linear import Linear
from .module import Module


class LazyModuleMixin(Module):
    """A subclass gives `initialize_parameters`, which is called once, with the first arguments."""

    cls_to_become: ClassVar[type[Module] | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy_hooks = (
            self.register_forward_pre_hook(_on_first_call, with_kwargs=True),
            self.register_load_state_dict_pre_hook(_on_loading),
        )

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize the tensors that have no shape yet."""
        raise NotImplementedError(f"{type(self).__name__} has no initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        """Whether a parameter or buffer of its own still has no shape."""
        return any(map(is_lazy, self._own_tensors().values()))


@GradMode(False)
def _on_first_call(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(
            f"{type(module).__name__}: initialize_parameters left a tensor shapeless"
        )
    for handle in vars(module).pop("_lazy_hooks"):
        handle.remove()
    module._forward_hooks = module._forward_hooks or None  # the quick way to call it
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]


def _on_loading(module: LazyModuleMixin, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, tensor in module._own_tensors().items():
        given = state.get(prefix + name)
        if is_lazy(tensor) and isinstance(given, Tensor):
            tensor.materialize(given.shape)  # type: ignore[attr-defined]


class _LazyLayer(LazyModuleMixin):
    """It is made as the ordinary layer of no inputs, whose tensors then lose their shapes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, tensor in self._own_tensors().items():
            if tensor.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(dtype=tensor.dtype))

    def _adapt(self, input: Tensor) -> tuple[tuple[int, ...], int]:
        """Note the input's size, and give the shape of the weight and the length of the rest."""
        raise NotImplementedError

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shape, length = self._adapt(input)
        waiting: dict[str, Any] = {n: x for n, x in self._own_tensors().items() if is_lazy(x)}
        loaded = [(x, x.clone()) for x in self._own_tensors().values() if not is_lazy(x)]
        for name, tensor in waiting.items():
            tensor.materialize(shape if name == "weight" else (length,))
        if waiting:
            self.reset_parameters()
            for tensor, values in loaded:
                tensor.copy_(values)

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def _channels(self, input: Tensor, ndim: int) -> int:
        if input.ndim not in (ndim - 1, ndim):
            needs = f"{ndim - 1} or {ndim} dimensions"
            raise RuntimeError(f"{type(self).__name__}: got shape {input._shape}, needs {needs}")
        return input._shape[1 - ndim]


class LazyLinear(_LazyLayer, Linear):
    """`Linear`, without `in_features`."""

    cls_to_become = Linear

    def _adapt(self, input: Tensor) -> tuple[tuple[int, ...], int]:
        self.in_features = input.size(-1)
        return (self.out_features, self.in_features), self.out_features


class _LazyConv(_LazyLayer, _ConvNd):
    def _adapt(self, input: Tensor) -> tuple[tuple[int, ...], int]:
        channels = self._channels(input, self._dims + 2)
        if channels % self.groups:
            name = type(self).__name__
            raise ValueError(f"{name}: {channels} channels do not make {self.groups} groups")
        self.in_channels = channels
        first, second = (channels, self.out_channels)[:: 1 if self.transposed else -1]
        return (first, second // self.groups, *self.kernel_size), self.out_channels


class _LazyBatchNorm(_LazyLayer, _NormBase):
    def _adapt(self, input: Tensor) -> tuple[tuple[int, ...], int]:
        self._check_input_dim(input)
        self.num_features = input._shape[1]
        return (self.num_features,), self.num_features


class _LazyInstanceNorm(_LazyLayer, _NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _adapt(self, input: Tensor) -> tuple[tuple[int, ...], int]:
        self.num_features = self._channels(input, self._ndims[1])
        return (self.num_features,), self.num_features


class LazyConv1d(_LazyConv, Conv1d):
    """`Conv1d`, without `in_channels`."""

    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    """`Conv2d`, without `in_channels`."""

    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    """`Conv3d`, without `in_channels`."""

    cls_to_become = Conv3d


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """`ConvTranspose1d`, without `in_channels`."""

    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """`ConvTranspose2d`, without `in_channels`."""

    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """`ConvTranspose3d`, without `in_channels`."""

    cls_to_become = ConvTranspose3d


class LazyBatchNorm1d(_LazyBatchNorm, BatchNorm1d):
    """`BatchNorm1d`, without `num_features`."""

    cls_to_become = BatchNorm1d


class LazyBatchNorm2d(_LazyBatchNorm, BatchNorm2d):
    """`BatchNorm2d`, without `num_features`."""

    cls_to_become = BatchNorm2d


class LazyBatchNorm3d(_LazyBatchNorm, BatchNorm3d):
    """`BatchNorm3d`, without `num_features`."""

    cls_to_become = BatchNorm3d


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """`InstanceNorm1d`, without `num_features`. By default it is affine, and keeps statistics."""

    cls_to_become = InstanceNorm1d


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """`InstanceNorm2d`, without `num_features`. By default it is affine, and keeps statistics."""

    cls_to_become = InstanceNorm2d


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """`InstanceNorm3d`, without `num_features`. By default it is affine, and keeps statistics."""

    cls_to_become = InstanceNorm3d
