import functools
import gzip
import hashlib
import http.server
import sys
import threading

import numpy as np
import pytest

from tinygrad_like.datasets import load_mnist, mnist

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = np.array([3, 1, 4, 1, 5], np.uint8)
ARRAYS = {
    "train-images-idx3-ubyte": IMAGES[:3],
    "train-labels-idx1-ubyte": LABELS[:3],
    "t10k-images-idx3-ubyte": IMAGES[3:],
    "t10k-labels-idx1-ubyte": LABELS[3:],
}


@pytest.fixture
def fill(idx_bytes):
    """Writes the four files into a folder, each at the path that `layout` gives."""

    def write(folder, layout="{name}", pack=bytes, arrays=ARRAYS):
        for name, array in arrays.items():
            path = folder / layout.format(name=name, dotted=name.replace("-idx", ".idx"))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pack(idx_bytes(array)))

    return write


def check(root, **options):
    for train, part in (True, slice(3)), (False, slice(3, 5)):
        images, labels = load_mnist(root, train=train, **options)
        np.testing.assert_array_equal(images, IMAGES[part], strict=True)
        np.testing.assert_array_equal(labels, LABELS[part].astype(np.int64), strict=True)


@pytest.mark.parametrize(("train", "count"), [(True, 4000), (False, 1000)])
def test_the_embedded_sample(train, count):
    images, labels = load_mnist(train=train)
    assert (images.shape, images.dtype) == ((count, 28, 28), np.uint8)
    assert (labels.shape, labels.dtype) == ((count,), np.int64)
    ink = [images[labels == digit].mean() for digit in range(10)]
    assert np.argmin(ink) == 1  # so labels and images are in the same order
    assert "Yann LeCun" in (mnist.SAMPLE / "CREDIT.md").read_text("utf-8")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "layout",
    [
        *("{name}", "{name}.gz", "{dotted}", "{dotted}.gz"),
        *("{name}/{name}", "{name}/{dotted}", "{dotted}/{dotted}", "{name}.gz/{name}"),
        *("MNIST/raw/{name}.gz", "MNIST/{name}", "raw/{name}"),
    ],
)
def test_folders_as_people_have_them(tmp_path, fill, layout, pack):
    fill(tmp_path / "données", layout, pack)
    check(str(tmp_path / "données"))


def test_images_and_labels_never_come_from_two_data_sets(tmp_path, fill):
    images, labels, *_ = ARRAYS
    fill(tmp_path, arrays={images: IMAGES})
    fill(tmp_path, "MNIST/raw/{name}", arrays={labels: LABELS})
    with pytest.raises(FileNotFoundError, match="has no train-labels"):
        load_mnist(tmp_path)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("train-labels-idx1-ubyte", LABELS, "train-images.* has 3 images.*train-labels.* has 5"),
        ("train-labels-idx1-ubyte", IMAGES[:3], "train-labels.* not a list of labels"),
        ("train-images-idx3-ubyte", LABELS[:3], r"train-images.* not uint8 \(N, 28, 28\)"),
    ],
)
def test_files_that_do_not_belong_together(tmp_path, fill, name, array, message):
    fill(tmp_path, arrays=ARRAYS | {name: array})
    with pytest.raises(ValueError, match=message):
        load_mnist(tmp_path)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no t10k-images-idx3-ubyte"):
        load_mnist(tmp_path, train=False)
    with pytest.raises(FileNotFoundError, match="nowhere is not a folder"):
        load_mnist(tmp_path / "nowhere")


@pytest.fixture
def mirrors(tmp_path, fill, monkeypatch):
    """Puts a server on loopback in place of the real ones. Its first mirror has no files."""
    pytest.importorskip("pooch")
    fill(tmp_path / "site", "second/{name}.gz", gzip.compress)
    files = [tmp_path / "site" / "second" / f"{name}.gz" for name in ARRAYS]
    checksums = tuple(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{m}/" for m in ("first", "second"))
        monkeypatch.setitem(mnist.SOURCES, "MNIST", mnist.Source(urls, checksums))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield files
        server.shutdown()


def test_a_download_tries_each_mirror_shows_progress_and_happens_once(tmp_path, mirrors, capsys):
    check(tmp_path / "new" / "data", download=True)
    assert "100%" in capsys.readouterr().err
    for file in mirrors:
        file.unlink()
    check(tmp_path / "new" / "data", download=True)


def test_a_download_with_a_wrong_checksum_leaves_no_file(tmp_path, mirrors):
    mirrors[0].write_bytes(b"<html>Please sign in</html>")
    with pytest.raises(OSError, match="could not download train-images.*404.*does not match"):
        load_mnist(tmp_path / "data", download=True)
    assert not list((tmp_path / "data").iterdir())


def test_a_download_needs_a_folder_and_pooch(tmp_path, mirrors, monkeypatch):
    with pytest.raises(ValueError, match="needs a root folder"):
        load_mnist(download=True)
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ImportError, match=r"pip install pooch"):
        load_mnist(tmp_path / "data", download=True)
