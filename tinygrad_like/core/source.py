"""Where in the user's program the library was called from."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

Line = tuple[str, int]  # a file name and a line number

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# These call the library back, on the user's behalf.
_GO_BETWEENS = ("contextlib", "hypothesis", "torch", "jax")


def _is_ours(frame: FrameType) -> bool:
    if frame.f_code.co_filename.startswith(_PACKAGE):
        return True
    filename, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
    return package.partition(".")[0] in _GO_BETWEENS or filename.startswith("<hypothesis")


def user_line() -> Line:
    """The file name and line number of the innermost frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_ours(frame):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def quoted(line: Line) -> str:
    """`model.py:12: y = f(x)`, with the path relative to the working directory if it is in it."""
    filename, number = line
    text = linecache.getline(filename, number).strip()
    place = f"{filename.removeprefix(os.getcwd() + os.sep)}:{number}"
    return f"{place}: {text}" if text else place


def innermost(*functions: Callable[..., Any]) -> Callable[..., Any] | None:
    """Of those of these functions that are running in this thread, the one entered last."""
    by_code = {function.__code__: function for function in functions}
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code not in by_code:
        frame = frame.f_back
    return None if frame is None else by_code[frame.f_code]
