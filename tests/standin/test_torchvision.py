import shutil

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.datasets.mnist import SAMPLE
from tinygrad_like.standin.torchvision import datasets, transforms, utils


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
def test_a_data_set_reads_its_own_folder(tmp_path, name):
    with pytest.raises(RuntimeError, match=f"{name}.*download=True"):
        getattr(datasets, name)(tmp_path)
    shutil.copytree(SAMPLE, tmp_path / name / "raw")
    found = getattr(datasets, name)(tmp_path, False, transforms.ToTensor(), lambda y: -y)
    images, labels = tl.datasets.load_mnist(train=False)
    image, label = found[7]
    assert (len(found), len(found.classes), label) == (1000, 10, -labels[7])
    assert found.test_data is found.data and found.test_labels.tolist() == labels.tolist()
    np.testing.assert_array_equal(image, images[7:8].astype("f4") / 255, strict=True)


def test_to_tensor_puts_channels_first_and_normalize_treats_each_alone():
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0, 1], [0.5, 2])])
    x = prepare(np.array([[[255, 0], [0, 255], [51, 255]]], np.uint8))
    assert x.dtype == tl.float32
    np.testing.assert_allclose(x, [[[2, 0, 0.4]], [[-0.5, 0, 0]]])


def test_transforms_refuse_what_they_would_get_wrong():
    with pytest.raises(TypeError, match="got a tensor"):
        transforms.ToTensor()(tl.ones(2, 2))
    with pytest.raises(TypeError, match="ToTensor"):
        transforms.Normalize(0, 1)(np.ones((1, 2, 2)))
    with pytest.raises(RuntimeError, match="3 means and 3 stds for 1 channels"):
        transforms.Normalize([0] * 3, [1] * 3)(tl.ones(1, 2, 2))
    with pytest.raises(ValueError, match="std"):
        transforms.Normalize(0, [0.0])


def test_resize():
    pytest.importorskip("PIL")
    image = np.array([[0, 200]], np.uint8)
    assert transforms.Resize(2)(image).tolist() == [[0, 50, 150, 200]] * 2
    assert transforms.Resize((3, 1))(image).tolist() == [[100]] * 3


def test_a_grid_has_borders_and_fills_rows_first():
    images = tl.tensor([2.0, 4.0, 6.0]).reshape(3, 1, 1, 1)
    grid = utils.make_grid(images, nrow=2, padding=1, normalize=True, pad_value=9)
    assert grid.tolist() == [[[9] * 5, [9, 0, 9, 0.5, 9], [9] * 5, [9, 1, 9, 9, 9], [9] * 5]] * 3


def test_save_image_rounds_and_clips(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    utils.save_image(tl.tensor([[-1.0, 0.5, 2.0]]), tmp_path / "row.png")
    with pillow.open(tmp_path / "row.png") as image:
        assert np.asarray(image).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]
