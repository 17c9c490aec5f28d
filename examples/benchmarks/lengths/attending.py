"""A decoder with attention learns to reverse 8 to 30 words, and is sometimes fed its own guess."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

WORDS, WIDTH, BATCH = 50, 96, 32

torch.manual_seed(0)
rng = np.random.default_rng(0)
words, encoder = nn.Embedding(WORDS, WIDTH), nn.GRU(WIDTH, WIDTH, batch_first=True)
ask, cell, head = nn.Linear(WIDTH, WIDTH), nn.GRUCell(2 * WIDTH, WIDTH), nn.Linear(WIDTH, WORDS)
model = nn.ModuleList([words, encoder, ask, cell, head])
optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []

for _ in range(500):
    longest = int(rng.integers(8, 31))
    lengths = torch.tensor([longest, *rng.integers(longest // 2, longest + 1, BATCH - 1)])
    is_padding = torch.arange(longest) >= lengths[:, None]
    source = torch.tensor(rng.integers(1, WORDS, (BATCH, longest))).masked_fill(is_padding, 0)
    backwards = (lengths[:, None] - 1 - torch.arange(longest)).clamp(min=0)
    target = source.gather(1, backwards).masked_fill(is_padding, 0)

    packed, h = encoder(pack_padded_sequence(words(source), lengths, True, enforce_sorted=False))
    memory, _ = pad_packed_sequence(packed, batch_first=True)
    h, word, scores = h[0], torch.zeros(BATCH, dtype=torch.long), []
    for t in range(longest):
        weights = torch.bmm(memory, ask(h).unsqueeze(2)).squeeze(2)
        weights = weights.masked_fill(is_padding, -1e9).softmax(1)
        h = cell(torch.cat([words(word), torch.bmm(weights.unsqueeze(1), memory)[:, 0]], 1), h)
        scores.append(head(h))
        word = target[:, t] if rng.random() < 0.8 else scores[-1].argmax(1)

    loss = F.cross_entropy(torch.stack(scores, 2), target, ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print("error", sum(losses[-50:]) / 50)
