"""A two-way LSTM classifies packed sentences: no two batches have the same lengths."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

torch.manual_seed(0)
rng = np.random.default_rng(0)
words, head = nn.Embedding(2000, 64), nn.Linear(128, 2)
lstm = nn.LSTM(64, 64, bidirectional=True)
optimizer = torch.optim.Adam(nn.ModuleList([words, lstm, head]).parameters())
losses = []

for _ in range(600):
    labels = rng.integers(0, 2, 16)
    lengths = np.clip(rng.lognormal(3, 0.5, 16), 3, 96).astype(int)
    pairs = zip(labels, lengths, strict=True)
    rows = [torch.tensor(rng.integers(200 * c, 1800 + 200 * c, n)) for c, n in pairs]
    packed = pack_padded_sequence(words(pad_sequence(rows)), lengths, enforce_sorted=False)
    _, (last, _) = lstm(packed)
    loss = F.cross_entropy(head(torch.cat([last[0], last[1]], 1)), torch.tensor(labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("error", sum(losses[-100:]) / 100)
