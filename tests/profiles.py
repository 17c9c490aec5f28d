"""Which of the two Hypothesis profiles of conftest.py is loaded, for tests that size their work."""

import pytest
from hypothesis import settings


def is_quick():
    return settings().derandomize


long_only = pytest.mark.skipif(is_quick(), reason="needs --hypothesis-profile=long")
