"""Running a script as `python script.py` would, with `torch` leading to this library."""

from __future__ import annotations

import gc
import os
import runpy
import sys
from types import ModuleType
from typing import NoReturn

from .imports import stand_in_for_torch


def main() -> None:
    if len(sys.argv) < 2 or not os.path.isfile(script := sys.argv[1]):
        _explain_usage()
    stand_in_for_torch()
    gc.freeze()  # what is loaded by now stays, so no collection need search it, not even at exit
    del sys.argv[0]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        runpy.run_path(script, run_name="__main__")
    except AttributeError as error:
        if error.name and _is_ours(error.obj):  # a missing method, which only Python has reported
            error.args = (f"{type(error.obj).__name__}.{error.name} is not in tinygrad_like",)
        raise


def _explain_usage() -> NoReturn:
    import argparse

    parser = argparse.ArgumentParser(
        prog="python -m tinygrad_like",
        description="Run a PyTorch script, with torch and torchvision leading to tinygrad_like.",
    )
    parser.add_argument("script", help="a Python file")
    parser.add_argument("args", nargs="*", default=[], help="its own arguments")
    script = parser.parse_args(sys.argv[1:2]).script
    parser.exit(2, f"{parser.prog}: there is no file {script}\n")


def _is_ours(item: object) -> bool:
    """Whether an object's class is one of this library's, and not a stand-in for a module."""
    return type(item).__module__.startswith("tinygrad_like.") and not isinstance(item, ModuleType)
