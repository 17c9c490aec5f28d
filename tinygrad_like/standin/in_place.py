"""The in-place methods that PyTorch offers as functions too: `tl.exp_(x)` is `x.exp_()`."""

from ..ops.methods import Methods

neg_, abs_, relu_, square_ = Methods.neg_, Methods.abs_, Methods.relu_, Methods.square_
sqrt_, rsqrt_, reciprocal_ = Methods.sqrt_, Methods.rsqrt_, Methods.reciprocal_
exp_, expm1_, log_, log1p_ = Methods.exp_, Methods.expm1_, Methods.log_, Methods.log1p_
log2_, log10_, erf_, sigmoid_ = Methods.log2_, Methods.log10_, Methods.erf_, Methods.sigmoid_
sin_, cos_, tan_ = Methods.sin_, Methods.cos_, Methods.tan_
asin_, acos_, atan_ = Methods.asin_, Methods.acos_, Methods.atan_
sinh_, cosh_, tanh_ = Methods.sinh_, Methods.cosh_, Methods.tanh_
floor_, ceil_, round_, trunc_ = Methods.floor_, Methods.ceil_, Methods.round_, Methods.trunc_
clamp_, clamp_min_, clamp_max_ = Methods.clamp_, Methods.clamp_min_, Methods.clamp_max_
clip_, nan_to_num_, index_put_ = Methods.clip_, Methods.nan_to_num_, Methods.index_put_
fill_, zero_, detach_ = Methods.fill_, Methods.zero_, Methods.detach_
