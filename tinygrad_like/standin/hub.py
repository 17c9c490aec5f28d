"""The part of `torch.hub` that fetches published weights, into the folder that PyTorch uses."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import urlopen

from tqdm.auto import tqdm

from ..saving import load

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")  # as in resnet18-f37072fd.pth
_folder: str | None = None


def home() -> str:
    cache = os.getenv("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.getenv("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return _folder or os.path.join(home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    global _folder
    _folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | Path, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """The file appears only once it is whole, and its SHA-256 begins with `hash_prefix`."""
    target, digest = Path(dst).expanduser(), hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder, urlopen(url) as source:
        partial, size = Path(folder, target.name), source.headers.get("Content-Length")
        bar = tqdm.wrapattr(source, "read", total=size and int(size), disable=not progress)
        with open(partial, "wb") as file, bar as counted:
            shutil.copyfileobj(counted, file)
        if size and partial.stat().st_size != int(size):
            raise OSError(
                f"{url}: the download ended after {partial.stat().st_size} of {size} bytes"
            )
        with open(partial, "rb") as written:
            while block := written.read(1 << 20):
                digest.update(block)
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(
                f"{url}: its SHA-256 is {digest.hexdigest()}, needs {hash_prefix}..."
            )
        os.replace(partial, target)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """`tl.load` of a file that is downloaded once. With `check_hash`, its name has its hash."""
    folder = Path(model_dir or os.path.join(get_dir(), "checkpoints"))
    file = folder / (file_name or os.path.basename(urlparse(url).path))
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        in_name = HASH_REGEX.search(file.name) if check_hash else None
        download_url_to_file(url, file, in_name and in_name[1], progress)
    return load(file, map_location)
