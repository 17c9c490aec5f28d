import numpy as np
import pytest

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


@pytest.fixture
def idx_bytes():
    """Encodes an array as an IDX file."""

    def encode(array):
        header = bytes([0, 0, CODES[array.dtype.str[1:]], array.ndim])
        sizes = np.array(array.shape, ">u4").tobytes()
        return header + sizes + array.astype(array.dtype.newbyteorder(">")).tobytes()

    return encode
