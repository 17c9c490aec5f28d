"""Time how long `tl.compile` takes for models of many alike parts: python repeats.py

A time is that of the first four training steps, in a process of its own, from an empty cache. It
is the best of three. Run it with nothing else going on. It prints a Markdown table.
"""

import argparse
import os
import subprocess
import sys
import time

import tinygrad_like as tl
from tinygrad_like import nn

WIDTH, BATCH, COUNTS = 32, 16, (3, 30, 100, 300)
MODELS = {
    "layers": lambda: [nn.Linear(WIDTH, WIDTH), nn.Tanh()],
    "layers with LayerNorm": lambda: [nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.Tanh()],
    "steps of an LSTM": None,
}


def seconds_to_start(name, count):
    if layer := MODELS[name]:
        model, x = (
            nn.Sequential(*[x for _ in range(count) for x in layer()]),
            tl.randn(BATCH, WIDTH),
        )
    else:
        model, x = nn.LSTM(WIDTH, WIDTH), tl.randn(count, BATCH, WIDTH)
    optimizer = tl.optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) if layer else model(x)[0]).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    compiled, start = tl.compile(step), time.perf_counter()
    for _ in range(4):
        compiled(x).item()
    return time.perf_counter() - start


def in_a_process(name, count):
    command = [sys.executable, __file__, "--one", name, str(count)]
    variables = os.environ | {"TINYGRAD_LIKE_CACHE": "off"}
    return float(subprocess.check_output(command, env=variables))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--one", nargs=2, metavar=("MODEL", "COUNT"), help="time just this")
    if one := parser.parse_args().one:
        print(seconds_to_start(one[0], int(one[1])))
        return
    print("| seconds, for so many |", *[f"{count} |" for count in COUNTS])
    print("|---|" + "--:|" * len(COUNTS))
    for name in MODELS:
        times = [min(in_a_process(name, count) for _ in range(3)) for count in COUNTS]
        print(f"| {name} |", *[f"{each:.1f} |" for each in times], flush=True)


if __name__ == "__main__":
    main()
