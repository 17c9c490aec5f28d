"""A regression on all the points seen so far, with one more at every step: no shape comes twice."""

import torch
import torch.nn.functional as F
from torch import nn

STEPS = 4000
torch.manual_seed(0)
x = 2 * torch.rand(STEPS, 2) - 1
y = (3 * x).sin().prod(1, keepdim=True)
model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)

for count in range(1, STEPS + 1):
    loss = F.mse_loss(model(x[:count]), y[:count])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("error", loss.item())
