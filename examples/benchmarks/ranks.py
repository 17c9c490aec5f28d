"""Time data-parallel steps on two ranks, beside PyTorch's over gloo: python ranks.py

Every process has one thread and a whole batch of its own. One rank is the plain step, without
DistributedDataParallel. A figure is the best round's median over chunks of steps. Run it with
nothing else going on. It needs the `mpi` extra and `pip install torch mpich`. It uses loopback.
"""

import argparse
import importlib
import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import workloads

from tinygrad_like.distributed.groups import ProcessGroup
from tinygrad_like.distributed.replicas import Replica

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "HYDRA_IFACE"), LOOPBACK),
    "HYDRA_LAUNCHER": "fork",
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "shm",
}
NETWORKS = {"10 Gbit/s, 30 µs": (1.25e9, 30e-6), "100 Gbit/s, 2 µs": (12.5e9, 2e-6)}
WARM_UP, CHUNK = {"tinygrad_like": 20, "torch": 5}, 5  # steps
spent = Counter()


def clocked(owner, name):
    method = getattr(owner, name)

    def call(*args):
        start = time.perf_counter()
        method(*args)
        spent[name] += time.perf_counter() - start

    setattr(owner, name, call)


def measure(name, library, seconds, folder):
    """Runs in each rank. Seconds a step: in all, in the exchange, and of that in waiting."""
    tl, size = importlib.import_module(library), int(os.environ["WORLD_SIZE"])
    rank, plain_step, sizes = int(os.environ["RANK"]), workloads.training_step, []

    def training_step(model, *args):
        sizes.extend(4 * p.numel() for p in model.parameters())
        return plain_step(
            tl.nn.parallel.DistributedDataParallel(model) if size > 1 else model, *args
        )

    tl.distributed.init_process_group("gloo", Path(folder, "store").as_uri(), None, size, rank)
    workloads.training_step = training_step
    step = workloads.WORKLOADS[name](tl)
    batches = [(tl.tensor(x), tl.tensor(y)) for x, y in workloads.batches(name)[rank::size]]
    data = itertools.cycle(batches)
    clocked(Replica, "exchange")
    clocked(ProcessGroup, "agree")

    def run(count):
        spent.clear()
        start = time.perf_counter()
        for x, y in itertools.islice(data, count):
            step(x, y).item()
        return [x / count for x in (time.perf_counter() - start, spent["exchange"], spent["agree"])]

    run(WARM_UP[library])
    if library == "tinygrad_like":  # go on until the step is native on all ranks
        for _ in range(20):
            before = tl.report().eager_operations
            run(CHUNK)
            eager = tl.tensor(tl.report().eager_operations - before)
            tl.distributed.all_reduce(eager, tl.distributed.ReduceOp.MAX)
            if eager <= 3 * CHUNK:
                break
            run(WARM_UP[library])
    chunks = tl.tensor([max(3, int(seconds / CHUNK / run(CHUNK)[0]))])
    tl.distributed.broadcast(chunks, 0)
    times = map(statistics.median, zip(*[run(CHUNK) for _ in range(chunks.item())], strict=True))
    result = dict(zip(("step", "exchange", "waiting"), times, strict=True))
    if rank == 0:
        rate = size * len(batches[0][0]) / result["step"]
        print(json.dumps(result | {"rate": rate, "bytes": sum(sizes)}))
    tl.distributed.destroy_process_group()


def launch(name, library, count, seconds):
    with tempfile.TemporaryDirectory() as folder:
        one = [sys.executable, __file__, "-s", str(seconds), "--one", name, library, folder]
        command = ["mpiexec", "-n", str(count), *one]
        done = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} on {library} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def projected(one, two, hosts, bandwidth, latency):
    """The efficiency, with a rank on each host: the measured step of two, and the network's time.

    Each rank sends and gets 2(n - 1)/n of the gradients' bytes. That takes 2·log₂n messages in
    turn, and the two small calls before it log₂n each. Nothing overlaps with computing.
    """
    network = 2 * (hosts - 1) / hosts * two["bytes"] / bandwidth + 4 * math.log2(hosts) * latency
    return one["step"] / (two["step"] + network)


def main(args):
    cases = list(itertools.product(args.workloads, args.libraries, (1, 2)))
    best = {}
    for _, case in itertools.product(range(args.rounds), cases):
        found = launch(*case, args.seconds)
        best[case] = min(best.get(case, found), found, key=lambda run: run["step"])
    print("| samples a second | one rank | two ranks | ratio |\n|---|---|---|---|")
    for name, library in itertools.product(args.workloads, args.libraries):
        one, two = (best[name, library, count]["rate"] for count in (1, 2))
        print(f"| `{name}`, {library} | {one:,.0f} | {two:,.0f} | {two / one:.2f} |")
    if "tinygrad_like" not in args.libraries:
        return
    ours = {name: [best[name, "tinygrad_like", n] for n in (1, 2)] for name in args.workloads}
    print("\n| ms a step | one rank | two: computing | waiting | communicating | gradients |")
    print("|---|---|---|---|---|---|")
    for name, (one, two) in ours.items():
        parts = two["step"] - two["exchange"], two["waiting"], two["exchange"] - two["waiting"]
        cells = " | ".join(f"{1e3 * each:.2f}" for each in (one["step"], *parts))
        print(f"| `{name}` | {cells} | {two['bytes'] / 1e6:.2f} MB |")
    print("\n| projected efficiency | network | 8 hosts | 64 hosts |\n|---|---|---|---|")
    for name, network in itertools.product(ours, NETWORKS):
        cells = (f"{projected(*ours[name], hosts, *NETWORKS[network]):.0%}" for hosts in (8, 64))
        print(f"| `{name}` | {network} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=("mlp", "cnn", "rnn", "gpt"))
    parser.add_argument("-l", "--libraries", nargs="+", choices=WARM_UP, default=list(WARM_UP))
    parser.add_argument("-r", "--rounds", type=int, default=2)
    parser.add_argument("-s", "--seconds", type=float, default=1, help="of each measurement")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    parser.set_defaults(workloads=["cnn", "gpt"])
    arguments = parser.parse_args()
    if arguments.one:
        measure(*arguments.one[:2], arguments.seconds, arguments.one[2])
    else:
        main(arguments)
