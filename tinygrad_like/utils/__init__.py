"""Helpers around training: batches of data, activation checkpoints, and logs for TensorBoard."""

from . import checkpoint, data, tensorboard

__all__ = ["checkpoint", "data", "tensorboard"]
