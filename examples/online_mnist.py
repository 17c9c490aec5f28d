"""Repeat a published from-scratch experiment: learn 600 digits, one image at a step.

The network is 784-500-10 without biases, with a ReLU after both layers and positive weights.
"""

import argparse
import math
import sys

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import nn

LARGEST_REPORTED_LOSS = -math.log(1e-7)


def load(folder, train, count):
    """The first `count` (image, label) pairs, each a batch of one, with a largest pixel of 1."""
    images, labels = tl.datasets.load_mnist(folder, train=train)
    if len(images) < count:
        raise ValueError(f"{folder} has {len(images)} images where the experiment needs {count}")
    x = tl.tensor(images[:count]).flatten(1)
    x = x / x.amax(dim=1, keepdim=True).clamp(min=1)
    return list(zip(x.split(1), tl.tensor(labels[:count]).split(1), strict=True))


def main(args):
    train_data, test_data = load(args.data, True, 600), load(args.data, False, 100)
    tl.manual_seed(args.seed)
    model = nn.Sequential(nn.MLP([784, 500, 10], bias=False), nn.ReLU())
    for weight in model.parameters():
        nn.init.uniform_(weight, 0, 1)
    optimizer = tl.optim.Momentum(model.parameters(), lr=0.001, momentum=0.9, bounds=(1e-7, 1e7))

    @tl.compile  # so small a step is mostly Python, which this skips
    def step(x, y):
        optimizer.zero_grad()
        scores = model(x)
        loss = F.cross_entropy(scores, y)
        loss.backward()
        optimizer.step()
        return scores.argmax(dim=1) == y, loss

    for epoch in range(args.epochs):
        results = [step(x, y) for x, y in train_data]
        accuracy = sum(right.item() for right, _ in results) / len(results)
        loss = sum(min(loss.item(), LARGEST_REPORTED_LOSS) for _, loss in results) / len(results)
        print(f"epoch {epoch} accuracy {accuracy:.3f} loss {loss:.2f}", flush=True)

    with tl.no_grad():
        right = sum((model(x).argmax(dim=1) == y).item() for x, y in test_data)
    print(f"test accuracy: {right / len(test_data):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", help="MNIST's files (default: embedded sample)")
    parser.add_argument("--seed", metavar="N", type=int, default=0)
    parser.add_argument("--epochs", metavar="N", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        sys.exit(f"error: got --epochs {arguments.epochs}, needs at least 1")
    try:
        main(arguments)
    except (OSError, ValueError, IndexError) as error:
        sys.exit(f"error: {error}")
