"""Training steps as machine code. There are two front ends: `paths`, and `compile`'s `function`.

paths      deferred execution, which needs no decorator: hot loops -> graphs
quick      machine code for the Python round an operation that is not deferred
function   replays a captured call whose guards hold, or captures another
ration     how often it may capture
capture    a real eager call -> a graph
guards     the Python state that the call read -> a function that checks it
history    the graph behind a result of machine code, for eager code to differentiate
graph      what the front end hands to the back end
plan       a graph -> fused kernels, stages for the threads, and memory
codegen    a kernel -> LLVM IR -> machine code
runtime    runs all the kernels in one native call
replay     the arrays that come back -> tensors, gradients and histories
cache      keeps plans and machine code on disk
collector  holds the garbage collector back
cost       what it takes to compile a graph, from counts alone
report     what a compiled function's `explain()` prints
ledger     what `tl.explain()` prints
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Compiled", "NotCompilable", "compile", "get_num_threads", "set_num_threads"]

if TYPE_CHECKING:
    from .api import compile
    from .function import Compiled
    from .runtime.threads import get_num_threads, set_num_threads
    from .verdict import NotCompilable
else:
    _FILE_OF = {
        "Compiled": "function",
        "NotCompilable": "verdict",
        "compile": "api",
        "get_num_threads": "runtime.threads",
        "set_num_threads": "runtime.threads",
    }

    def __getattr__(name: str) -> Any:
        """Each name loads when it is used, so importing one file here does not load the rest."""
        if name not in _FILE_OF:
            raise AttributeError(f"compiler.{name} is not in tinygrad_like")
        file = importlib.import_module(f".{_FILE_OF[name]}", __name__)
        return globals().setdefault(name, getattr(file, name))
