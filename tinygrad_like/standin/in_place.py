"""The in-place methods that PyTorch offers as functions too: `tl.zero_(x)` is `x.zero_()`.

Those of one tensor, such as `tl.exp_`, stand beside their functions in `ops/elementwise.py`.
"""

from ..ops.methods import Methods

clamp_, clamp_min_, clamp_max_ = Methods.clamp_, Methods.clamp_min_, Methods.clamp_max_
clip_, index_put_ = Methods.clip_, Methods.index_put_
addmv_, xlogy_, atanh_, exp2_ = Methods.addmv_, Methods.xlogy_, Methods.atanh_, Methods.exp2_
frac_, logit_, deg2rad_, rad2deg_ = (
    Methods.frac_,
    Methods.logit_,
    Methods.deg2rad_,
    Methods.rad2deg_,
)
fill_, zero_, detach_ = Methods.fill_, Methods.zero_, Methods.detach_
