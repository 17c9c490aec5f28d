"""MNIST and Fashion-MNIST, as torchvision lays them out."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...datasets.mnist import SOURCES, load_split
from ...ops.creation import as_tensor
from ...utils.data import Dataset

DIGITS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


class MNIST(Dataset[tuple[Any, Any]]):
    """(image, label) pairs from `root/MNIST/raw`. An image is a uint8 NumPy array, (28, 28)."""

    _name = "MNIST"
    classes = [f"{n} - {word}" for n, word in enumerate(DIGITS)]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        download: bool = False,
    ) -> None:
        self.root, self.train = root, train
        self.transform, self.target_transform = transform, target_transform
        folder = Path(root).expanduser() / self._name
        source = SOURCES[self._name] if download else None
        try:
            arrays = load_split([folder / "raw", folder], train, source)
        except FileNotFoundError as error:
            raise RuntimeError(f"{self._name}: {error}; pass download=True") from None
        self.data, self.targets = map(as_tensor, arrays)

    # The names of `data` and `targets` in older scripts.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = self.data[index].numpy(), int(self.targets[index])
        return (
            image if self.transform is None else self.transform(image),
            label if self.target_transform is None else self.target_transform(label),
        )

    def __len__(self) -> int:
        return len(self.data)


class FashionMNIST(MNIST):
    """The same with pictures of clothes, from `root/FashionMNIST/raw`."""

    _name = "FashionMNIST"
    classes = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
