"""A recursive network that learns to evaluate random sums: a new graph at every step."""

import random

import torch
from torch import nn

random.seed(0)
torch.manual_seed(0)
leaf, head = nn.Linear(1, 32), nn.Linear(32, 1)
joins = {1: nn.Linear(64, 32), -1: nn.Linear(64, 32)}
optimizer = torch.optim.Adam(nn.ModuleList([leaf, head, *joins.values()]).parameters(), 1e-3)


def tree(leaves):
    """The network's summary of a random expression, and its true value."""
    if leaves == 1:
        value = random.uniform(-0.3, 0.3)
        return leaf(torch.tensor([value])).tanh(), value
    split, sign = random.randrange(1, leaves), random.choice([1, -1])
    (left, a), (right, b) = tree(split), tree(leaves - split)
    return joins[sign](torch.cat([left, right])).tanh(), a + sign * b


losses = []
for _ in range(3000):
    summary, value = tree(random.randrange(8, 24))
    loss = (head(summary) - value).square().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("error", sum(losses[-500:]) / 500)
