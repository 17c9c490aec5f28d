"""Q-learning in a NumPy world: a tiny forward pass and a read for each action, and replay."""

import copy
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32) / 10

torch.manual_seed(0)
random.seed(0)
rng = np.random.default_rng(0)
values = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
target = copy.deepcopy(values)
optimizer = torch.optim.Adam(values.parameters(), 1e-3)
memory, distances, step = [], [], 0

for _episode in range(500):
    place = rng.uniform(-1, 1, 2).astype(np.float32)
    for _ in range(30):
        if random.random() < max(0.05, 1 - step / 3000):
            move = random.randrange(4)
        else:
            with torch.no_grad():
                move = values(torch.from_numpy(place)).argmax().item()
        after = np.clip(place + MOVES[move], -1, 1)
        memory.append((place, move, -float(np.abs(after).sum()), after))
        place, step = after, step + 1
        if len(memory) >= 64:
            here, moves, rewards, there = (
                torch.tensor(np.array(c)) for c in zip(*random.sample(memory, 64), strict=True)
            )
            with torch.no_grad():
                wanted = rewards.float() + 0.9 * target(there).max(1).values
            loss = F.smooth_l1_loss(values(here).gather(1, moves[:, None]).squeeze(1), wanted)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if step % 200 == 0:
            target.load_state_dict(values.state_dict())
    distances.append(float(np.abs(place).sum()))
print("error", sum(distances[-100:]) / 100)
