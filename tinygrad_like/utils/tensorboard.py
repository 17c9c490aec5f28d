"""Logs for TensorBoard, which need not be installed to write them.

tensorboardX encodes the events. Its own writer is not used: that one queues them for a thread, so
`flush` can miss some, and two writers that start in the same second overwrite one file.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.dtypes import Array
from ..core.tensor import Tensor


class SummaryWriter:
    """Logs curves, text, histograms and images to `log_dir`, by default a new folder in `runs/`.

    It needs tensorboardX, and Pillow for images. Each event is written at once, so `max_queue`
    and `flush_secs` change nothing.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        *,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        _library()
        self.log_dir = os.fspath(log_dir or Path("runs", time.strftime("%b%d_%H-%M-%S") + comment))
        os.makedirs(self.log_dir, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.0f}.{os.urandom(4).hex()}{filename_suffix}"
        self._path = Path(self.log_dir, name).absolute()
        self._curves: dict[str, SummaryWriter] = {}
        self._write(None, file_version="brain.Event:2")

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a point to the curve named `tag`."""
        self._add(tag, _library().summary.scalar(tag, float(scalar_value)), global_step, walltime)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a point to each of several curves in one chart. Each curve has its own folder."""
        for tag, value in tag_scalar_dict.items():
            folder = f"{main_tag.replace('/', '_')}_{tag}"
            if folder not in self._curves:
                self._curves[folder] = SummaryWriter(self._path.parent / folder)
            self._curves[folder].add_scalar(main_tag, value, global_step, walltime)

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Add a piece of Markdown, such as the settings of the run."""
        summary = _library().summary.text(tag, text_string)
        self._add(f"{tag}/text_summary", summary, global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Add the distribution of `values`. `bins` is NumPy's; by default they grow by a tenth."""
        if isinstance(bins, str) and bins == "tensorflow":
            edges = 1e-12 * 1.1 ** np.arange(774)  # up to 1e20
            bins = np.concatenate([-edges[::-1], [0], edges])
        summary = _library().summary.histogram(tag, _array(values), bins, max_bins)
        self._add(tag, summary, global_step, walltime)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Add a picture of bytes, or of numbers from 0 for black to 1 for white."""
        pixels = _array(img_tensor)
        if pixels.ndim != len(dataformats):
            raise ValueError(f"{tag}: got an image of shape {pixels.shape}, needs {dataformats}")
        if pixels.dtype != np.uint8:
            pixels = pixels.clip(0, 1)  # or brighter than white would wrap round to black
        summary = _library().summary.image(tag, pixels, dataformats=dataformats)
        self._add(tag, summary, global_step, walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Add a batch of pictures as one, with eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def _add(self, tag: str, summary: Any, step: int | None, walltime: float | None) -> None:
        summary.value[0].tag = tag  # as it was given: tensorboardX replaces spaces and signs
        self._write(walltime, step=int(step or 0), summary=summary)

    def _write(self, walltime: float | None, **fields: Any) -> None:
        """A record is the length of an event and then the event, each with its checksum."""
        library, when = _library(), time.time() if walltime is None else walltime
        event = library.proto.event_pb2.Event(wall_time=when, **fields).SerializeToString()
        with open(self._path, "ab") as file:
            for part in len(event).to_bytes(8, "little"), event:
                file.write(part + library.record_writer.masked_crc32c(part).to_bytes(4, "little"))

    def flush(self) -> None:
        """Each event is written at once, so nothing is left to do."""

    close = flush

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _library() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise ImportError("SummaryWriter needs tensorboardX: pip install tensorboardX") from error
    return tensorboardX


def _array(values: Any) -> Array:
    return np.asarray(values.detach() if isinstance(values, Tensor) else values)
