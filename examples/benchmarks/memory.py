"""The peak memory of a 24-block transformer, with checkpoints and without: python memory.py

Each run has a process of its own. A figure is the most that the process has had resident over all
its steps, with Python, the library, the weights and AdamW's state, and for this library the
compiler. In brackets is what it had before the first step. It needs Linux or macOS.
"""

import argparse
import importlib
import os
import subprocess
import sys
import time

from race import peak_memory

ENGINES = "tl", "tl.eager", "torch"


def measure(engine, checkpoints, steps):
    library = "torch" if engine == "torch" else "tinygrad_like"
    tl, checkpoint = map(importlib.import_module, (library, f"{library}.utils.checkpoint"))
    blocks = tl.nn.ModuleList(
        tl.nn.TransformerEncoderLayer(128, 4, 512, 0.1, "gelu", batch_first=True, norm_first=True)
        for _ in range(24)
    )
    optimizer, before = tl.optim.AdamW(blocks.parameters()), peak_memory()
    for _ in range(steps):
        h, start = tl.randn(8, 128, 128), time.process_time()
        optimizer.zero_grad()
        for block in blocks:
            h = checkpoint.checkpoint(block, h, use_reentrant=False) if checkpoints else block(h)
        h.square().mean().backward()
        optimizer.step()
    print(f"{peak_memory()} ({before}) | {time.process_time() - start:.2f}")


def main(args):
    print("| engine | plain | CPU s, last step | checkpoints | CPU s, last step |")
    print("|---|---|---|---|---|")
    for engine in args.engines:
        variables = os.environ | {"TINYGRAD_LIKE_EAGER": str(int(engine == "tl.eager"))}
        variables |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        steps = args.steps if engine == "tl" else 2  # enough to turn native, or to have a state
        one = [sys.executable, __file__, "--steps", str(steps), "--one", engine]
        cells = [
            subprocess.check_output([*one, each], env=variables, text=True).strip() for each in "01"
        ]
        print(f"| `{engine}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-e", "--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--steps", type=int, default=12, help="of the engine `tl`")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        measure(arguments.one[0], arguments.one[1] == "1", arguments.steps)
    else:
        main(arguments)
