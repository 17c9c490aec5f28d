"""`torch.stft`, by which speech models prepare their input, without complex tensors."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ..core.devices import refuse
from ..core.tensor import Tensor
from ..nn.functional import pad
from ..ops import atan2, stack
from ..ops.creation import tensor

LONGEST_FRAME = 8192  # the transform is a matrix of 8·n² bytes


class Spectrum:
    """Complex numbers as two real tensors. They can be indexed and taken apart, and no more."""

    def __init__(self, real: Tensor, imag: Tensor) -> None:
        self.real, self.imag, self.shape = real, imag, real.shape

    def abs(self) -> Tensor:
        return view_as_real(self).norm(dim=-1)

    __abs__ = abs

    def angle(self) -> Tensor:
        return atan2(self.imag, self.real)

    def transpose(self, dim0: int, dim1: int) -> Spectrum:
        return Spectrum(self.real.transpose(dim0, dim1), self.imag.transpose(dim0, dim1))

    def __getitem__(self, key: Any) -> Spectrum:
        return Spectrum(self.real[key], self.imag[key])

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        refuse(f"{name} of a spectrum", "complex tensors are")


def view_as_real(input: Spectrum) -> Tensor:
    """A copy, (..., 2), of the real and imaginary parts."""
    if not isinstance(input, Spectrum):
        raise RuntimeError(f"view_as_real: got {type(input).__name__}, needs a result of stft")
    return stack([input.real, input.imag], -1)


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Spectrum | Tensor:
    """X[k, t] = Σₙ window[n]·x[t·hop + n]·exp(−2πi·kn/n_fft): (..., L) gives (..., K, T)."""
    length = win_length or n_fft
    window = input.new_ones(length) if window is None else window
    if not 0 < length <= n_fft <= LONGEST_FRAME or window.shape != (length,):
        raise RuntimeError(
            f"stft: got n_fft={n_fft}, win_length={length} and a window {window._shape}; "
            f"needs a window of win_length ≤ n_fft ≤ {LONGEST_FRAME}"
        )
    if return_complex is None:
        raise RuntimeError("stft: needs return_complex, True or False")
    x = pad(input.unsqueeze(-2), (n_fft // 2,) * 2, pad_mode).squeeze(-2) if center else input
    margin = n_fft - length
    window = pad(window, (margin // 2, margin - margin // 2))
    frames = (x.unfold(-1, n_fft, hop_length or n_fft // 4) * window).double().mT
    count = n_fft if onesided is False else n_fft // 2 + 1
    angles = np.outer(np.arange(count), np.arange(n_fft)) % n_fft * (-2 * np.pi / n_fft)
    scale = n_fft**-0.5 if normalized else 1
    parts = [(tensor(wave(angles) * scale) @ frames).to(input.dtype) for wave in (np.cos, np.sin)]
    return Spectrum(*parts) if return_complex else stack(parts, -1)
