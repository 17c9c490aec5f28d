"""MNIST and its look-alikes: finding the four files in a folder, and downloading them."""

from __future__ import annotations

import itertools
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.dtypes import Array
from .idx import read_idx

SAMPLE = Path(__file__).with_name("mnist_sample")
TRAIN_FILES = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
TEST_FILES = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


class Source(NamedTuple):
    """Where a data set is published, and the checksums of its gzipped training and test files."""

    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]


SOURCES = {
    "MNIST": Source(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        (
            "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "FashionMNIST": Source(
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        (
            "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "md5:25c81989df183df01b3e8a0aad5dffbe",
            "md5:bef4ecab320f06d8554ea6380940ec79",
            "md5:bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def load_mnist(
    root: str | os.PathLike[str] | None = None, *, train: bool = True, download: bool = False
) -> tuple[Array, Array]:
    """NumPy arrays of images, uint8 (N, 28, 28), and of their labels, int64 (N,).

    `root` is a folder with MNIST's files, or others in their format such as Fashion-MNIST's.
    They may be gzipped or not, in torchvision's `MNIST/raw/`, or each in a folder of its own
    name. `download` fetches missing ones into `root`. With no root you get the embedded
    sample: 4,000 training or 1,000 test digits.
    """
    if root is None and download:
        raise ValueError("load_mnist: download=True needs a root folder to download into")
    folder = SAMPLE if root is None else Path(root).expanduser()
    folders = [folder / inner for inner in ("", "raw", "MNIST", "MNIST/raw")]
    return load_split(folders, train, SOURCES["MNIST"] if download else None)


def load_split(folders: list[Path], train: bool, source: Source | None) -> tuple[Array, Array]:
    """Read images and labels from the first of `folders` that has either, or else the first.

    What is missing there is downloaded from `source`, if one is given.
    """
    names = TRAIN_FILES if train else TEST_FILES
    folder = next((each for each in folders if any(_find(each, n) for n in names)), folders[0])
    paths = [_find(folder, name) or _download(folder, name, source) for name in names]
    images, labels = map(read_idx, paths)
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8:
        raise ValueError(f"{paths[0]}: holds {images.dtype} {images.shape}, not uint8 (N, 28, 28)")
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise ValueError(f"{paths[1]}: holds {labels.dtype} {labels.shape}, not a list of labels")
    if len(images) != len(labels):
        raise ValueError(
            f"the counts differ: {paths[0]} has {len(images)} images, "
            f"and {paths[1]} has {len(labels)} labels"
        )
    return images, labels.astype(np.int64)


def _find(folder: Path, name: str) -> Path | None:
    stems = name, name.replace("-idx", ".idx")
    spellings = [stem + suffix for suffix in ("", ".gz") for stem in stems]
    for inner, file in itertools.product(["", *spellings], spellings):
        if (path := folder / inner / file).is_file():
            return path
    return None


def _download(folder: Path, name: str, source: Source | None) -> Path:
    if source is None:
        lack = f"has no {name} or {name}.gz" if folder.is_dir() else "is not a folder"
        raise FileNotFoundError(f"{folder} {lack}")
    try:
        import pooch
    except ImportError as error:
        raise ImportError("download=True needs pooch: pip install pooch") from error

    checksum = source.checksums[(*TRAIN_FILES, *TEST_FILES).index(name)]
    file, failures = f"{name}.gz", []
    for mirror in source.mirrors:
        try:
            return Path(pooch.retrieve(mirror + file, checksum, file, folder, progressbar=True))
        except (OSError, ValueError) as error:  # pooch's ValueError is a wrong checksum
            failures.append(f"{mirror}: {error}")
    raise OSError(f"could not download {file}. " + "; ".join(failures))
