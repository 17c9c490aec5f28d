"""Element types that can be named, but that no tensor has."""

from __future__ import annotations

from typing import Any

from ...core.devices import refuse
from ...core.dtypes import DType


class AbsentType(DType):
    """A dtype that is refused by whatever tries to compute in it."""

    def __init__(self, name: str, itemsize: int) -> None:
        self.name, self.itemsize, self.is_floating_point = name, itemsize, "float" in name

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "numpy":
            refuse(self.name, "half-precision, complex and short integer tensors are")
        raise AttributeError(attribute)


float16, bfloat16 = AbsentType("float16", 2), AbsentType("bfloat16", 2)
complex64, complex128 = AbsentType("complex64", 8), AbsentType("complex128", 16)
int8, int16 = AbsentType("int8", 1), AbsentType("int16", 2)
