"""A small U-Net that learns to denoise, with clipping, a warm-up and an average of its weights."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn

STEPS = 300


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(4, before), nn.SiLU(), nn.Conv2d(before, after, 3, 1, 1)
        )
        self.second = nn.Sequential(
            nn.GroupNorm(4, after), nn.SiLU(), nn.Conv2d(after, after, 3, 1, 1)
        )
        self.time, self.skip = nn.Linear(32, after), nn.Conv2d(before, after, 1)

    def forward(self, x, time):
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Conv2d(1, 16, 3, 1, 1), nn.Conv2d(16, 1, 3, 1, 1)
        self.down, self.middle, self.up = Block(16, 16), Block(16, 32), Block(48, 16)

    def forward(self, x, t):
        angles = t[:, None] * torch.exp(-math.log(1000) * torch.arange(16) / 16)
        time = torch.cat([angles.sin(), angles.cos()], 1)
        fine = self.down(self.enter(x), time)
        coarse = F.interpolate(self.middle(F.avg_pool2d(fine, 2), time), scale_factor=2)
        return self.leave(self.up(torch.cat([fine, coarse], 1), time))


torch.manual_seed(0)
model = UNet()
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), 2e-3)
signal = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0)
losses = []

for step in range(STEPS):
    for group in optimizer.param_groups:
        group["lr"] = 2e-3 * min((step + 1) / 20, 1 - step / STEPS)
    clean = F.interpolate(torch.randn(16, 1, 6, 6).sign(), scale_factor=4)
    t, noise = torch.randint(1000, (16,)), torch.randn_like(clean)
    kept = signal[t].view(-1, 1, 1, 1)
    loss = F.mse_loss(model(kept.sqrt() * clean + (1 - kept).sqrt() * noise, t), noise)
    optimizer.zero_grad()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    decay = min(0.999, (1 + step) / (10 + step))
    with torch.no_grad():
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            slow.mul_(decay).add_(fast, alpha=1 - decay)
    losses.append(loss.item())
    if step % 50 == 0:
        print(f"step {step}: loss {losses[-1]:.4f}, gradient norm {norm:.3f}")
print("error", sum(losses[-50:]) / 50)
