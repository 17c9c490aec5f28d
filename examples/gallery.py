"""Draw the diagrams of docs/diagrams.md."""

import argparse
import math
from pathlib import Path

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import datasets, nn


def training_step(model, x, y, path):
    """The forward and backward pass of a classifier."""
    with tl.debug():
        logits = model(x)
        if logits.ndim == 3:  # a prediction for each place in a text
            logits = logits.transpose(1, 2)
        loss = F.cross_entropy(logits, y)
        loss.backward()
    tl.draw(loss, path, model=model, names={"x": x, "y": y, "loss": loss})


def digits(*shape):
    images, labels = datasets.load_mnist()
    return tl.tensor(images[:64] / 255).float().reshape(64, *shape), tl.tensor(labels[:64])


def text(batch, length):
    tokens = tl.randint(65, (batch, length + 1))
    return tokens[:, :-1].clone(), tokens[:, 1:].clone()


def scalars(path):
    x, w, b = (tl.tensor(value, requires_grad=True) for value in (2.0, -0.5, 1.5))
    with tl.debug():
        y = tl.tanh(w * x + b)
        loss = (y - 1) ** 2
        loss.backward()
    tl.draw(loss, path, names={"x": x, "w": w, "b": b, "y": y, "loss": loss})


def small_network():
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2), nn.ReLU())
    values = {
        "0.weight": [[0.6, 0.4], [0.2, 0.3], [0.4, 0.7]],
        "0.bias": [0.5, 0.2, 0.8],
        "2.weight": [[0.8, 0.2, 0.1], [0.2, 0.2, 0.6]],
        "2.bias": [0.5, 0.1],
    }
    model.load_state_dict({name: tl.tensor(each) for name, each in values.items()})
    return model


def forward_pass(path):
    W1, b1, W2, b2 = small_network().parameters()
    x = tl.tensor([0.1, 0.2])
    h = F.relu(F.linear(x, W1, b1))
    y = F.relu(F.linear(h, W2, b2))
    tl.draw(y, path, names={"x": x, "W1": W1, "b1": b1, "h": h, "W2": W2, "b2": b2, "y": y})


def neurons(path):
    tl.draw_network(small_network(), path)


def mlp_neurons(path):
    tl.draw_network(nn.MLP([784, 100, 100, 10]), path)


def mlp(path):
    training_step(nn.MLP([784, 500, 10]), *digits(784), path)


def cnn(path):
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 10)),
    )
    training_step(model, *digits(1, 28, 28), path)


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(channels)

    def forward(self, x):
        h = F.relu(self.norm1(self.conv1(x)))
        return F.relu(x + self.norm2(self.conv2(h)))


def residual(path):
    block, x = Residual(16), tl.randn(8, 16, 14, 14)
    with tl.debug():
        y = block(x)
    tl.draw(y, path, model=block, names={"x": x, "y": y})


class Gated(nn.Module):
    """A recurrent cell written by hand."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(65, 64)
        self.gate, self.fresh = nn.Linear(128, 64), nn.Linear(128, 64)
        self.head = nn.Linear(64, 65)

    def forward(self, tokens):
        x, h, states = self.embed(tokens), tl.zeros(len(tokens), 64), []
        for t in range(tokens.shape[1]):
            both = tl.cat([x[:, t], h], dim=1)
            z = tl.sigmoid(self.gate(both))
            h = (1 - z) * h + z * tl.tanh(self.fresh(both))
            states.append(h)
        return self.head(tl.stack(states, dim=1))


def rnn(path):
    training_step(Gated(), *text(16, 32), path)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(128), nn.LayerNorm(128)
        self.qkv, self.mix = nn.Linear(128, 384), nn.Linear(128, 128)
        self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)
        self.register_buffer("future", tl.tril(tl.ones(64, 64)) == 0)

    def forward(self, x):
        parts = self.qkv(self.norm1(x)).split(128, dim=2)
        q, k, v = (part.reshape(12, 64, 4, 32).transpose(1, 2) for part in parts)
        scores = (q @ k.transpose(-2, -1) / math.sqrt(32)).masked_fill(self.future, -math.inf)
        x = x + self.mix((F.softmax(scores, dim=-1) @ v).transpose(1, 2).reshape(12, 64, 128))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.token, self.place = nn.Embedding(65, 128), nn.Embedding(64, 128)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, 65)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.token(tokens) + self.place(tl.arange(64)))))


def gpt(path):
    training_step(Gpt(), *text(12, 64), path)


def vanishing(path):
    widths = [784, *[32] * 12]
    layers = [(nn.Linear(width, 32), nn.Sigmoid()) for width in widths]
    model = nn.Sequential(*(each for pair in layers for each in pair), nn.Linear(32, 10))
    training_step(model, *digits(784), path)


def nan(path):
    """A softmax written by hand, which overflows."""
    w, x = tl.tensor([1.0, 2.0, 50.0], requires_grad=True), tl.tensor([1.0, 1.0, 2.0])
    with tl.debug():
        scores = (w * x).exp()
        loss = -(scores / scores.sum())[2].log()
        loss.backward()
    tl.draw(loss, path, names={"w": w, "x": x, "scores": scores, "loss": loss})


def derivative(path):
    x = tl.tensor(0.5, requires_grad=True)
    with tl.debug():
        y = tl.sin(x * x)
        (slope,) = tl.autograd.grad(y, x, create_graph=True)
    tl.draw({"y": y, "dy/dx": slope}, path, names={"x": x})


def compiled(path):
    model, (x, y) = Gated(), text(16, 32)
    optimizer = tl.optim.Adam(model.parameters())

    @tl.compile
    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(model(x).flatten(0, 1), y.flatten()).backward()
        optimizer.step()

    for _ in range(100):
        step(x, y)
    tl.draw(step, path)


PICTURES = {
    draw.__name__.replace("_", "-"): draw
    for draw in (
        *(scalars, forward_pass, neurons, mlp_neurons, mlp, cnn),
        *(residual, rnn, gpt, vanishing, nan, derivative, compiled),
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(PICTURES)}")
    parser.add_argument("--out", type=Path, default=Path("gallery"))
    parser.add_argument("--format", choices=["svg", "png", "pdf", "dot"], default="svg")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in PICTURES]:
        parser.error(f"there is no picture called {unknown[0]}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        for name in args.names or PICTURES:
            tl.manual_seed(0)
            PICTURES[name](path := args.out / f"{name}.{args.format}")
            print(path)
    except (OSError, RuntimeError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
