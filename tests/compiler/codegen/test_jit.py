"""The life of machine code."""

COLLECTED_AT_ANY_MOMENT = """
import ctypes, gc
from tinygrad_like.compiler.codegen.jit import Engine

gc.freeze()
for n in range(1, 80):
    gc.set_threshold(n, n % 5 + 1)  # which puts LLVM's objects in different generations
    cycle = [Engine(f"define i32 @f() {{ ret i32 {n} }}")]
    cycle.append(cycle)
    print(ctypes.CFUNCTYPE(ctypes.c_int)(cycle[0].address_of("f"))())
    del cycle
    if n % 3 == 0:
        gc.collect()
"""


def test_code_in_a_cycle_is_freed_without_a_crash(python):
    printed = python("-c", COLLECTED_AT_ANY_MOMENT).stdout
    assert printed.split() == [str(n) for n in range(1, 80)]
