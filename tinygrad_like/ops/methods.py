"""The methods of Tensor: a table of the functions in this folder.

They are written as a class, which type checkers take for a base of Tensor. When the program runs,
its members are copied to Tensor itself.
"""

# mypy: disable-error-code="misc"
from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any, overload

from .. import ops
from ..core import devices, dtypes, gradients, meta
from ..core.devices import refuse
from ..core.primitives import elementwise
from ..core.size import Size
from ..core.tensor import Tensor, alias
from ..standin import subclasses, tensor_types
from . import (
    arithmetic,
    convert,
    creation,
    indexing,
    inplace,
    memory,
    printing,
    products,
    protocols,
    random,
    rearrange,
    scattering,
    views,
)
from ._calls import axis_of, in_place
from .convert import converter
from .creation import inheriting
from .elementwise import ElementwiseMethods
from .inplace import reshaping_in_place
from .matrix_methods import MatrixMethods
from .protocols import arithmetic_operators, operator, operators
from .transcendental import TranscendentalMethods
from .uncommon_methods import UncommonMethods


class Methods(ElementwiseMethods, UncommonMethods, TranscendentalMethods, MatrixMethods):
    def __new__(cls: Any, *args: Any, device: Any = None) -> Any:
        made = creation.from_legacy_arguments(dtypes.get_default_dtype(), *args, device=device)
        return alias(made, made._view, made._history(), made._origin, subclasses.in_use(cls))

    _is_asked = False  # whether its operations go by way of `__torch_function__`
    __init_subclass__ = classmethod(subclasses.prepare)
    __torch_function__ = classmethod(subclasses.keep_class)
    as_subclass, _make_subclass = subclasses.as_subclass, staticmethod(subclasses.make_subclass)

    layout = creation.strided
    is_cuda = is_mps = is_xpu = is_sparse = is_quantized = is_nested = False

    @property
    def device(self: Tensor) -> devices.device:
        """The CPU, or the meta device."""
        return devices.META if meta.is_meta(self) else devices.CPU

    @property
    def is_meta(self: Tensor) -> builtins.bool:
        """Whether it is on the meta device, and so has no values."""
        return meta.is_meta(self)

    @property
    def is_cpu(self: Tensor) -> builtins.bool:
        """Whether it is on the CPU."""
        return not meta.is_meta(self)

    @property
    def itemsize(self: Tensor) -> builtins.int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self: Tensor) -> builtins.int:
        """The bytes in all elements."""
        return self.numel() * self.itemsize

    @property
    def T(self: Tensor) -> Tensor:
        """A view with the dimensions in reverse order."""
        return ops.t(self) if self.ndim <= 2 else ops.permute(self, range(self.ndim)[::-1])

    @property
    def mT(self: Tensor) -> Tensor:
        """A view with the last two dimensions swapped."""
        return ops.transpose(self, -2, -1)

    @overload
    def size(self: Tensor, dim: None = None) -> Size: ...
    @overload
    def size(self: Tensor, dim: builtins.int) -> builtins.int: ...
    def size(self: Tensor, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or the size of one dimension."""
        shape = self._shape
        return Size(shape) if dim is None else shape[axis_of("size", dim, len(shape))]

    def dim(self: Tensor) -> builtins.int:
        """The number of dimensions."""
        return len(self._shape)

    def element_size(self: Tensor) -> builtins.int:
        """The bytes in one element."""
        return self.dtype.itemsize

    ndimension, nelement = dim, ops.numel

    # Gradients

    def backward(
        self: Tensor,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient to `.grad` of each leaf behind it. See `autograd.backward`."""
        gradients.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    retain_grad, register_hook = gradients.retain_grad, gradients.register_hook

    # Element by element, for several tensors. Those for one are inherited.

    add, sub, mul, div, pow = ops.add, ops.sub, ops.mul, ops.div, ops.pow
    floor_divide, remainder, fmod, atan2 = ops.floor_divide, ops.remainder, ops.fmod, ops.atan2
    maximum, minimum, clamp, clamp_min = ops.maximum, ops.minimum, ops.clamp, ops.clamp_min
    clamp_max, clip, lerp, addcmul = ops.clamp_max, ops.clip, ops.lerp, ops.addcmul
    addcdiv, logaddexp, xlogy, masked_fill = ops.addcdiv, ops.logaddexp, ops.xlogy, ops.masked_fill
    subtract, multiply, divide = ops.subtract, ops.multiply, ops.divide
    true_divide = ops.true_divide
    eq, ne, lt, le, gt, ge, equal = ops.eq, ops.ne, ops.lt, ops.le, ops.gt, ops.ge, ops.equal
    isclose, allclose, isnan, isinf = ops.isclose, ops.allclose, ops.isnan, ops.isinf
    isfinite, logical_and, logical_or = ops.isfinite, ops.logical_and, ops.logical_or
    logical_xor, logical_not, bitwise_and = ops.logical_xor, ops.logical_not, ops.bitwise_and
    bitwise_or, bitwise_xor, bitwise_not = ops.bitwise_or, ops.bitwise_xor, ops.bitwise_not

    # Along dimensions

    sum, mean, prod, var, std, amax = ops.sum, ops.mean, ops.prod, ops.var, ops.std, ops.amax
    amin, any, all, nansum, nanmean = ops.amin, ops.any, ops.all, ops.nansum, ops.nanmean
    count_nonzero, logsumexp, softmax = ops.count_nonzero, ops.logsumexp, ops.softmax
    log_softmax, norm, dist, max, min = ops.log_softmax, ops.norm, ops.dist, ops.max, ops.min
    argmax, argmin, sort, argsort, topk = ops.argmax, ops.argmin, ops.sort, ops.argsort, ops.topk
    kthvalue, median, quantile, unique = ops.kthvalue, ops.median, ops.quantile, ops.unique
    cumsum, cumprod, diff, cov, corrcoef = ops.cumsum, ops.cumprod, ops.diff, ops.cov, ops.corrcoef

    # Products

    matmul, mm, bmm, mv, dot, outer = ops.matmul, ops.mm, ops.bmm, ops.mv, ops.dot, ops.outer
    addmm, baddbmm, kron = ops.addmm, ops.baddbmm, ops.kron

    # Shapes and positions

    view, view_as, reshape_as, expand = views.view, views.view_as, views.reshape_as, views.expand
    expand_as = views.expand_as
    repeat, unfold = rearrange.repeat, rearrange.unfold
    reshape, flatten, ravel, unflatten = ops.reshape, ops.flatten, ops.ravel, ops.unflatten
    squeeze, unsqueeze, permute, transpose = ops.squeeze, ops.unsqueeze, ops.permute, ops.transpose
    swapaxes, t, movedim, broadcast_to = ops.swapaxes, ops.t, ops.movedim, ops.broadcast_to
    narrow, select, split, chunk, unbind = ops.narrow, ops.select, ops.split, ops.chunk, ops.unbind
    tensor_split, hsplit, vsplit, dsplit = ops.tensor_split, ops.hsplit, ops.vsplit, ops.dsplit
    tile, repeat_interleave, flip, roll = ops.tile, ops.repeat_interleave, ops.flip, ops.roll
    tril, triu, diag, diag_embed = ops.tril, ops.triu, ops.diag, ops.diag_embed
    diagonal, trace, gather, take = ops.diagonal, ops.trace, ops.gather, ops.take
    take_along_dim, scatter, scatter_add = ops.take_along_dim, ops.scatter, ops.scatter_add
    index_select, index_add, index_copy = ops.index_select, ops.index_add, ops.index_copy
    index_fill, nonzero, argwhere = ops.index_fill, ops.nonzero, ops.argwhere
    masked_select, bincount = ops.masked_select, ops.bincount
    index_put, masked_scatter = ops.index_put, ops.masked_scatter

    # In place

    add_, sub_, mul_, div_ = inplace.add_, inplace.sub_, inplace.mul_, inplace.div_
    clamp_, copy_, fill_, zero_ = inplace.clamp_, inplace.copy_, inplace.fill_, inplace.zero_
    fill_diagonal_, requires_grad_ = inplace.fill_diagonal_, inplace.requires_grad_
    detach_ = inplace.detach_
    clip_ = inplace.clamp_
    pow_, floor_divide_ = in_place(ops.pow), in_place(ops.floor_divide)
    remainder_, fmod_, atan2_ = in_place(ops.remainder), in_place(ops.fmod), in_place(ops.atan2)
    clamp_min_, clamp_max_ = in_place(ops.clamp_min), in_place(ops.clamp_max)
    lerp_, addcmul_, addcdiv_ = in_place(ops.lerp), in_place(ops.addcmul), in_place(ops.addcdiv)
    masked_fill_, eq_, ne_ = in_place(ops.masked_fill), in_place(ops.eq), in_place(ops.ne)
    lt_, le_, gt_, ge_ = in_place(ops.lt), in_place(ops.le), in_place(ops.gt), in_place(ops.ge)
    logical_and_, logical_or_ = in_place(ops.logical_and), in_place(ops.logical_or)
    logical_xor_, logical_not_ = in_place(ops.logical_xor), in_place(ops.logical_not)
    bitwise_and_, bitwise_or_ = in_place(ops.bitwise_and), in_place(ops.bitwise_or)
    bitwise_xor_, bitwise_not_ = in_place(ops.bitwise_xor), in_place(ops.bitwise_not)
    cumsum_, tril_, triu_ = in_place(ops.cumsum), in_place(ops.tril), in_place(ops.triu)
    addmm_, scatter_ = in_place(ops.addmm), scattering.scatter_
    scatter_add_, index_add_ = scattering.scatter_add_, scattering.index_add_
    index_copy_, index_fill_ = scattering.index_copy_, scattering.index_fill_
    index_put_, masked_scatter_ = indexing.index_put_, in_place(ops.masked_scatter)
    squeeze_, unsqueeze_ = reshaping_in_place(ops.squeeze), reshaping_in_place(ops.unsqueeze)
    transpose_, t_ = reshaping_in_place(ops.transpose), reshaping_in_place(ops.t)

    # Random and new

    bernoulli, multinomial, uniform_ = random.bernoulli, random.multinomial, random.uniform_
    normal_, bernoulli_, exponential_ = random.normal_, random.bernoulli_, random.exponential_
    random_ = random.random_
    new_zeros, new_ones = inheriting(creation.zeros), inheriting(creation.ones)
    new_empty, new_full = inheriting(creation.empty), inheriting(creation.full)
    new_tensor = inheriting(creation.tensor)

    # Conversions

    stride, data_ptr, storage_offset = memory.stride, memory.data_ptr, memory.storage_offset
    untyped_storage, as_strided = memory.untyped_storage, ops.as_strided
    clone, numel, is_floating_point = ops.clone, ops.numel, ops.is_floating_point
    to, type_as, contiguous = convert.to, convert.type_as, convert.contiguous
    is_contiguous, cpu, cuda, item = convert.is_contiguous, convert.cpu, convert.cuda, convert.item
    tolist, numpy = convert.tolist, convert.numpy

    def where(self: Tensor, condition: Tensor, other: Tensor | builtins.float) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return ops.where(condition, self, other)

    def new(self: Tensor, *args: Any) -> Tensor:
        """`Tensor(...)`, in this tensor's dtype."""
        return creation.from_legacy_arguments(self.dtype, *args, device=self.device)

    type = tensor_types.convert_type
    float, double = converter(dtypes.float32), converter(dtypes.float64)
    int, long = converter(dtypes.int32), converter(dtypes.int64)
    byte, bool = converter(dtypes.uint8), converter(dtypes.bool_)
    half, bfloat16 = converter(dtypes.float16), converter(dtypes.bfloat16)
    char, short = converter(dtypes.int8), converter(dtypes.int16)

    def to_sparse(self: Tensor) -> Tensor:
        """Refused: there are no sparse tensors."""
        refuse("to_sparse", "sparse tensors are")

    pin_memory = convert.cpu

    # Python's operators

    __add__, __radd__ = arithmetic_operators(elementwise.add)
    __mul__, __rmul__ = arithmetic_operators(elementwise.mul)
    __sub__, __rsub__ = operators(arithmetic.difference)
    __truediv__, __rtruediv__ = arithmetic_operators(elementwise.div, floats=True)
    __floordiv__, __rfloordiv__ = operators(ops.floor_divide)
    __mod__, __rmod__ = operators(ops.remainder)
    __pow__, __rpow__ = operators(ops.pow)
    __matmul__, __rmatmul__ = products.matmul_operator, operator(ops.matmul, reflected=True)
    __and__, __rand__ = operators(ops.bitwise_and)
    __or__, __ror__ = operators(ops.bitwise_or)
    __xor__, __rxor__ = operators(ops.bitwise_xor)
    __lshift__, __rshift__ = operator(ops.bitwise_left_shift), operator(ops.bitwise_right_shift)
    __lt__, __le__, __gt__, __ge__ = map(operator, (ops.lt, ops.le, ops.gt, ops.ge))
    __eq__, __ne__ = operator(ops.eq), operator(ops.ne)  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = ops.neg, ops.positive, ops.abs, ops.bitwise_not
    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = add_, sub_, mul_, div_, pow_
    __ifloordiv__, __imod__ = floor_divide_, remainder_
    __iand__, __ior__, __ixor__ = bitwise_and_, bitwise_or_, bitwise_xor_
    __getitem__, __setitem__ = indexing.index, indexing.setitem
    __hash__ = object.__hash__
    __index__, __reduce__ = protocols.to_index, protocols.reduce
    __copy__, __deepcopy__ = protocols.shallow_copy, protocols.deep_copy
    __array__, __array_wrap__ = protocols.to_array, protocols.from_array
    __array_priority__ = 1000  # makes `array * tensor` come to `__rmul__`

    def __repr__(self: Tensor) -> str:
        return printing.describe(self)

    def __format__(self: Tensor, spec: str) -> str:
        return format(str(self) if self._shape or self.is_meta else self.item(), spec)

    def __bool__(self: Tensor) -> builtins.bool:
        return builtins.bool(convert.only_element(self, "bool()"))

    def __int__(self: Tensor) -> builtins.int:
        return builtins.int(convert.only_element(self, "int()", ValueError))

    def __float__(self: Tensor) -> builtins.float:
        return builtins.float(convert.only_element(self, "float()", ValueError))

    def __len__(self: Tensor) -> builtins.int:
        if not self._shape:
            raise TypeError("a tensor without dimensions has no length, and cannot be iterated")
        return self._shape[0]

    def __iter__(self: Tensor) -> Iterator[Tensor]:
        return (views.part(self, 0, row) for row in range(len(self)))

    def __reversed__(self: Tensor) -> Tensor:
        return self.flip(0)

    def __contains__(self: Tensor, element: Tensor | builtins.float) -> builtins.bool:
        return builtins.bool(ops.eq(self, element).any())


_MEMBERS = {name: x for table in Methods.__mro__[-2::-1] for name, x in vars(table).items()}
for _name, _member in _MEMBERS.items():
    if _name not in ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__"):
        setattr(Tensor, _name, _member)
