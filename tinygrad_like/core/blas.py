"""Loads NumPy, if the program has not, with threads that do not wait long for the next product.

OpenBLAS's would spin for tens of milliseconds after each, on the cores that machine code needs. It
reads the limit once, as it loads, so the variable is not left for child processes to inherit.
"""

import importlib
import os

_VARIABLE, _CYCLES = "OPENBLAS_THREAD_TIMEOUT", "22"  # as a power of two: about 1.5 ms

if _VARIABLE not in os.environ:
    os.environ[_VARIABLE] = _CYCLES
    try:
        importlib.import_module("numpy")
    finally:
        del os.environ[_VARIABLE]
