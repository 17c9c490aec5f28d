"""Time whole PyTorch scripts, unedited: python whole_scripts.py [SCRIPT...] [--warm] [--eager]

Each script runs on PyTorch and then through `python -m tinygrad_like`. A time is the wall time of
the process, with imports and compiling, from an empty cache. The default is all of `scripts/`.
Run it with nothing else going on. It needs `pip install torch`, and prints a Markdown table.
"""

import argparse
import compileall
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent / "scripts"


def timed(*command, **variables):
    """Seconds, and the last word that it printed: the scripts here end with their error."""
    command, start = [sys.executable, *map(str, command)], time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, errors="replace"
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"error: {' '.join(command)} failed:\n{done.stderr[-1500:]}")
    try:
        return seconds, f"{float(done.stdout.split()[-1]):.3g}"
    except (IndexError, ValueError):
        return seconds, "none"


def compare(script, warm, eager):
    """Our speed-up, and the script's row of the table."""
    theirs, their_error = timed(script)
    with tempfile.TemporaryDirectory() as cache:

        def run(switch="0"):
            variables = {"TINYGRAD_LIKE_CACHE": cache, "TINYGRAD_LIKE_EAGER": switch}
            return timed("-m", "tinygrad_like", script, **variables)

        ours, error = run()
        cells = [script.stem, f"{theirs:.1f}", f"{ours:.1f}", f"**{theirs / ours:.1f}×**"]
        if warm:
            cells.append(f"{run()[0]:.1f}")
        if eager:
            cells.append(f"{run('1')[0]:.1f}")
    return theirs / ours, [*cells, f"{their_error}, {error}"]


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, metavar="SCRIPT")
    parser.add_argument("--warm", action="store_true", help="run again, on the filled cache")
    parser.add_argument("--eager", action="store_true", help="run again, with deferral off")
    args = parser.parse_args()
    extras = ["full cache, s"] * args.warm + ["deferral off, s"] * args.eager
    titles = ["script", "PyTorch, s", "ours, s", "speed-up", *extras, "error: PyTorch's, ours"]
    print_row(titles)
    print("|---|" + "--:|" * (len(titles) - 1))
    ratios = []
    # An installed package has its bytecode, as PyTorch does. A checkout may not.
    compileall.compile_dir(Path(importlib.util.find_spec("tinygrad_like").origin).parent, quiet=2)
    for script in args.scripts or sorted(SCRIPTS.glob("*.py")):
        ratio, cells = compare(script, args.warm, args.eager)
        ratios.append(ratio)
        print_row(cells)
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
