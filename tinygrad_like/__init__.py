"""A readable autograd library, spelled like PyTorch, with a compiler for CPUs."""

# ruff: noqa: F401, F403, I001
import importlib
import sys
from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from .core import blas as _blas  # before anything else loads NumPy
from .core.tensor import Tensor
from .core.deferral import (
    are_deterministic_algorithms_enabled,
    eager,
    synchronize,
    use_deterministic_algorithms,
)
from .core.devices import device, get_default_device, set_default_device
from .core.dtypes import DType as dtype
from .core.dtypes import bool_ as bool
from .core.dtypes import float32, float64, get_default_dtype, int32, int64, set_default_dtype, uint8
from .core.dtypes import bfloat16, float16, int8, int16
from .core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from .core.size import Size

from .ops import *
from .ops import methods as _methods
from .ops import random
from .ops.creation import *
from .ops.creation import strided
from .ops.limits import finfo, iinfo
from .ops.matrix_methods import NAMES as _MATRIX_NAMES
from .ops.printing import set_printoptions
from .ops.random import *

from . import autograd, distributed, func, nn, optim, utils
from .autograd import is_anomaly_enabled
from .autograd.vmap import vmap

from .standin.in_place import *
from .standin.left_out import amp
from .standin.left_out.accelerators import accelerator, backends, cuda, mps, version
from .standin.left_out.accelerators import set_float32_matmul_precision, xpu
from .standin.left_out.amp import GradScaler, autocast
from .standin.left_out.dtypes import *
from .standin.left_out.dtypes import complex32, complex64, complex128
from .standin.left_out.features import jit, multiprocessing, onnx, sparse, sparse_coo_tensor, spmm
from .standin.oddments import conj, is_complex, real
from .standin.tensor_types import BoolTensor, ByteTensor, DoubleTensor, FloatTensor, IntTensor
from .standin.tensor_types import BFloat16Tensor, CharTensor, HalfTensor, ShortTensor
from .standin.tensor_types import LongTensor, set_default_tensor_type

if TYPE_CHECKING:
    from . import datasets, distributions, linalg, special, testing
    from .compiler import compile, get_num_threads, set_num_threads
    from .compiler.ledger import explain, report
    from .linalg.top_level import *
    from .saving import load, save
    from .standin.imports import stand_in_for_torch
    from .viz import debug, draw, draw_network, explore, summary, watch

__version__ = "0.1.0"

float, double, half = float32, float64, float16
int, long, short = int32, int64, int16
chalf, cfloat, cdouble = complex32, complex64, complex128
newaxis = None

# A pickle names a class by its file. Those of version 0.1.0 name these, whose classes are all here.
for _file in ("tensor", "size", "devices", "generator", "creation", "random", "limits"):
    sys.modules[f"{__name__}.{_file}"] = sys.modules[__name__]
sys.modules[f"{__name__}.left_out.amp"] = amp

# These parts would double the time that importing takes, so each loads when it is first used.
_PART_OF = {
    **dict.fromkeys(("compiler", "compile", "get_num_threads", "set_num_threads"), "compiler"),
    **dict.fromkeys(("explain", "report"), "compiler.ledger"),
    **dict.fromkeys(("viz", "debug", "draw", "draw_network"), "viz"),
    **dict.fromkeys(("explore", "summary", "watch"), "viz"),
    **dict.fromkeys(("load", "save"), "saving"),
    "stand_in_for_torch": "standin.imports",
    "datasets": "datasets",
    **{name: name for name in ("distributions", "linalg", "special")},
    **dict.fromkeys((*_MATRIX_NAMES.split(), "lu_unpack"), "linalg.top_level"),
    "testing": "testing",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_PART_OF})


if not TYPE_CHECKING:  # or a type checker would accept any name
    _INNER = {"importlib", "sys", "Any", "TYPE_CHECKING", "core", "ops", "standin"}
    __all__ = [name for name in (*globals(), *_PART_OF) if name[0] != "_" and name not in _INNER]

    def __getattr__(name: str) -> Any:
        if name not in _PART_OF:
            raise AttributeError(f"{name} is not in tinygrad_like")
        part = importlib.import_module(f".{_PART_OF[name]}", __name__)
        return globals().setdefault(name, getattr(part, name, part))
