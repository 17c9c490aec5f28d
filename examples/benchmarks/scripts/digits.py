"""A convolutional classifier with a DataLoader, dropout, a schedule and a test pass each epoch."""

import gzip
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

MNIST = Path(__file__).resolve().parents[3] / "tinygrad_like" / "datasets" / "mnist_sample"


def digits(part):
    pixels = gzip.decompress((MNIST / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((MNIST / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 1, 28, 28) / np.float32(255)
    y = np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
    return TensorDataset(torch.from_numpy(x), torch.from_numpy(y))


torch.manual_seed(0)
train = DataLoader(digits("train"), batch_size=64, shuffle=True)
test = DataLoader(digits("t10k"), batch_size=500)
model = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 49, 10)),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-4)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)

for epoch in range(12):
    model.train()
    total, right = 0.0, 0
    for x, y in train:
        optimizer.zero_grad()
        scores = model(x)
        loss = F.cross_entropy(scores, y)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(x)
        right += (scores.argmax(1) == y).sum().item()
    schedule.step()
    model.eval()
    with torch.no_grad():
        wrong = sum((model(x).argmax(1) != y).sum().item() for x, y in test)
    count = len(train.dataset)
    print(f"epoch {epoch}: loss {total / count:.4f}, train accuracy {right / count:.4f}")
print("error", wrong / len(test.dataset))
