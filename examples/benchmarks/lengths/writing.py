"""A small GPT writes 60 texts of 200 tokens, and keeps the keys and values of those so far."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LETTERS, LENGTH = 128, 4, 65, 200


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x, past):
        parts = self.qkv(self.first(x)).split(WIDTH, 2)
        q, k, v = (part.view(1, 1, HEADS, -1).transpose(1, 2) for part in parts)
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(self.second(x)))), (k, v)


torch.manual_seed(0)
letter, place = nn.Embedding(LETTERS, WIDTH), nn.Embedding(LENGTH, WIDTH)
blocks = [Block() for _ in range(4)]
head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, LETTERS))

with torch.no_grad():
    for _ in range(60):
        text, pasts = torch.zeros(1, 1, dtype=torch.long), [None] * len(blocks)
        for position in range(LENGTH):
            x = letter(text[:, -1:]) + place(torch.tensor([position]))
            for n, block in enumerate(blocks):
                x, pasts[n] = block(x, pasts[n])
            chances = F.softmax(head(x)[:, -1], -1)
            text = torch.cat([text, torch.multinomial(chances, 1)], 1)
print("error", -(chances * chances.log()).sum().item())
