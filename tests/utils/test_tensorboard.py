import tinygrad_like as tl
from tinygrad_like.utils.tensorboard import SummaryWriter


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
