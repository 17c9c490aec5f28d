import gzip
import tracemalloc

import numpy as np
import pytest

from tinygrad_like.datasets import read_idx

GOOD = b"\0\0\x08\x02" + b"\0\0\0\x02" + b"\0\0\0\x03" + bytes(range(6))
ZIPPED = gzip.compress(GOOD, mtime=0)  # the time would be in the ids of tests


@pytest.fixture
def file(tmp_path):
    return tmp_path / "digits.gz"


def test_values_are_big_endian(file):
    file.write_bytes(b"\0\0\x0b\x01\0\0\0\x02\x01\x02\xff\xfe")
    assert read_idx(file).tolist() == [258, -2]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2, 3, 4)])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
def test_every_element_type(file, idx_bytes, dtype, shape, pack):
    array = np.random.default_rng(0).integers(-120, 120, shape).astype(dtype)
    file.write_bytes(pack(idx_bytes(array)))
    found = read_idx(str(file))
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (GOOD[:3], "header is cut short"),
        (GOOD[:9], "header is cut short"),
        (GOOD[:-1], "cut short: the header claims 6 bytes.* only 5"),
        (GOOD + b"\0", "claims 6 bytes.* holds more"),
        (b"<!DOCTYPE html><title>403</title>", "HTML page"),
        (b"\xef\xbb\xbf\r\n  <html>", "HTML page"),
        (gzip.compress(b"<html>", mtime=0), "HTML page"),
        (b"label,pixel0,pixel1", "not an IDX file"),
        (b"\0\0\x07\x01", "0x07 is no element type"),
        (b"\0\0\x08\xff" + b"\0\0\0\x01" * 255 + b"\0", "dimension"),
        (ZIPPED[:-3], "gzip data is cut short"),
        (ZIPPED[:-8] + b"\0" * 4 + ZIPPED[-4:], "gzip data is damaged"),
        (ZIPPED[:10] + b"\xff" * 20, "gzip data is damaged"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(ValueError, match=f"digits.gz: .*{cause}"):
        read_idx(file)


@pytest.mark.parametrize("whole", [GOOD, ZIPPED])
def test_a_cut_at_any_place_is_noticed(file, whole):
    for length in range(len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="digits.gz"):
            read_idx(file)


@pytest.mark.parametrize(
    "content",
    [
        b"\0\0\x08\x01\x7f\xff\xff\xff" + bytes(10),
        gzip.compress(b"\0\0\x0e\x03" + b"\xff" * 12 + bytes(10)),
        gzip.compress(GOOD + bytes(20_000_000), compresslevel=1),
    ],
    ids=["claims 2 GB", "claims too much to count", "holds far more than it claims"],
)
def test_memory_follows_neither_a_false_claim_nor_surplus_data(file, content):
    file.write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="claims"):
            read_idx(file)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
