"""Convolution and pooling of images whose sizes change.

Windows slide into the added places as into a border of zeros. An image and its windows are rounded
up each by itself, so the windows are cut or filled up to fit.
"""

from __future__ import annotations

from typing import Any

from ...core.dtypes import Shape
from ...core.tape import Op
from . import extras
from .builder import Builder


class Sliding(Builder):
    def _slid(self, op: Op) -> Op:
        rank = len(op.params["stride"])
        lead = min(len(x.shape) for x in (op, *op.args)) - rank
        for x in (op, *op.args):
            self._require_one_run(op, x, range(lead, lead + rank))
        if op.name == "windows":
            return self._windows(op, self.new[op.args[0]])
        args = [self._without(x, range(len(x.shape))) for x in op.args]
        params, shape = op.params, self._shape(op)
        if op.name == "conv":
            made = shape[:2] + _counts(args[0].shape, args[1].shape[2:], params)
            return self._fitted(self._op(op.name, args, made, op.dtype, **params), shape)
        if op.name == "unwindows":
            size, params = args[0].shape[-rank:], params | {"shape": shape}
            args[0] = self._fitted(args[0], shape[:lead] + _counts(shape, size, params) + size)
        elif op.name == "conv_input_grad":
            (g, w), params = args, params | {"size": shape[2:]}
            args[0] = self._fitted(g, g.shape[:2] + _counts(shape, w.shape[2:], params))
        else:
            x, g = args
            args[0] = self._only_reached(op, x)
            args[1] = self._fitted(g, g.shape[:2] + _counts(x.shape, shape[2:], params))
        return self._op(op.name, args, shape, op.dtype, **params)

    def _only_reached(self, op: Op, x: Op) -> Op:
        """Added windows reach places that a stride left out, and 0 times a NaN there is NaN."""
        image, g = op.args
        steps = [op.params[name] for name in ("stride", "dilation", "padding")]
        for axis, (size, stride, *rest) in enumerate(zip(op.shape[2:], *steps, strict=True), 2):
            if stride > 1 and self._changes(axis, image):
                layout = self._layout(self._factors(image)[axis])
                mask = self._extra(extras.is_reached, layout, g.shape[axis], size, stride, *rest)
                x = self._where(mask, x, axis, 0)
        return x

    def _windows(self, op: Op, x: Op) -> Op:
        size = op.params["size"]
        made = x.shape[: -len(size)] + _counts(x.shape, size, op.params) + size
        return self._fitted(self._op(op.name, [x], made, op.dtype, **op.params), self._shape(op))


def _counts(image: Shape, size: Shape, params: dict[str, Any]) -> Shape:
    """Of the windows of this size, along each of the image's last axes."""
    borders, steps = params.get("padding", [0] * len(size)), (params["stride"], params["dilation"])
    axes = zip(image[-len(size) :], borders, size, *steps, strict=True)
    return tuple([(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, k, s, d in axes])
