"""The least time that a step could take on this machine.

That is the floating-point operations of its matrix products over the peak rate of multiply-adds,
or the bytes of its weights and optimizer state, read and written once, over the cache's bandwidth.
Both rates are measured by loops that do nothing else, on all of the compiler's threads at once.
"""

import ctypes
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import tinygrad_like as tl
from tinygrad_like.compiler.codegen import jit
from tinygrad_like.compiler.codegen.memory import KernelCode
from tinygrad_like.compiler.plan.memory import aligned_bytes
from tinygrad_like.compiler.runtime.libraries import Function, libraries_for

FLOAT = np.dtype(np.float32)
CHAINS, STEPS = 12, 4_000_000  # enough independent multiply-adds to keep a core's units full
STREAMED, PASSES = 3 << 20, 100  # bytes in all, about what a small model's state takes


class Rates(NamedTuple):
    flops: float
    bandwidth: float


def work_of(report):
    products = [kernel for kernel in report.kernels if kernel.kind == "product"]
    return {"flops": sum(2 * math.prod(x.shape) for x in products), "bytes": 2 * report.state_bytes}


def least_time(work, rates):
    return max(work["flops"] / rates.flops, work["bytes"] / rates.bandwidth)


def multiply_adds(code, lanes, _):
    places = [code.at("%pointers", FLOAT, i * lanes) for i in range(CHAINS + 1)]
    factor, *totals = (code.variable(code.load(place, FLOAT, lanes)) for place in places)
    with code.loop(0, STEPS):
        for total in totals:
            total.set(factor.get().fma(factor.get(), total.get()))
    for place, total in zip(places, totals, strict=False):
        code.store(place, total.get(), lanes)
    return 2 * lanes * CHAINS * STEPS


def stream(code, lanes, size):
    with code.loop(0, PASSES), code.loop(0, size // 4, 4 * lanes) as start:
        place = code.at("%pointers", FLOAT, start)
        code.store(place, code.load(place, FLOAT, 4 * lanes) + 1, 4 * lanes)
    return 2 * size * PASSES


def rate(write):
    """The best of several tries, in the units of work that `write` returns."""
    threads, code = tl.get_num_threads(), KernelCode(jit.host_machine())
    size = STREAMED // threads // 1024 * 1024
    work = write(code, code.machine.lanes(FLOAT), size)
    function = Function(code.finished(), False)
    (library,) = libraries_for([function], 1)
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.addresses[function.name])
    blocks, times = [aligned_bytes(size) for _ in range(threads)], []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(30):
            for block in blocks:
                block[:] = 0
            start = time.perf_counter()
            list(pool.map(call, [block.ctypes.data for block in blocks]))
            times.append(time.perf_counter() - start)
    return threads * work / min(times)


def measure():
    return Rates(rate(multiply_adds), rate(stream))
