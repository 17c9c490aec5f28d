"""A small GPT with gradient accumulation and evaluation; then it writes, token by token."""

import torch
import torch.nn.functional as F
from torch import nn

CONTEXT, WIDTH, HEADS, LETTERS = 48, 96, 4, 40


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.register_buffer("past", torch.tril(torch.ones(CONTEXT, CONTEXT)))

    def forward(self, x):
        batch, time, _ = x.shape
        parts = self.qkv(self.first(x)).split(WIDTH, 2)
        q, k, v = (part.view(batch, time, HEADS, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) * k.size(-1) ** -0.5
        scores = scores.masked_fill(self.past[:time, :time] == 0, float("-inf"))
        x = x + self.mix((F.softmax(scores, -1) @ v).transpose(1, 2).reshape(batch, time, WIDTH))
        return x + self.mlp(self.second(x))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.letter, self.place = nn.Embedding(LETTERS, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.rest = nn.Sequential(
            Block(), Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, LETTERS)
        )

    def forward(self, x):
        return self.rest(self.letter(x) + self.place(torch.arange(x.size(1))))


def batch_loss():
    starts = torch.randint(len(text) - CONTEXT - 1, (8,))
    rows = torch.stack([text[start : start + CONTEXT + 1] for start in starts])
    return F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


torch.manual_seed(0)
text = torch.tensor([(i * i // 7 + i // 3) % LETTERS for i in range(20_000)])
model = Gpt()
optimizer = torch.optim.AdamW(model.parameters(), 2e-3, betas=(0.9, 0.99))

for step in range(1, 401):
    for _ in range(2):
        (batch_loss() / 2).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)
    if step % 100 == 0:
        with torch.no_grad():
            held_out = sum(batch_loss().item() for _ in range(20)) / 20
        print(f"step {step}: loss {held_out:.4f}")

written = text[None, :1]
with torch.no_grad():
    for _ in range(500):
        chances = F.softmax(model(written[:, -CONTEXT:])[:, -1], -1)
        written = torch.cat([written, torch.multinomial(chances, 1)], 1)
print(written[0, -20:].tolist())
print("error", held_out)
