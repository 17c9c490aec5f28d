"""Helpers around training: batches of data, and logs for TensorBoard."""

from . import data, tensorboard

__all__ = ["data", "tensorboard"]
