import io
import sys

import numpy as np
import pytest

import tinygrad_like as tl
from tinygrad_like.utils.tensorboard import SummaryWriter

Event = pytest.importorskip("tensorboardX.proto.event_pb2").Event


def logged(folder):
    """The step and the value of each summary in the folder's event files."""
    found = []
    for file in folder.glob("events.out.tfevents.*"):
        data = file.read_bytes()
        while data:
            end = 12 + int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12:end]), data[end + 4 :]
            found += [(event.step, value) for value in event.summary.value]
    return found


def pixels(value):
    image = pytest.importorskip("PIL.Image").open(io.BytesIO(value.image.encoded_image_string))
    return np.asarray(image)


def test_a_point_is_the_record_that_tensorboard_writes(tmp_path):
    with SummaryWriter(tmp_path / "logs") as writer:
        writer.add_scalar("loss/é", tl.tensor(0.25), 300, walltime=1.5)
    (file,) = (tmp_path / "logs").glob("events.out.tfevents.*")
    version, record = file.read_bytes()[:40], file.read_bytes()[40:]
    assert b"brain.Event:2" in version
    assert record.hex() == (
        "1e00000000000000d9dc1232"  # the length, and its checksum
        "09000000000000f83f10ac022a100a0e0a076c6f73732fc3a9150000803e"
        "30fd676e"
    )


def test_text_is_the_event_that_pytorch_writes(tmp_path):
    SummaryWriter(tmp_path).add_text("a", "é", 2, walltime=1.5)
    (file,) = tmp_path.iterdir()
    assert file.read_bytes()[52:-4].hex() == (
        "09000000000000f83f10022a2a0a280a0e612f746578745f73756d6d6172"
        "79420c08071204120208014202c3a94a080a060a0474657874"
    )


def test_no_point_is_lost_or_renamed(tmp_path):
    first, second = SummaryWriter(tmp_path), SummaryWriter(tmp_path, flush_secs=1)
    first.add_scalar("train loss (%)", tl.ones(1, requires_grad=True), tl.tensor(1))
    second.add_scalar("huge", 1e300, 2)
    second.close()
    second.add_scalar("late", np.float32(3), 3)
    points = sorted((step, value.tag, value.simple_value) for step, value in logged(tmp_path))
    assert points == [(1, "train loss (%)", 1), (2, "huge", np.inf), (3, "late", 3)]


def test_curves_in_one_chart_have_a_folder_each(tmp_path):
    writer = SummaryWriter(tmp_path)
    for step in range(2):
        writer.add_scalars("a/loss", {"train": step, "test": tl.tensor(step + 5.0)}, step)
    for name, numbers in ("a_loss_train", [0, 1]), ("a_loss_test", [5, 6]):
        points = [(value.tag, value.simple_value) for _, value in logged(tmp_path / name)]
        assert points == [("a/loss", number) for number in numbers]


def test_a_histogram_of_a_parameter(tmp_path):
    weight, writer = tl.nn.Parameter(tl.tensor([[-2.0, 0.5], [0.5, 3]])), SummaryWriter(tmp_path)
    writer.add_histogram("fine", weight, 7)
    writer.add_histogram("coarse", weight, 8, bins=np.array([-5, 0, 5]))
    (step, fine), (_, coarse) = logged(tmp_path)
    fine = fine.histo
    assert (step, fine.min, fine.max, fine.num, fine.sum) == (7, -2, 3, 4, 2)
    assert [count for count in fine.bucket if count] == [1, 2, 1]
    assert 0.5 < fine.bucket_limit[list(fine.bucket).index(2)] < 0.55
    assert list(coarse.histo.bucket) == [0, 1, 3]


def test_images(tmp_path):
    grey, writer = tl.tensor([[[-1, 0.2, 1, 1.5]]], requires_grad=True), SummaryWriter(tmp_path)
    colour = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    writer.add_image("grey", grey)
    writer.add_image("colour", colour, dataformats="HWC")
    writer.add_images("batch", tl.stack([grey] * 9))
    one, two, grid = (pixels(value) for _, value in logged(tmp_path))
    assert one.tolist() == [[[level] * 3 for level in (0, 51, 255, 255)]]
    assert two.tolist() == colour.tolist()
    assert grid.shape == (2, 32, 3) and grid[1, :4].tolist() == one[0].tolist()
    with pytest.raises(ValueError, match=r"batch: got an image of shape \(1, 1, 4\), needs NCHW"):
        writer.add_images("batch", grey)


def test_without_tensorboardx_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        SummaryWriter(tmp_path / "logs")
    assert not (tmp_path / "logs").exists()
