"""Draw the diagrams of docs/diagrams.md."""

import argparse
import math
from pathlib import Path

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import datasets, nn


def training_step(model, x, y, path, **options):
    """The forward and backward pass of a classifier."""
    with tl.debug():
        logits = model(x)
        if logits.ndim == 3:  # a prediction for each place in a text
            logits = logits.transpose(1, 2)
        loss = F.cross_entropy(logits, y)
        loss.backward()
    tl.draw(loss, path, model=model, names={"x": x, "y": y, "loss": loss}, **options)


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


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(65, 64), nn.Linear(64, 65)
        sizes = {"dim_feedforward": 256, "dropout": 0.0, "batch_first": True}
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, **sizes), 6)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(64, 4, **sizes), 12)

    def forward(self, tokens):
        source, target = self.embed(tokens), self.embed(tokens.flip(1))
        return self.head(self.decoder(target, self.encoder(source)))


def focus(path):
    training_step(Translator(), *text(4, 32), path, focus="encoder.layers.3")


def explorer(path):
    training_step(Translator(), *text(4, 32), path)


def convolutions(inputs, outputs):
    first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
    return nn.Sequential(first, nn.BatchNorm2d(outputs), nn.ReLU(), second, nn.ReLU())


class UNet(nn.Module):
    def __init__(self, widths=(8, 16, 32)):
        super().__init__()
        self.down = nn.ModuleList(map(convolutions, (1, *widths), widths))
        self.middle = convolutions(widths[-1], 2 * widths[-1])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in widths[::-1])
        self.up = nn.ModuleList(convolutions(2 * n, n) for n in widths[::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(tl.cat([grow(x), skips.pop()], dim=1))
        return self.head(x)


def unet(path):
    images = F.pad(digits(1, 28, 28)[0][:4], (2, 2, 2, 2))
    training_step(UNet(), images, (images[:, 0] > 0.5).long(), path)


def deep(activation, depth):
    layers = [(nn.Linear(width, 32), activation()) for width in (784, *[32] * depth)]
    return nn.Sequential(*(each for pair in layers for each in pair), nn.Linear(32, 10))


def vanishing(path):
    training_step(deep(nn.Sigmoid, 12), *digits(784), path)


def history(path):
    """A run whose rate is raised too far at step 150."""
    model, (x, y) = deep(nn.ReLU, 4), digits(784)
    optimizer = tl.optim.Adam(model.parameters())
    with tl.watch(model, every=5) as history:
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.002 if step < 150 else 0.2
            optimizer.zero_grad()
            F.cross_entropy(model(x + 0.3 * tl.randn_like(x)), y).backward()
            optimizer.step()
    history.draw(path)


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
        *(residual, rnn, gpt, unet, focus, vanishing, nan, derivative, compiled),
    )
}
OTHERS = {"explorer": (explorer, "html"), "history": (history, "png")}  # each has one format


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*PICTURES, *OTHERS]
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(everything)}")
    parser.add_argument("--out", type=Path, default=Path("gallery"))
    parser.add_argument("--format", choices=["svg", "png", "pdf", "dot"], default="svg")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in everything]:
        parser.error(f"there is no picture called {unknown[0]}")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        for name in args.names or everything:
            tl.manual_seed(0)
            draw, suffix = OTHERS.get(name) or (PICTURES[name], args.format)
            draw(path := args.out / f"{name}.{suffix}")
            print(path)
    except (OSError, RuntimeError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
