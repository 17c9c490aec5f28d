"""A custom operation with a plausible wrong gradient: found, shrunk, named, and then fixed.

The operation is Huber's loss: r²/2 for a residual r up to 1 in size, and |r| - 1/2 beyond.
"""

import argparse

import numpy as np

import tinygrad_like as tl


class Huber(tl.autograd.Function):
    @staticmethod
    def forward(ctx, prediction, target):
        residual = prediction - target
        ctx.save_for_backward(prediction, target)
        return tl.where(residual.abs() <= 1, residual**2 / 2, residual.abs() - 0.5)

    @staticmethod
    def backward(ctx, grad):
        prediction, target = ctx.saved_tensors
        residual = prediction - target
        slope = tl.where(residual.abs() <= 1, residual, 1.0)  # the slope of |r| is not always 1
        return grad * slope, -grad * slope


class FixedHuber(Huber):
    @staticmethod
    def backward(ctx, grad):
        prediction, target = ctx.saved_tensors
        slope = (prediction - target).clamp(-1, 1)
        return grad * slope, -grad * slope


def loss(weight, x, y):
    prediction = (x @ weight).tanh()
    return Huber.apply(prediction, y).mean()


def huber(prediction, target):
    residual = np.abs(prediction - target)
    return np.where(residual <= 1, residual**2 / 2, residual - 0.5)


def huber_vjp(grad, prediction, target):
    slope = np.clip(prediction - target, -1, 1)
    return -grad * slope, grad * slope  # in the wrong order


def show(title, check, *args, **options):
    print(f"\n{title}")
    try:
        print(check(*args, **options))
    except tl.autograd.GradcheckError as error:
        print(error)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    innocent = tl.tensor([0.3, 2.5], requires_grad=True), tl.tensor([0.1, 0.4])
    show(
        "1. At one innocent input, the check passes:", tl.autograd.gradcheck, Huber.apply, innocent
    )

    show("2. A search finds the bug, and shrinks it:", tl.testing.check_gradients, Huber.apply)

    weight = tl.tensor([0.5, -0.25], requires_grad=True)
    x, y = tl.tensor([[1.0, 2.0], [0.0, 1.0]]), tl.tensor([0.5, 3.0])
    show("3. Inside a model, the check names it:", tl.autograd.gradcheck, loss, (weight, x, y))

    show("4. Fixed, to second order:", tl.testing.check_gradients, FixedHuber.apply, order=2)

    arrays = np.array([0.3, 2.5]), np.array([0.1, 0.4])
    show("5. NumPy code is checked as it is:", tl.autograd.gradcheck, huber, arrays, vjp=huber_vjp)


if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as error:
        raise SystemExit(error) from None
