"""A transformer translates between two toy languages. Each side has lengths of its own."""

import math
import random

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

random.seed(0)
torch.manual_seed(0)
PAD, START, WORDS, WIDTH = 0, 1, 40, 64


def pair(longest):
    """Odd words are dropped, and words that divide by four are said twice."""
    source = random.choices(range(2, WORDS), k=random.randint(longest // 2, longest))
    target = [word for word in source for _ in range((word % 2 == 0) + (word % 4 == 0))]
    return torch.tensor(source), torch.tensor([START, *target, START])


def batch(size=16):
    longest = random.randint(10, 36)
    sources, targets = zip(*[pair(longest) for _ in range(size)], strict=True)
    return pad_sequence(sources, batch_first=True), pad_sequence(targets, batch_first=True)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH, padding_idx=PAD)
        self.places = nn.Parameter(0.3 * torch.randn(100, WIDTH))
        self.transformer = nn.Transformer(WIDTH, 4, 2, 2, 128, dropout=0.1, batch_first=True)
        self.head = nn.Linear(WIDTH, WORDS)

    def embed(self, tokens):
        return self.words(tokens) / math.sqrt(2) + self.places[: tokens.size(1)]

    def forward(self, source, target):
        future = torch.ones(target.size(1), target.size(1), dtype=torch.bool).triu(1)
        hidden = self.transformer(
            self.embed(source),
            self.embed(target),
            tgt_mask=future,
            src_key_padding_mask=source == PAD,
            tgt_key_padding_mask=target == PAD,
            memory_key_padding_mask=source == PAD,
        )
        return self.head(hidden)


model = Translator()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
criterion = nn.CrossEntropyLoss(ignore_index=PAD)
losses = []
for step in range(500):
    source, target = batch()
    scores = model(source, target[:, :-1])
    loss = criterion(scores.reshape(-1, WORDS), target[:, 1:].reshape(-1))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses.append(loss.item())
    if step % 100 == 0:
        print(f"step {step}: loss {losses[-1]:.3f}")
print(f"error {sum(losses[-50:]) / 50:.4f}")
