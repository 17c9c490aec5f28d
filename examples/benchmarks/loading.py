"""Time a loader on a folder of JPEGs with augmentation, beside PyTorch's: python loading.py

Each run has a process of its own, and the libraries take turns. A figure is the best round's median
over whole epochs, with the start of their workers. It needs `pip install torch pillow`.
"""

import argparse
import importlib
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

LIBRARIES = "tinygrad_like", "torch"


def write_images(folder, count):
    """500 × 375 pixels of colour patches and grain, which decode much as photographs do."""
    draws = np.random.default_rng(0)
    grain = draws.integers(0, 24, (375, 500, 3), np.uint8)
    for n in range(count):
        patches = Image.fromarray(draws.integers(0, 230, (12, 16, 3), np.uint8))
        pixels = np.asarray(patches.resize((500, 375), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels).save(Path(folder, f"{n % 10}-{n}.jpg"), quality=90)


class Folder:
    """A random crop, flip and brightness, and then the usual normalisation."""

    def __init__(self, folder, side, library):
        self.files, self.side, self.library = sorted(Path(folder).glob("*.jpg")), side, library

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        tl, image = importlib.import_module(self.library), Image.open(self.files[index])
        size = random.randint(200, 375)
        left, top = random.randint(0, 500 - size), random.randint(0, 375 - size)
        box = left, top, left + size, top + size
        image = image.resize((self.side, self.side), Image.Resampling.BILINEAR, box)
        if tl.rand(1) < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.4))
        x = tl.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div(255)
        mean, deviation = tl.tensor([0.485, 0.456, 0.406]), tl.tensor([0.229, 0.224, 0.225])
        return x.sub_(mean[:, None, None]).div_(deviation[:, None, None]), index % 10


def measure(folder, library, side, workers, epochs):
    """Images a second, and milliseconds of CPU for each, those of the workers included."""
    tl, images = importlib.import_module(library), Folder(folder, side, library)
    loader = tl.utils.data.DataLoader(images, 32, shuffle=True, num_workers=workers)
    rates, before = [], sum(os.times()[:4])
    for _ in range(epochs):
        start = time.perf_counter()
        for x, _ in loader:
            x.sum().item()  # so that shared memory is read too
        rates.append(len(images) / (time.perf_counter() - start))
    print(statistics.median(rates), 1e3 * (sum(os.times()[:4]) - before) / epochs / len(images))


def main(args):
    print("| images a second (ms of CPU each) | workers |", " | ".join(LIBRARIES), "|")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_images(folder, args.images)
        for side, workers in itertools.product(args.sides, args.workers):
            runs = {library: [] for library in LIBRARIES}
            for _, library in itertools.product(range(args.rounds), LIBRARIES):
                command = [sys.executable, __file__, "--one", folder, library]
                command += map(str, (side, workers, args.epochs))
                runs[library].append([*map(float, subprocess.check_output(command).split())])
            cells = ("{:,.0f} ({:.2f})".format(*max(each)) for each in runs.values())
            print(f"| {side} × {side} | {workers} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=384)
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 224])
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("-r", "--rounds", type=int, default=3)
    parser.add_argument("--one", nargs=5, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        measure(*arguments.one[:2], *map(int, arguments.one[2:]))
    else:
        main(arguments)
