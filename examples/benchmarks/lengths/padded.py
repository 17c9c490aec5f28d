"""An LSTM classifies sentences that are padded to the longest in their batch, and not packed."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
words, head = nn.Embedding(2000, 100), nn.Linear(128, 2)
lstm = nn.LSTM(100, 128, batch_first=True)
optimizer = torch.optim.Adam(nn.ModuleList([words, lstm, head]).parameters())
losses = []

for _ in range(1000):
    labels, longest = rng.integers(0, 2, (32, 1)), rng.integers(20, 80)
    tokens = rng.integers(1, 1800, (32, longest)) + 200 * labels
    tokens[np.arange(longest) < rng.integers(0, longest // 2, (32, 1))] = 0
    outputs, _ = lstm(words(torch.tensor(tokens)))
    loss = F.cross_entropy(head(outputs[:, -1]), torch.tensor(labels[:, 0]))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("error", sum(losses[-100:]) / 100)
