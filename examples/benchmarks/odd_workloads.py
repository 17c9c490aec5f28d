"""More models, at sizes that fit no vector or tile, to show how general the speed is.

Each takes a library and returns its step. `batches` gives random data for it.
"""

import numpy as np
from workloads import training_step


def _classifier(tl, *layers, optimizer=None):
    model = tl.nn.Sequential(*layers)
    optimizer = (optimizer or tl.optim.Adam)(model.parameters())
    return training_step(model, optimizer, tl.nn.functional.cross_entropy)


def _module(tl, forward, **layers):
    class Model(tl.nn.Module):
        def __init__(self):
            super().__init__()
            for name, layer in layers.items():
                self.add_module(name, layer)

        def forward(self, x):
            return forward(self, x)

    return Model()


def resnet(tl):
    """Three residual blocks with batch norm on 23×23 images, batch 29, Nesterov momentum."""
    nn = tl.nn

    def layer(inputs, outputs, stride=1):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    def block(width):
        body = nn.Sequential(layer(width, width), nn.ReLU(), layer(width, width))
        return _module(tl, lambda self, x: (x + self.body(x)).relu(), body=body)

    return _classifier(
        tl,
        *(layer(3, 20), nn.ReLU(), block(20), layer(20, 44, 2), nn.ReLU(), block(44), block(44)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(44, 7)),
        optimizer=lambda p: tl.optim.SGD(p, 0.01, momentum=0.9, nesterov=True, weight_decay=1e-4),
    )


def lenet(tl):
    """5×5 convolutions of 6 and 17 channels, average pooling, dropout, batch 51, Adadelta."""
    nn = tl.nn
    return _classifier(
        tl,
        *(nn.Conv2d(1, 6, 5), nn.Tanh(), nn.AvgPool2d(2), nn.Conv2d(6, 17, 5), nn.ReLU()),
        *(nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(272, 119), nn.ReLU(), nn.Dropout(0.3)),
        nn.Linear(119, 7),
        optimizer=tl.optim.Adadelta,
    )


def separable(tl):
    """Depthwise and 1×1 convolutions with group norm and SiLU, batch 19, RMSprop."""
    nn = tl.nn

    def block(inputs, outputs, stride):
        depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs)
        return depthwise, nn.Conv2d(inputs, outputs, 1), nn.GroupNorm(3, outputs), nn.SiLU()

    return _classifier(
        tl,
        *(nn.Conv2d(3, 27, 3), *block(27, 54, 1), *block(54, 75, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(75, 7)),
        optimizer=lambda p: tl.optim.RMSprop(p, 1e-3),
    )


def decoder(tl):
    """Strided and transposed convolutions with binary cross-entropy, batch 35, Adam."""
    nn = tl.nn
    model = nn.Sequential(
        *(nn.Conv2d(1, 14, 4, 2, 1), nn.LeakyReLU(), nn.Conv2d(14, 30, 4, 2, 1), nn.ELU()),
        *(nn.ConvTranspose2d(30, 14, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(14, 1, 4, 2, 1)),
    )
    loss_of = nn.functional.binary_cross_entropy_with_logits
    return training_step(model, tl.optim.Adam(model.parameters()), loss_of)


def vae(tl):
    """A variational autoencoder, 601-303-19, batch 77, Adam."""
    nn = tl.nn
    encoder = nn.Sequential(nn.Linear(601, 303), nn.ReLU(), nn.Linear(303, 38))
    decoder = nn.Sequential(nn.Linear(19, 303), nn.ReLU(), nn.Linear(303, 601), nn.Sigmoid())

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, 1)
        code = mean + tl.randn_like(mean) * (log_variance / 2).exp()
        return self.decoder(code), (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2

    model = _module(tl, forward, encoder=encoder, decoder=decoder)
    return training_step(
        model,
        tl.optim.Adam(model.parameters()),
        lambda out, y: nn.functional.binary_cross_entropy(out[0], y) + out[1],
    )


def lstm(tl):
    """Two LSTM layers of width 75 over 27 tokens, batch 21, clipping, AdamW."""
    nn = tl.nn
    model = _module(
        tl,
        lambda self, x: self.head(self.body(self.embed(x))[0][:, -1]),
        embed=nn.Embedding(1001, 50),
        body=nn.LSTM(50, 75, 2, batch_first=True),
        head=nn.Linear(75, 7),
    )
    optimizer = tl.optim.AdamW(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


def encoder(tl):
    """Two transformer layers of width 90 with dropout, 37 tokens, batch 11, Adam."""
    nn = tl.nn
    layers = [
        nn.TransformerEncoderLayer(90, 6, 250, activation="gelu", batch_first=True) for _ in "ab"
    ]
    pool = _module(tl, lambda _, x: x.mean(1))
    return _classifier(tl, nn.Embedding(1001, 90), *layers, pool, nn.Linear(90, 7))


def signal(tl):
    """Dilated 1-d convolutions with batch norm over 211 samples, batch 23, Adagrad."""
    nn = tl.nn
    return _classifier(
        tl,
        *(nn.Conv1d(5, 37, 7), nn.BatchNorm1d(37), nn.ReLU(), nn.Conv1d(37, 45, 3, dilation=2)),
        *(nn.ReLU(), nn.MaxPool1d(3), nn.Flatten(), nn.Linear(45 * 67, 7)),
        optimizer=tl.optim.Adagrad,
    )


def double(tl):
    """123-457-229-7 in float64 with layer norm and softplus, batch 93, plain SGD."""
    nn = tl.nn
    layers = nn.Linear(123, 457), nn.LayerNorm(457), nn.Softplus(), nn.Linear(457, 229), nn.Tanh()
    model = nn.Sequential(*layers, nn.Linear(229, 7)).double()
    return _classifier(tl, model, optimizer=lambda p: tl.optim.SGD(p, 0.01))


def wide(tl):
    """1001-1001-1001-7, batch 301, plain SGD: nearly all of it is large matrix products."""
    nn = tl.nn
    layers = nn.Linear(1001, 1001), nn.ReLU(), nn.Linear(1001, 1001), nn.ReLU(), nn.Linear(1001, 7)
    return _classifier(tl, *layers, optimizer=lambda p: tl.optim.SGD(p, 0.01))


SHAPES = {
    resnet: (29, 3, 23, 23),
    lenet: (51, 1, 31, 31),
    separable: (19, 3, 29, 29),
    decoder: (35, 1, 28, 28),
    vae: (77, 601),
    lstm: (21, 27),
    encoder: (11, 37),
    signal: (23, 5, 211),
    double: (93, 123),
    wide: (301, 1001),
}
WORKLOADS = {workload.__name__: workload for workload in SHAPES}


def batches(name):
    rng, shape = np.random.default_rng(0), (8, *SHAPES[WORKLOADS[name]])
    if name in ("lstm", "encoder"):
        x = rng.integers(0, 1001, shape)
    else:
        x = rng.random(shape, "f8" if name == "double" else "f4")
    y = x if name in ("decoder", "vae") else rng.integers(0, 7, shape[:2])
    return list(zip(x, y, strict=True))
