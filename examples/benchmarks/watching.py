"""What `tl.watch` adds to the processor time of a training loop that is already hot.

Two copies of the loop, one of them watched, take short turns in two threads. So whatever else the
machine is doing slows both alike.
"""

import argparse
import contextlib
import copy
import time
from concurrent.futures import ThreadPoolExecutor

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

TURN, WARMING = 20, 1500  # steps


def models():
    """Each with the shape of its batch."""
    layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True)
    convolutions = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3), nn.ReLU()
    return {
        "tiny": (nn.MLP([8, 32, 32, 3]), (32, 8)),
        "mlp": (nn.MLP([784, 256, 10]), (128, 784)),
        "cnn": (nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(1936, 3)), (32, 1, 28, 28)),
        "transformer": (
            nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Flatten(), nn.Linear(512, 3)),
            (8, 16, 32),
        ),
    }


def loop(model, x, y, steps, is_watched):
    """Pauses after each turn, and gives this thread's seconds since it was warm."""
    optimizer = tl.optim.Adam(model.parameters(), lr=1e-5)

    def train(count):
        for _ in range(count):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()

    train(WARMING)
    start = time.thread_time()
    with tl.watch(model) if is_watched else contextlib.nullcontext():
        for _ in range(steps // TURN):
            yield None
            train(TURN)
    yield time.thread_time() - start


def measure(model, shape, steps):
    """The seconds of the plain loop, and of the watched one."""
    x, y = tl.randn(shape), tl.randint(3, shape[:1])
    loops = [
        loop(copy.deepcopy(model), x.clone(), y.clone(), steps, each) for each in (False, True)
    ]
    seconds = [None, None]
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        while None in seconds:
            seconds = [one.submit(next, loops[0]).result(), other.submit(next, loops[1]).result()]
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    steps = max(1, parser.parse_args().steps // TURN) * TURN
    tl.set_num_threads(1)
    tl.watch  # noqa: B018 (it loads on first use)
    for name, (model, shape) in models().items():
        plain, watched = measure(model, shape, steps)
        print(f"{name:12} {plain / steps * 1e6:7.0f} us a step, {watched / plain - 1:+.1%} watched")


if __name__ == "__main__":
    main()
