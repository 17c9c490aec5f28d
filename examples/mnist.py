"""Train a network to read handwritten digits, and draw its graph and its learning curve."""

import argparse
import contextlib
import importlib
import shutil
import sys
from pathlib import Path

from tqdm import tqdm

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import distributed, nn
from tinygrad_like.utils.data import DataLoader, DistributedSampler, TensorDataset


def mlp():
    return nn.Sequential(nn.Flatten(), *nn.MLP([784, 500, 10]))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


MODELS = {"mlp": mlp, "cnn": cnn}


def load(folder, train):
    """Images of shape (N, 1, 28, 28), with pixels in [0, 1], and their labels."""
    images, labels = tl.datasets.load_mnist(folder, train=train)
    if not len(images):
        raise ValueError(f"{folder} has no {'training' if train else 'test'} images")
    if len(strange := labels[(labels < 0) | (labels > 9)]):
        raise ValueError(f"{folder} has the label {strange[0]}, and the models know only 0 to 9")
    return TensorDataset(tl.tensor(images[:, None]) / 255, tl.tensor(labels))


@tl.no_grad()
def accuracy(model, data):
    right = sum((model(x).argmax(dim=1) == y).sum().item() for x, y in DataLoader(data, 250))
    return right / len(data)


def is_first():
    """Whether this is the one process, or the one rank, that reports."""
    return not distributed.is_initialized() or distributed.get_rank() == 0


def summed(number):
    """Over all ranks."""
    total = tl.tensor(number, dtype=tl.float64)
    if distributed.is_initialized():
        distributed.all_reduce(total)
    return total.item()


def train(model, train_data, test_data, epochs):
    """Returns the mean loss and the test accuracy of each epoch."""
    sampler, ranks = None, 1
    if distributed.is_initialized():  # each rank takes its share of a batch
        sampler, ranks = DistributedSampler(train_data), distributed.get_world_size()
        model = nn.parallel.DistributedDataParallel(model)
    batches = DataLoader(train_data, max(1, 64 // ranks), shuffle=sampler is None, sampler=sampler)
    optimizer = tl.optim.Momentum(model.parameters(), lr=0.05, momentum=0.9)
    schedule = tl.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=epochs * len(batches))

    losses, accuracies = [], []
    with tqdm(total=epochs * len(batches), unit="batch", disable=not is_first()) as progress:
        for epoch in range(1, epochs + 1):
            progress.set_description(f"epoch {epoch}/{epochs}")
            if sampler is not None:
                sampler.set_epoch(epoch)
            total = 0.0
            for x, y in batches:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(x), y)
                loss.backward()
                optimizer.step()
                schedule.step()
                total += loss.item() * len(x)
                progress.update()
            losses.append(summed(total) / (ranks * len(batches.sampler)))
            accuracies.append(accuracy(model, test_data))
            progress.set_postfix(loss=f"{losses[-1]:.3f}", accuracy=f"{accuracies[-1]:.3f}")
    return losses, accuracies


def draw_graph(model, data, path):
    images, labels = data[:64]
    model.zero_grad()
    with tl.debug():
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
    tl.draw(loss, path, model=model, names={"images": images, "labels": labels, "loss": loss})


def draw_curves(losses, accuracies, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    curves = {"Training loss": losses, "Test accuracy": accuracies}
    for axes, (title, values) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, marker="o", markersize=4)
        axes.set(title=f"{title}: {values[-1]:.3f} at the end", xlabel="epoch")
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def is_installed(package):
    try:
        importlib.import_module(package)
    except ImportError:
        return False
    return True


def main(args):
    if args.distributed:
        distributed.init_process_group()
    train_data, test_data = load(args.data, train=True), load(args.data, train=False)
    args.out.mkdir(parents=True, exist_ok=True)
    skipped = {}  # by the package that each needs
    if not (args.eager or is_installed("llvmlite")):
        skipped["llvmlite"] = "compiling"

    tl.manual_seed(args.seed)
    model = MODELS[args.model]()
    with tl.eager() if args.eager else contextlib.nullcontext():
        losses, accuracies = train(model, train_data, test_data, args.epochs)
    if not is_first():
        return

    if shutil.which("dot") or is_installed("pygraphviz"):
        draw_graph(model, train_data, args.out / "graph.svg")
        print(f"wrote {args.out / 'graph.svg'}")
    else:
        skipped["pygraphviz"] = "graph.svg"
    if is_installed("matplotlib"):
        draw_curves(losses, accuracies, args.out / "learning-curve.png")
        print(f"wrote {args.out / 'learning-curve.png'}")
    else:
        skipped["matplotlib"] = "learning-curve.png"
    if skipped:
        print(f"skipped {', '.join(skipped.values())}: pip install {' '.join(skipped)}")
    print(f"test accuracy: {accuracies[-1]:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", help="MNIST's files (default: embedded sample)")
    parser.add_argument("--model", choices=MODELS, default="mlp")
    parser.add_argument("--epochs", metavar="N", type=int, default=10)
    parser.add_argument("--eager", action="store_true", help="compute with NumPy alone")
    parser.add_argument("--distributed", action="store_true", help="on all ranks of an mpiexec")
    parser.add_argument("--out", metavar="DIR", type=Path, default="out", help="for the pictures")
    parser.add_argument("--seed", metavar="N", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        sys.exit(f"error: got --epochs {arguments.epochs}, needs at least 1")
    try:
        main(arguments)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
