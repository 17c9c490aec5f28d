"""The little of torchvision that digit scripts use."""

from . import datasets, transforms, utils

__all__ = ["datasets", "transforms", "utils"]
