"""One pass through a 2-3-2 network, small enough to check by hand."""

import argparse

import tinygrad_like as tl

argparse.ArgumentParser(description=__doc__).parse_args()

x = tl.tensor([0.1, 0.2])
w1, b1 = tl.tensor([[0.6, 0.4], [0.2, 0.3], [0.4, 0.7]]), tl.tensor([0.5, 0.2, 0.8])
w2, b2 = tl.tensor([[0.8, 0.2, 0.1], [0.2, 0.2, 0.6]]), tl.tensor([0.5, 0.1])

hidden = tl.relu(w1 @ x + b1)
y = tl.relu(w2 @ hidden + b2)

print(*(f"{value:.3f}" for value in y.tolist()))
