"""A Wasserstein GAN with a gradient penalty: two optimizers, which step at different rates."""

import numpy as np
import torch
from torch import nn


def network(before, after):
    return nn.Sequential(
        nn.Linear(before, 96),
        nn.LeakyReLU(0.2),
        nn.Linear(96, 96),
        nn.LeakyReLU(0.2),
        nn.Linear(96, after),
    )


def ring(count):
    angle = rng.uniform(0, 2 * np.pi, count)
    return torch.from_numpy(2 * np.stack([np.cos(angle), np.sin(angle)], 1)).float()


torch.manual_seed(0)
rng = np.random.default_rng(0)
generator, critic = network(8, 2), network(2, 1)
generator_optimizer = torch.optim.Adam(generator.parameters(), 5e-4, betas=(0.5, 0.9))
critic_optimizer = torch.optim.Adam(critic.parameters(), 5e-4, betas=(0.5, 0.9))

for step in range(6000):
    real, fake = ring(128), generator(torch.randn(128, 8))
    between = torch.lerp(real, fake.detach(), torch.rand(128, 1)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    penalty = ((slope.norm(dim=1) - 1) ** 2).mean()
    loss = critic(fake.detach()).mean() - critic(real).mean() + 0.1 * penalty
    critic_optimizer.zero_grad()
    loss.backward()
    critic_optimizer.step()
    if step % 5 == 0:
        generator_optimizer.zero_grad()
        (-critic(fake).mean()).backward()
        generator_optimizer.step()
    if step % 1000 == 0:
        print(f"step {step}: critic loss {loss.item():.4f}")
print("error", (generator(torch.randn(4000, 8)).norm(dim=1) - 2).abs().mean().item())
