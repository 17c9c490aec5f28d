"""More of the table in `methods.py`: the less common methods, and second names."""

# mypy: disable-error-code="misc"
from __future__ import annotations

from .. import ops
from ..core.tensor import Tensor
from ..standin import oddments
from . import assembling, inplace, tallies, vectors
from ._calls import in_place


class UncommonMethods:
    asinh, asinh_, acosh, acosh_ = ops.asinh, ops.asinh_, ops.acosh, ops.acosh_
    hypot, nextafter, signbit, copysign = ops.hypot, ops.nextafter, ops.signbit, ops.copysign
    fmax, fmin, heaviside, ldexp = ops.fmax, ops.fmin, ops.heaviside, ops.ldexp
    float_power, logaddexp2 = ops.float_power, ops.logaddexp2
    isposinf, isneginf = ops.isposinf, ops.isneginf
    cummax, cummin, logcumsumexp = ops.cummax, ops.cummin, ops.logcumsumexp
    unique_consecutive, aminmax, histc = ops.unique_consecutive, ops.aminmax, ops.histc
    mode, scatter_reduce, scatter_reduce_ = ops.mode, ops.scatter_reduce, tallies.scatter_reduce_
    fliplr, flipud, rot90, diagflat = ops.fliplr, ops.flipud, ops.rot90, ops.diagflat
    slice_scatter, select_scatter = ops.slice_scatter, ops.select_scatter
    sum_to_size, inner, cross = assembling.sum_to_size, ops.inner, ops.cross
    addmv, addr, addbmm = ops.addmv, ops.addr, ops.addbmm
    renorm, renorm_ = ops.renorm, vectors.renorm_
    bitwise_left_shift, bitwise_right_shift = ops.bitwise_left_shift, ops.bitwise_right_shift
    addmv_, addr_, addbmm_ = in_place(ops.addmv), in_place(ops.addr), in_place(ops.addbmm)
    baddbmm_, cumprod_, xlogy_ = in_place(ops.baddbmm), in_place(ops.cumprod), in_place(ops.xlogy)
    atanh_, exp2_, frac_ = in_place(ops.atanh), in_place(ops.exp2), in_place(ops.frac)
    logit_, copysign_ = in_place(ops.logit), in_place(ops.copysign)
    deg2rad_, rad2deg_ = in_place(ops.deg2rad), in_place(ops.rad2deg)
    __ilshift__, __irshift__ = in_place(ops.bitwise_left_shift), in_place(ops.bitwise_right_shift)
    bitwise_left_shift_, bitwise_right_shift_ = __ilshift__, __irshift__

    absolute, negative, positive, sgn, fix = ops.abs, ops.neg, ops.positive, ops.sign, ops.trunc
    arccos, arcsin, arctan, arctan2 = ops.acos, ops.asin, ops.atan, ops.atan2
    arccosh, arcsinh, arctanh = ops.acosh, ops.asinh, ops.atanh
    greater, greater_equal, less, less_equal, not_equal = ops.gt, ops.ge, ops.lt, ops.le, ops.ne
    moveaxis, swapdims, split_with_sizes, ger = ops.movedim, ops.transpose, ops.split, ops.outer
    subtract_, multiply_, divide_ = inplace.sub_, inplace.mul_, inplace.div_
    true_divide_ = inplace.div_

    is_complex, conj, is_signed = oddments.is_complex, oddments.conj, oddments.is_signed
    get_device, is_shared, is_pinned = oddments.get_device, oddments.is_not, oddments.is_not
    real, resolve_conj, resolve_neg = property(oddments.real), oddments.conj, oddments.conj
    is_inference, is_sparse_csr, is_xla = oddments.is_not, False, False

    @property
    def mH(self: Tensor) -> Tensor:
        """The same as `mT`, as no tensor is complex."""
        return self.mT
