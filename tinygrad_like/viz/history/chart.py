"""Layers against steps, as three maps. Importing matplotlib is slow, so this loads on first use."""

from __future__ import annotations

import io
import math
import os
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..pictures.style import ALARM, INK, MUTED
from ..pictures.text import printable
from .findings import Finding
from .samples import Record, Sample

try:
    import matplotlib
    from matplotlib.colors import LogNorm, Normalize
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter
except ImportError:
    raise RuntimeError("draw: a history needs matplotlib; run `pip install matplotlib`") from None

ROW, NAMED, LISTED = 0.19, 60, 6  # inches for a layer; the most layers named, and findings listed
_PANEL_OF = {"never updated": 1, "dead": 2, "saturated": 2}  # the others go on the gradients


class Chart(Figure):
    def save(self, target: Any, **options: Any) -> None:
        """In an SVG, names stay text, and the same history gives the same file."""
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "history"}):
            is_svg = isinstance(target, str | os.PathLike) and str(target).lower().endswith("svg")
            self.savefig(target, metadata={"Date": None} if is_svg else None, **options)

    def _repr_png_(self) -> bytes:
        self.save(file := io.BytesIO(), format="png")
        return file.getvalue()


def chart(record: Record, findings: list[Finding]) -> Chart:
    layers, samples = record.in_order(), record.samples
    notes = [line for x in findings[:LISTED] for line in textwrap.wrap(printable(x), 160)]
    notes += [f"and {len(findings) - LISTED} more"] * (len(findings) > LISTED)
    height = max(1.4, ROW * min(len(layers), NAMED)) + 1.7 + 0.17 * len(notes)
    figure = Chart((12, height), dpi=110, layout="constrained")
    words, color = ("\n".join(notes), ALARM) if notes else ("No findings.", MUTED)
    figure.suptitle(words, x=0.01, ha="left", size=9, color=color, parse_math=False)
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    edges = [*(sample.step for sample in samples), max(record.steps, samples[-1].step + 1)]
    maps = {
        "norm of the gradient": list(_gradients(samples)),
        "size of the update, over the weights'": [sample.update for sample in samples],
        "dead or saturated units": list(_idle(samples)),
    }
    for panel, (title, columns) in zip(panels, maps.items(), strict=True):
        _map(panel, edges, layers, columns, is_share=panel is panels[2])
        panel.set_title(title, size=10, color=INK)
    for finding in findings:
        place = finding.step + 0.5, layers.index(finding.layer) + 0.5
        panel = panels[_PANEL_OF.get(finding.kind, 0)]
        panel.plot(*place, "o", color="white", mec=ALARM, mew=2, ms=7, clip_on=False)
    named = range(0, len(layers), math.ceil(len(layers) / NAMED))
    names = [printable(layers[row])[-48:] for row in named]
    panels[0].set_yticks([row + 0.5 for row in named], names, size=8, parse_math=False)
    panels[0].set_ylim(len(layers), 0)
    return figure


def _gradients(samples: list[Sample]) -> Iterator[dict[str, float]]:
    """Where only the update was read, the last that were measured still stand."""
    norms: dict[str, float] = {}
    for sample in samples:
        yield (norms := sample.gradient or norms)


def _idle(samples: list[Sample]) -> Iterator[dict[str, float]]:
    """What the last full sample found holds until the next."""
    shares: dict[str, float] = {}
    for sample in samples:
        shares = sample.saturated | sample.dead if sample.is_full else shares
        yield shares


def _map(
    panel: Any, edges: list[int], layers: list[str], columns: list[dict[str, float]], is_share: bool
) -> None:
    """A sample stands for the steps up to the next. A cell that was not measured stays blank."""
    cells = np.array([[column.get(layer, -1.0) for column in columns] for layer in layers])
    known = cells[np.isfinite(cells) & (cells > 0)]
    low, high = (known.min(), min(known.max(), 1e30)) if known.size else (1e-4, 1.0)
    scale = Normalize(0, 1) if is_share else LogNorm(min(max(low, 1e-30), high / 100), high)
    colors = matplotlib.colormaps["OrRd" if is_share else "viridis"]
    colors = colors.with_extremes(under="black", over=ALARM, bad="#0000")
    shown = np.nan_to_num(np.clip(cells, 1e-31, 1e31), nan=1e31)
    rows = range(len(layers) + 1)
    mesh = panel.pcolormesh(
        edges, rows, np.ma.array(shown, mask=cells < 0), norm=scale, cmap=colors
    )
    mesh.set_rasterized(True)
    has_zero, has_nan = not is_share and (cells == 0).any(), not np.isfinite(cells).all()
    key = ["black: zero"] * int(has_zero) + ["red: not finite"] * has_nan
    key += ["blank: not measured"] * int((cells < 0).any())
    bar = panel.figure.colorbar(mesh, ax=panel, location="bottom", aspect=30, pad=0.01)
    bar.set_label(", ".join(key), size=8, color=MUTED)
    bar.ax.tick_params(labelsize=8)
    if is_share:
        bar.formatter = PercentFormatter(1)
    panel.set_xlabel("step", size=9)
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.tick_params(labelsize=8)
