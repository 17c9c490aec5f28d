"""A transformer that classifies sentences, each batch padded to its longest: about 50 shapes."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(2000, 64, padding_idx=0)
        layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(64, 2)

    def forward(self, x):
        real = x != 0
        h = self.encoder(self.words(x), src_key_padding_mask=~real)
        return self.head((h * real[..., None]).sum(1) / real.sum(1, keepdim=True))


torch.manual_seed(0)
rng = np.random.default_rng(0)
model = Classifier()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
losses = []

for step in range(1000):
    labels = rng.integers(0, 2, 16)
    lengths = np.clip(rng.lognormal(3, 0.5, 16), 3, 96).astype(int)
    rows = [
        torch.tensor(rng.integers(1 + 200 * c, 1800 + 200 * c, n))
        for c, n in zip(labels, lengths, strict=True)
    ]
    loss = F.cross_entropy(model(pad_sequence(rows, batch_first=True)), torch.tensor(labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 200 == 0:
        print(f"step {step}: loss {losses[-1]:.4f}")
print("error", sum(losses[-200:]) / 200)
