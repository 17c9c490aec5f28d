"""The in-place methods that PyTorch offers as functions too: `tl.exp_(x)` is `x.exp_()`."""

from .tensor import Tensor

neg_, abs_, relu_, square_ = Tensor.neg_, Tensor.abs_, Tensor.relu_, Tensor.square_
sqrt_, rsqrt_, reciprocal_ = Tensor.sqrt_, Tensor.rsqrt_, Tensor.reciprocal_
exp_, expm1_, log_, log1p_ = Tensor.exp_, Tensor.expm1_, Tensor.log_, Tensor.log1p_
log2_, log10_, erf_, sigmoid_ = Tensor.log2_, Tensor.log10_, Tensor.erf_, Tensor.sigmoid_
sin_, cos_, tan_ = Tensor.sin_, Tensor.cos_, Tensor.tan_
asin_, acos_, atan_ = Tensor.asin_, Tensor.acos_, Tensor.atan_
sinh_, cosh_, tanh_ = Tensor.sinh_, Tensor.cosh_, Tensor.tanh_
floor_, ceil_, round_, trunc_ = Tensor.floor_, Tensor.ceil_, Tensor.round_, Tensor.trunc_
clamp_, clamp_min_, clamp_max_ = Tensor.clamp_, Tensor.clamp_min_, Tensor.clamp_max_
clip_, nan_to_num_, index_put_ = Tensor.clip_, Tensor.nan_to_num_, Tensor.index_put_
fill_, zero_, detach_ = Tensor.fill_, Tensor.zero_, Tensor.detach_
