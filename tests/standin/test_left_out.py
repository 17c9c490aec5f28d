"""What is left out can be mentioned, and says so when it is used."""

import pytest

import tinygrad_like as tl

USES = [
    lambda: tl.ones(1).cuda(),
    lambda: tl.ones(1).to("cuda:0"),
    lambda: tl.ones(1).to(0),
    lambda: tl.zeros(1, device=tl.device("mps")),
    lambda: tl.Generator("cuda"),
    lambda: tl.cuda.set_device(0),
    lambda: tl.ones(1).to(tl.float8_e4m3fn),
    lambda: tl.ones(1).view(tl.uint32),
    lambda: tl.zeros(1, dtype=tl.qint8),
    lambda: tl.tensor([1], dtype=tl.complex64),
    lambda: tl.autocast("cpu").__enter__(),
    lambda: tl.amp.GradScaler("cpu"),
    lambda: tl.ones(1).to_sparse(),
    lambda: tl.jit.trace(len),
]


@pytest.mark.parametrize("use", USES)
def test_real_use_is_refused(use):
    with pytest.raises(NotImplementedError, match="not in tinygrad_like, by design"):
        use()


def test_a_script_finds_the_cpu():
    found = tl.cuda.is_available(), tl.backends.mps.is_available(), tl.accelerator.is_available()
    assert not any(found) and tl.cuda.device_count() == 0 and tl.version.cuda is None
    assert tl.device("cuda", 1) == tl.device("cuda:1") != tl.ones(1).device == tl.device("cpu")


def test_mixed_precision_for_a_missing_gpu_passes_through():
    w = tl.ones(1, requires_grad=True)
    optimizer, scaler = tl.optim.SGD([w], lr=0.25), tl.cuda.amp.GradScaler(enabled=True)
    with tl.autocast("cuda", dtype=tl.float16), tl.amp.autocast("cpu", enabled=False):
        loss = w * w
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert (w.item(), loss.dtype, scaler.is_enabled()) == (0.5, tl.float32, False)
