"""MNIST and Fashion-MNIST, as torchvision lays them out."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.tensor import Tensor
from ...datasets.mnist import SOURCES, load_split
from ...ops.creation import as_tensor, tensor
from ...utils.data import Dataset, default_collate
from ...utils.data.batches import READERS, have_rows
from .transforms import Compose, on_batch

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


def read_batch(
    digits: MNIST, indices: list[int], alone: bool, transform: Any = None
) -> list[Any] | None:
    """The collated `digits[index]` for each index. Only the user's functions go image by image."""
    data, targets = digits.data, digits.targets
    if not have_rows([data, targets], indices) or (data.ndim, targets.ndim) != (3, 1):
        return None
    if targets.dtype.is_floating_point:
        return None
    images, steps = on_batch(transform or digits.transform, data[indices].numpy())
    labels, relabel = targets[indices].long(), digits.target_transform
    if not steps and relabel is None:
        return [images if isinstance(images, Tensor) else tensor(images), labels]
    if not alone:
        return None
    rest = Compose(steps)
    pairs = zip(images, labels.tolist(), strict=True)
    batch: list[Any] = default_collate(
        [(rest(x), y if relabel is None else relabel(y)) for x, y in pairs]
    )
    return batch


READERS[MNIST.__getitem__] = read_batch


class FashionMNIST(MNIST):
    """The same with pictures of clothes, from `root/FashionMNIST/raw`."""

    _name = "FashionMNIST"
    classes = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]
