"""The functions of `linalg/top_level.py` as methods of Tensor. That file loads on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

NAMES = """
    cholesky cholesky_inverse cholesky_solve det inverse logdet lu lu_solve matrix_exp matrix_power
    pinverse qr slogdet svd triangular_solve
"""


def _method(name: str) -> Any:
    def method(*args: Any, **kwargs: Any) -> Any:
        from ..linalg import top_level

        return getattr(top_level, name)(*args, **kwargs)

    method.__name__ = method.__qualname__ = name
    return method


if TYPE_CHECKING:
    from ..linalg.top_level import MatrixMethods as MatrixMethods
else:
    MatrixMethods = type("MatrixMethods", (), {name: _method(name) for name in NAMES.split()})
