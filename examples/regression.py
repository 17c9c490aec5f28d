"""Fit a curve to noisy points with squared error; plot the fit and four activation functions."""

import argparse
import sys
from pathlib import Path

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

ACTIVATIONS = {
    "Step": nn.Step(),
    "Sigmoid": nn.Sigmoid(),
    "ReLU": nn.ReLU(),
    "Leaky ReLU (slope 0.1)": nn.LeakyReLU(0.1),
}


def curve(x):
    return tl.sin(2 * x) + x / 3


def fit(x, y):
    model = nn.MLP([1, 32, 1], activation=nn.Tanh)
    optimizer = tl.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(1000):
        optimizer.zero_grad()
        F.sum_squared_error(model(x), y).backward()
        optimizer.step()
    return model


@tl.no_grad()
def plot(model, x, y, folder):
    from matplotlib.figure import Figure

    grid = tl.linspace(-3, 3, 601).unsqueeze(1)
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(x, y, ".", color="silver", label="noisy points")
    axes.plot(grid, model(grid), linewidth=2, label="network")
    axes.plot(grid, curve(grid), "k--", linewidth=1, label="sin 2x + x/3")
    axes.set(xlabel="x", ylabel="y")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(folder / "fit.png", dpi=150)

    figure = Figure(figsize=(9, 2.3), layout="constrained")
    for axes, (name, activation) in zip(figure.subplots(1, 4), ACTIVATIONS.items(), strict=True):
        axes.plot(grid, activation(grid), linewidth=2)
        axes.set(title=name, xlabel="x")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / "activations.png", dpi=150)


def main(args):
    args.out.mkdir(parents=True, exist_ok=True)
    tl.manual_seed(0)
    x = tl.rand(200, 1) * 6 - 3
    y = curve(x) + 0.1 * tl.randn(200, 1)
    model = fit(x, y)
    try:
        plot(model, x, y, args.out)
        print(f"wrote {args.out / 'fit.png'} and {args.out / 'activations.png'}")
    except ImportError:
        print("skipped the plots (they need matplotlib): pip install matplotlib")
    print(f"mean squared error: {F.mse_loss(model(x), y).item():.4f} (the noise alone gives 0.01)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="DIR", type=Path, default="out", help="for the pictures")
    try:
        main(parser.parse_args())
    except OSError as error:
        sys.exit(f"error: {error}")
