"""A graph network tells rings from trees. Each batch has its own numbers of nodes and edges."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

random.seed(0)
torch.manual_seed(0)


def graph():
    count, is_ring = random.randint(8, 30), random.random() < 0.5
    pairs = [(i, (i + 1) % count if is_ring else random.randrange(i)) for i in range(1, count)]
    pairs += [random.sample(range(count), 2) for _ in range(random.randint(0, count // 2))]
    edges = torch.tensor(pairs).t()
    return torch.rand(count, 8), torch.cat([edges, edges.flip(0)], 1), int(is_ring)


def collate(graphs):
    features, edges, labels = zip(*graphs, strict=True)
    counts = torch.tensor([len(x) for x in features])
    starts = (counts.cumsum(0) - counts).tolist()
    edges = torch.cat([each + start for each, start in zip(edges, starts, strict=True)], 1)
    return torch.cat(features), edges, torch.repeat_interleave(counts), torch.tensor(labels)


class Layer(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.mix = nn.Sequential(
            nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)
        )

    def forward(self, x, edges):
        source, target = edges
        heard = torch.zeros(x.shape).index_add_(0, target, x[source])
        return F.relu(self.mix(x + heard))


class Network(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.layers = nn.ModuleList([Layer(8, width), Layer(width, width), Layer(width, width)])
        self.head = nn.Linear(width, 2)

    def forward(self, x, edges, owners, count):
        for layer in self.layers:
            x = layer(x, edges)
        pooled = x.new_zeros(count, x.size(1)).index_add(0, owners, x)
        return self.head(F.dropout(pooled, 0.2, self.training))


loader = DataLoader([graph() for _ in range(2000)], 32, shuffle=True, collate_fn=collate)
model = Network()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for epoch in range(25):
    wrong = 0
    for features, edges, owners, labels in loader:
        optimizer.zero_grad()
        scores = model(features, edges, owners, len(labels))
        F.cross_entropy(scores, labels).backward()
        optimizer.step()
        wrong += (scores.argmax(1) != labels).sum().item()
    print(f"epoch {epoch}: {wrong} wrong")
print(f"error {wrong / len(loader.dataset):.4f}")
