"""Each program here runs on PyTorch and on this library, and saves what it found."""

import atexit
import pickle
import sys

import numpy as np
import torch

IS_PYTORCH = "tinygrad_like" not in torch.__version__
if IS_PYTORCH:  # a torchvision that was built for CUDA imports beside a CPU PyTorch only after this
    for op in ("nms", "qnms"):
        schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define(f"torchvision::{op}", schema)

generator = np.random.default_rng(0)
found = {}


def keep(name, value):
    if isinstance(value, torch.Tensor):
        name, value = f"{name} {str(value.dtype).split('.')[-1]}", value.detach().double().numpy()
    found[name] = value


def randn(*shape):
    return torch.tensor(generator.standard_normal(shape), dtype=torch.float32)


def filled(model):
    """With the same weights on both sides."""
    with torch.no_grad():
        for p in model.parameters():
            p.copy_(
                randn(*p.shape) / p[0].numel() ** 0.5 if p.ndim > 1 else 1 + randn(*p.shape) / 9
            )
    return model


def picture(height=60, width=80):
    from PIL import Image

    coarse = Image.fromarray(generator.integers(0, 256, (6, 8, 3), np.uint8))
    return coarse.resize((width, height), Image.Resampling.BICUBIC)


@atexit.register
def save():
    with open(sys.argv[1], "wb") as file:
        pickle.dump(found, file)
