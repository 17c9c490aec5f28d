"""What the files in this folder hold. Version 0.1.0 wrote them; never write them with another.

With that version on the path: python -P -c "from tests.released import samples; samples.write()"
"""

import dataclasses
import pickle
from argparse import Namespace
from pathlib import Path

import tinygrad_like as tl
import tinygrad_like.nn.functional as F
from tinygrad_like import distributions, nn, optim
from tinygrad_like.optim import lr_scheduler
from tinygrad_like.standin import objects
from tinygrad_like.standin.torchvision import transforms
from tinygrad_like.utils import data

FOLDER = Path(__file__).parent


def values(*shape, start=0):
    """Numbers between 0 and 1 that depend on no random stream."""
    return ((tl.arange(tl.Size(shape).numel()) * 7 + start) % 11 + 1).reshape(shape) / 13


ROWS, SERIES, IMAGES = (values(3, 2),), (values(2, 2, 4),), (values(2, 4, 4, 4),)
PAIR, STEPS = (*ROWS, values(3, 2, start=5)), (values(3, 2, 2),)
ENCODER = nn.TransformerEncoderLayer(2, 1, 3, 0.0, F.gelu)
DECODER = nn.TransformerDecoderLayer(2, 1, 3, 0.0, "relu", norm_first=True)
# The names of classes in `nn`, the arguments that make one, and those of a call.
LAYERS = [
    ("ELU GELU GLU SELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish", (), ROWS),
    ("PReLU ReLU ReLU6 Sigmoid SiLU Softplus Softsign Step Tanh Identity Flatten", (), ROWS),
    ("Softmax LogSoftmax", (1,), ROWS),
    ("Dropout Dropout1d", (1.0,), SERIES),
    ("Dropout2d", (1.0,), IMAGES),
    ("Linear RNNCell GRUCell LSTMCell", (2, 2), ROWS),
    ("Bilinear", (2, 2, 1), PAIR),
    ("MLP", ([2, 3, 1],), ROWS),
    ("Sequential DataParallel", (nn.Linear(2, 2),), ROWS),
    ("Embedding", (3, 2, 0), (tl.tensor([0, 2]),)),
    ("Unflatten", (1, (2, 1)), ROWS),
    ("Conv1d ConvTranspose1d", (2, 1, 2), SERIES),
    ("Conv2d ConvTranspose2d", (4, 1, 2, 2, 1), IMAGES),
    ("AvgPool1d MaxPool1d AdaptiveAvgPool1d AdaptiveMaxPool1d", (2,), SERIES),
    ("AvgPool2d MaxPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d", (2,), IMAGES),
    ("BatchNorm1d InstanceNorm1d ReflectionPad1d ReplicationPad1d ZeroPad1d", (2,), SERIES),
    ("BatchNorm2d InstanceNorm2d LayerNorm RMSNorm", (4,), IMAGES),
    ("BatchNorm3d", (2,), (values(2, 2, 2, 1, 2),)),
    ("GroupNorm", (2, 4), IMAGES),
    ("ReflectionPad2d ReplicationPad2d ZeroPad2d PixelShuffle PixelUnshuffle", (2,), IMAGES),
    ("ConstantPad1d ConstantPad2d", (1, 0.5), SERIES),
    ("Upsample UpsamplingBilinear2d UpsamplingNearest2d", (None, 2), IMAGES),
    ("RNN GRU LSTM", (2, 2, 2), STEPS),
    ("MultiheadAttention", (2, 2), STEPS * 3),
    ("TransformerEncoderLayer", (2, 1, 3, 0.0), STEPS),
    ("TransformerDecoderLayer", (2, 1, 3, 0.0), STEPS * 2),
    ("TransformerEncoder", (ENCODER, 1), STEPS),
    ("TransformerDecoder", (DECODER, 1), STEPS * 2),
    ("Transformer", (2, 1, 1, 1, 3, 0.0), STEPS * 2),
    ("BCELoss BCEWithLogitsLoss HuberLoss KLDivLoss L1Loss MSELoss SmoothL1Loss", (), PAIR),
    ("CosineSimilarity PairwiseDistance", (), PAIR),
    ("CrossEntropyLoss NLLLoss", (tl.tensor([1.0, 2.0]),), (*ROWS, tl.tensor([0, 1, 1]))),
    ("GaussianNLLLoss MarginRankingLoss TripletMarginLoss", (), PAIR + ROWS),
    ("CosineEmbeddingLoss", (), (*PAIR, tl.tensor([1, -1, 1]))),
]
# For each optimizer: its options, and a schedule with its arguments.
RUNS = {
    "SGD": ({"momentum": 0.5}, "OneCycleLR", (0.1, 9)),
    "Momentum": ({}, "MultiStepLR", ([1, 4],)),
    "Adam": ({"amsgrad": True}, "ExponentialLR", (0.5,)),
    "AdamW": ({}, "CosineAnnealingLR", (9,)),
    "RMSprop": ({"centered": True}, "CosineAnnealingWarmRestarts", (2,)),
    "Adagrad": ({}, "StepLR", (2,)),
    "Adadelta": ({}, "PolynomialLR", (9,)),
    "LBFGS": ({"max_iter": 2}, "LinearLR", ()),
}


@dataclasses.dataclass(frozen=True)
class Config:
    width: int


@dataclasses.dataclass
class Scale:
    """A hook that can be saved, as a function cannot."""

    factor: float

    def __call__(self, module, args, output):
        return output * self.factor


class Net(nn.Module):
    """A script's own model, with one of each thing that such a model may hold."""

    def __init__(self):
        super().__init__()
        self.config, self.dtype, self.device = Config(2), tl.float32, tl.device("cpu")
        self.activations = [tl.tanh, F.silu]
        self.embed, self.head = nn.Embedding(3, 2), nn.Linear(2, 3)
        self.head.weight = self.embed.weight
        self.head.bias.requires_grad = False
        self.head.register_forward_hook(Scale(3.0))
        self.twice = nn.ModuleList([nn.BatchNorm1d(2)] * 2)
        self.named = nn.ModuleDict({"mix": nn.Linear(2, 2, bias=False), "none": None})
        self.gains = nn.ParameterList([nn.Parameter(values(2))])
        self.shifts = nn.ParameterDict({"only": nn.Parameter(values(2, start=3))})
        self.register_buffer("mask", tl.tensor([True, False, True]))
        self.register_buffer("scratch", values(2), persistent=False)

    def forward(self, tokens):
        x = self.embed(tokens).to(self.device, self.dtype) * self.gains[0] + self.scratch
        for norm, activation in zip(self.twice, self.activations, strict=True):
            x = activation(norm(self.named["mix"](x)) + self.shifts["only"])
        return self.head(x) * self.mask


INPUTS = {name: inputs for names, _, inputs in LAYERS for name in names.split()}
INPUTS["Net"] = (tl.tensor([0, 2, 1, 1]),)


def modules():
    made = {name: getattr(nn, name)(*args) for names, args, _ in LAYERS for name in names.split()}
    made["DataParallel"].module = nn.Linear(2, 2)  # or training it would change the Sequential
    return made | {"Net": Net()}


def train(model, inputs, optimizer=None, schedule=None):
    """The loss at each of three steps."""
    if optimizer is None and (parameters := list(model.parameters())):
        optimizer = optim.SGD(parameters, lr=0.1)

    def closure():
        output = model(*inputs)
        output = output[0] if isinstance(output, tuple) else output
        loss = (output - values(*output.shape)).square().mean()
        if loss.requires_grad:
            optimizer.zero_grad()
            loss.backward()
        return loss

    losses = []
    for _ in range(3):
        losses.append((optimizer.step(closure) if optimizer else closure()).item())
        if schedule:
            schedule.step()
    return losses


def trainers(name, model):
    """The optimizer and the schedule of a run."""
    options, schedule, args = RUNS[name]
    optimizer = getattr(optim, name)(model.parameters(), lr=0.05, **options)
    return optimizer, getattr(lr_scheduler, schedule)(optimizer, *args)


def started(name):
    """The arguments of `train`, three steps into a run."""
    model = nn.Linear(2, 2)
    run = model, ROWS, *trainers(name, model)
    train(*run)
    return run


def arguments():
    return Namespace(skip={1}, out=Path("a/b"), device=tl.device("cpu"), dtype=tl.float64)


def others():
    """What only `pickle` can store."""
    generator = tl.Generator().manual_seed(5)
    tl.rand(3, generator=generator)
    rows = data.TensorDataset(values(4, 2), tl.arange(4))
    return {
        "constants": [tl.Size([2, 3]), tl.int32, tl.device("cpu"), tl.LongTensor, tl.Tensor],
        "functions": [tl.zeros, tl.randn, tl.tanh, F.relu, tl.linalg.inv, nn.init.zeros_],
        "tensor": values(2, 2).t().requires_grad_(),
        "generator": generator,
        "scaler": tl.GradScaler(enabled=False),
        "limits": tl.finfo(tl.float32),
        "distributions": [
            distributions.Normal(0.0, 2.0),
            distributions.Uniform(0.0, 2.0),
            distributions.Bernoulli(0.3),
            distributions.Categorical(values(3)),
        ],
        "loader": data.DataLoader(
            data.Subset(rows, [3, 0]) + rows, 4, shuffle=True, generator=generator
        ),
        "transform": transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 2)]),
        "compiled": tl.compile(nn.Linear(2, 1)),
    }


def use(found):
    """What `others()` do, as lists of numbers."""
    results = [
        found["tensor"],
        tl.rand(2, generator=found["generator"]),
        found["scaler"].scale(tl.tensor(found["limits"].bits)),
        *[each.log_prob(tl.tensor(1.0)) for each in found["distributions"][:3]],
        found["distributions"][3].entropy(),
        *[field for batch in found["loader"] for field in batch],
        found["transform"](values(2, 2).numpy()),
        found["compiled"](*ROWS),
    ]
    return [each.detach().double().flatten().tolist() for each in results]


def write():
    assert not hasattr(tl, "saving"), "this is not version 0.1.0"
    tl.manual_seed(0)
    whole, training, rest = modules(), {name: started(name) for name in RUNS}, others()
    step = tl.compile(F.relu)
    step(*ROWS)
    states = {
        name: (model, optimizer.state_dict(), schedule.state_dict())
        for name, (model, _, optimizer, schedule) in training.items()
    }
    saved = {"modules": whole, "runs": states, "arguments": arguments(), "report": step.report()}
    saved["constants"] = dict(objects.CONSTANTS)
    objects.save(saved, FOLDER / "objects.safetensors")
    pickled = {"modules": whole, "runs": training, "others": rest}
    (FOLDER / "objects.pickle").write_bytes(pickle.dumps(pickled))
    results = {
        "modules": {name: train(module, INPUTS[name]) for name, module in whole.items()},
        "runs": {name: train(*run) for name, run in training.items()},
        "others": use(rest),
    }
    tl.save(results, FOLDER / "results.safetensors")
