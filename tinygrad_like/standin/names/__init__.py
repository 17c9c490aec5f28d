"""The names that `torch` has under the runner, besides this library's own.

Libraries that are built on PyTorch mention many. Each is listed in one of three tables, and any
other is missing, so that nothing is ever skipped unnoticed.

elsewhere   real: what this library has under another name, or in this folder
inert       what cannot change a result: hints for compilers, and questions with one answer
refused     what can be mentioned, and raises when it is used
"""

from typing import Any

from .elsewhere import ELSEWHERE, FILES_NAMED_AS_FUNCTIONS
from .inert import INERT
from .refused import REFUSED

VALUES: dict[str, Any] = REFUSED | INERT

__all__ = ["ELSEWHERE", "FILES_NAMED_AS_FUNCTIONS", "REFUSED", "VALUES"]
