"""Element types that can be named and asked about, but that no tensor has."""

from __future__ import annotations

from typing import Any

from ...core.devices import refuse
from ...core.dtypes import DType

__all__ = [
    "complex32", "complex64", "complex128", "float4_e2m1fn_x2", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "qint8", "qint32", "quint2x4", "quint4x2",
    "quint8", "uint16", "uint32", "uint64",
]  # fmt: skip


class AbsentType(DType):
    """A dtype that is refused by whatever tries to compute in it."""

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize = name, itemsize
        self.is_floating_point, self.is_complex = "float" in name, "complex" in name
        self.is_signed = "uint" not in name and not name.endswith("fnu")

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "numpy":
            refuse(self.name, f"{'complex' if self.is_complex else self.name} tensors are")
        raise AttributeError(attribute)

    def __reduce__(self) -> Any:
        return self.name  # a name in this file


complex32, complex64, complex128 = (AbsentType(f"complex{8 * n}", n) for n in (4, 8, 16))
uint16, uint32, uint64 = (AbsentType(f"uint{8 * n}", n) for n in (2, 4, 8))
float8_e4m3fn, float8_e4m3fnuz = AbsentType("float8_e4m3fn", 1), AbsentType("float8_e4m3fnuz", 1)
float8_e5m2, float8_e5m2fnuz = AbsentType("float8_e5m2", 1), AbsentType("float8_e5m2fnuz", 1)
float8_e8m0fnu = AbsentType("float8_e8m0fnu", 1)
float4_e2m1fn_x2 = AbsentType("float4_e2m1fn_x2", 1)
qint8, quint8, qint32 = AbsentType("qint8", 1), AbsentType("quint8", 1), AbsentType("qint32", 4)
quint4x2, quint2x4 = AbsentType("quint4x2", 1), AbsentType("quint2x4", 1)
