"""A small GPT goes on from 60 prompts to 200 tokens, with a cache that has room for 1,024."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, LETTERS, LENGTH, ROOM = 128, 4, 65, 200, 1024


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.keys, self.values = (torch.empty(1, HEADS, ROOM, WIDTH // HEADS) for _ in range(2))

    def forward(self, x, start, stop):
        parts = self.qkv(self.first(x)).split(WIDTH, 2)
        q, k, v = (part.view(1, stop - start, HEADS, -1).transpose(1, 2) for part in parts)
        self.keys[:, :, start:stop], self.values[:, :, start:stop] = k, v
        k, v = self.keys[:, :, :stop], self.values[:, :, :stop]
        y = F.scaled_dot_product_attention(q, k, v, is_causal=start == 0)
        x = x + self.mix(y.transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(self.second(x))))


torch.manual_seed(0)
letter, place = nn.Embedding(LETTERS, WIDTH), nn.Embedding(ROOM, WIDTH)
blocks = [Block() for _ in range(4)]
head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, LETTERS))

with torch.no_grad():
    for number in range(60):
        text, start = torch.randint(LETTERS, (1, LENGTH + 1)), 0
        for stop in range(4 + number % 13, LENGTH + 1):
            x = letter(text[:, start:stop]) + place.weight[start:stop]
            for block in blocks:
                x = block(x, start, stop)
            chances = F.softmax(head(x)[:, -1], -1)
            text[:, stop], start = torch.multinomial(chances, 1)[:, 0], stop
print("error", -(chances * chances.log()).sum().item())
