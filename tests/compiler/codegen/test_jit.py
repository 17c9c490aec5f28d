"""The life of machine code."""

import sys

import pytest

COLLECTED_AT_ANY_MOMENT = """
import ctypes, gc
from tinygrad_like.compiler.codegen.jit import Engine, object_code

gc.freeze()
for n in range(1, 80):
    gc.set_threshold(n, n % 5 + 1)  # which puts LLVM's objects in different generations
    cycle = [Engine([object_code(f"define i32 @f() {{ ret i32 {n} }}")])]
    cycle.append(cycle)
    print(ctypes.CFUNCTYPE(ctypes.c_int)(cycle[0].address_of("f"))())
    del cycle
    if n % 3 == 0:
        gc.collect()
"""


def test_code_in_a_cycle_is_freed_without_a_crash(python):
    printed = python("-c", COLLECTED_AT_ANY_MOMENT).stdout
    assert printed.split() == [str(n) for n in range(1, 80)]


NO_EXECUTABLE_MEMORY = """
import ctypes, tinygrad_like as tl

SET_MDWE, REFUSE_EXEC_GAIN = 65, 1  # what systemd's MemoryDenyWriteExecute sets
if ctypes.CDLL(None).prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0:
    doubled = tl.compile(lambda x: x * 2)
    print([doubled(tl.ones(size)).sum().item() for size in (1, 1, 2)])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses prctl")
def test_without_executable_memory_it_warns_once_and_runs_eagerly(python):
    done = python("-c", NO_EXECUTABLE_MEMORY)
    if not done.stdout:
        pytest.skip("Linux can deny executable memory from 6.3 on")
    assert done.stdout.strip() == "[2.0, 2.0, 4.0]"
    assert done.stderr.count("cannot allocate executable memory") == 1
