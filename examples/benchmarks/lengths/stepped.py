"""Two cells are stepped by hand through pieces of a text, of 10 to 50 letters."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
rng = np.random.default_rng(0)
letters, head = nn.Embedding(50, 128), nn.Linear(128, 50)
lower, upper = nn.LSTMCell(128, 128), nn.LSTMCell(128, 128)
optimizer = torch.optim.Adam(nn.ModuleList([letters, lower, upper, head]).parameters())
text, losses = rng.integers(0, 50, 2000), []

for _ in range(600):
    length = int(rng.integers(10, 51))
    pieces = torch.tensor(text[rng.integers(0, 1900, (16, 1)) + np.arange(length + 1)])
    inputs, below, above, scores = letters(pieces), None, None, []
    for t in range(length):
        below = lower(inputs[:, t], below)
        above = upper(below[0], above)
        scores.append(head(above[0]))
    loss = F.cross_entropy(torch.stack(scores, 2), pieces[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("error", sum(losses[-100:]) / 100)
