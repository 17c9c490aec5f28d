"""A physics-informed network: solve a damped oscillator from its equation alone, without data.

    u'' + 2·δ·u' + ω²·u = 0,   u(0) = 1,   u'(0) = 0

The loss is how badly the network's own derivatives break the equation.
"""

import argparse
import math
import sys
from pathlib import Path

import tinygrad_like as tl
from tinygrad_like import nn

DAMPING, FREQUENCY, END = 0.3, 2.0, 6.0  # δ, ω and the last time


def exact(t):
    w = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return tl.exp(-DAMPING * t) * (tl.cos(w * t) + DAMPING / w * tl.sin(w * t))


def derivative(u, t):
    """du/dt at every time at once, as each u depends on its own t only."""
    return tl.autograd.grad(u.sum(), t, create_graph=True)[0]


def solve(steps):
    """Returns the solution as a function of times (N, 1)."""
    network = nn.MLP([1, 32, 32, 1], activation=nn.Tanh)
    times = tl.linspace(0, END, 128).unsqueeze(1)

    def solution(t):
        return network(2 * t / END - 1)

    def loss_and_gradients():
        network.zero_grad()
        t = times.detach().requires_grad_()
        u = solution(t)
        speed = derivative(u, t)
        residual = derivative(speed, t) + 2 * DAMPING * speed + FREQUENCY**2 * u
        loss = residual.square().mean() + ((u[0] - 1).square() + speed[0].square()).sum()
        loss.backward()
        return loss

    # Adam finds the valley, and L-BFGS the bottom of it.
    adam = tl.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(steps):
        adam.step(loss_and_gradients)
    print(f"loss after Adam: {loss_and_gradients().item():.1e}")
    lbfgs = tl.optim.LBFGS(network.parameters(), max_iter=steps // 4, line_search_fn="strong_wolfe")
    lbfgs.step(loss_and_gradients)
    print(f"loss after L-BFGS: {loss_and_gradients().item():.1e}")
    return solution


def plot(t, u, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4.5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    above.plot(t, u, linewidth=3, label="network")
    above.plot(t, exact(t), "k--", linewidth=1, label="exact")
    above.set(title="A damped oscillator, learnt from its equation", ylabel="u")
    above.legend(frameon=False)
    below.plot(t, u - exact(t))
    below.set(xlabel="t", ylabel="error")
    for axes in above, below:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def main(args):
    args.out.mkdir(parents=True, exist_ok=True)
    tl.manual_seed(0)
    t = tl.linspace(0, END, 500).unsqueeze(1)
    u = solve(args.steps)(t).detach()
    try:
        plot(t, u, args.out / "pinn.png")
        print(f"wrote {args.out / 'pinn.png'}")
    except ImportError:
        print("skipped the plot (it needs matplotlib): pip install matplotlib")
    print(f"largest error: {(u - exact(t)).abs().max().item():.5f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", metavar="N", type=int, default=2000, help="of Adam")
    parser.add_argument("--out", metavar="DIR", type=Path, default="out", help="for the picture")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        sys.exit(f"error: got --steps {arguments.steps}, needs at least 1")
    try:
        main(arguments)
    except OSError as error:
        sys.exit(f"error: {error}")
