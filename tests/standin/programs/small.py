"""safetensors, einops, torchdiffeq, torchinfo and torchmetrics."""

import torch
from common import IS_PYTORCH, filled, keep, randn

# isort: split
import einops
import safetensors.torch
import torchdiffeq
import torchinfo
import torchmetrics
from einops.layers.torch import EinMix, Rearrange
from torch import nn

x = randn(4, 6)
tensors = {
    str(n): (x * 9).to(each) for n, each in enumerate([torch.bfloat16, torch.half, torch.int8])
}
safetensors.torch.save_file(tensors | {"part": x[1:]}, f"{IS_PYTORCH}.safetensors")
for name, tensor in safetensors.torch.load_file("True.safetensors").items():
    keep(f"loaded {name}", tensor)
keep("bytes", safetensors.torch.save(tensors))
keep("from bytes", safetensors.torch.load(safetensors.torch.save(tensors))["0"])
tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
tied[1].weight = tied[0].weight
safetensors.torch.save_model(filled(tied), "tied.safetensors")
keep("tied", sorted(safetensors.torch.load_file("tied.safetensors")))

keep("reduce", einops.reduce(einops.repeat(x, "a b -> a b 2"), "(a c) b d -> b a", "max", c=2))
mix = EinMix("b c d -> b c e", weight_shape="d e", bias_shape="e", d=3, e=2)
model = filled(
    nn.Sequential(Rearrange("b (c d) -> b c d", c=2), mix, nn.Flatten(), nn.Linear(4, 3))
)
keep("layers", model(x))

summary = torchinfo.summary(
    nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)), (1, 1, 80, 80), verbose=0
)
keep("summary", str(summary))


class Field(nn.Linear):
    def forward(self, t, y):
        return super().forward(y).tanh() - y * t


field = filled(Field(6, 6)).double()
for solve in (torchdiffeq.odeint, torchdiffeq.odeint_adjoint):
    for method in ("dopri5", "rk4"):
        field.zero_grad()
        path = solve(field, x.double(), torch.linspace(0, 1, 4).double(), method=method)
        path.square().sum().backward()
        keep(f"{solve.__name__} {method}", path)
        keep(f"{solve.__name__} {method} gradient", field.weight.grad)

kinds = "Accuracy F1Score AUROC AveragePrecision ConfusionMatrix CalibrationError MatthewsCorrCoef"
metrics = torchmetrics.MetricCollection(
    {name: getattr(torchmetrics, name)(task="multiclass", num_classes=3) for name in kinds.split()}
).to("cpu")
for _ in range(2):
    metrics(randn(9, 3), torch.arange(9) % 3)
for name, value in metrics.clone().compute().items():
    keep(name, value)
for name in ("R2Score", "PearsonCorrCoef", "SpearmanCorrCoef", "MeanSquaredError"):
    keep(name, getattr(torchmetrics, name)()(x[0], x[1]))
images = randn(2, 1, 1, 16, 16)
keep("ssim", torchmetrics.image.StructuralSimilarityIndexMeasure(data_range=4.0)(*images))
