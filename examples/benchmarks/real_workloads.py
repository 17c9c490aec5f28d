"""ResNet-18 at its real size, on images of 224 pixels.

Each takes a library and returns its step. `batches` gives random data for it.
"""

import numpy as np
from workloads import training_step


def _resnet18(tl, classes):
    nn = tl.nn

    def layer(inputs, outputs, size, stride):
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            first, second = layer(inputs, outputs, 3, stride), layer(outputs, outputs, 3, 1)
            self.body = nn.Sequential(first, nn.ReLU(), second)
            self.skip = nn.Identity() if stride == 1 else layer(inputs, outputs, 1, stride)

        def forward(self, x):
            return (self.body(x) + self.skip(x)).relu()

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        *(layer(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *map(Block, widths, widths[1:]),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)),
    )


def finetune(tl):
    """All of ResNet-18 trained on ten classes, batch 8, momentum."""
    model = _resnet18(tl, 10)
    optimizer = tl.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return training_step(model, optimizer, tl.nn.functional.cross_entropy)


def classify(tl):
    """ResNet-18 in evaluation mode finds the class of one image."""
    model = _resnet18(tl, 1000).eval()

    def step(x, _):
        with tl.no_grad():
            return model(x).argmax()

    return step


WORKLOADS = {workload.__name__: workload for workload in (finetune, classify)}


def batches(name):
    rng, size = np.random.default_rng(0), 8 if name == "finetune" else 1
    x, y = rng.random((2, size, 3, 224, 224), "f4"), rng.integers(0, 10, (2, size))
    return list(zip(x, y, strict=True))
