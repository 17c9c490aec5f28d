"""Work on another thread."""

import threading
from unittest import mock

import pytest

from tinygrad_like.compiler.runtime.jobs import started


def test_a_result_or_an_error_comes_back_from_another_thread():
    assert started(threading.get_ident)() != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        started(divmod, 1, 0)()


def test_with_no_thread_to_be_had_the_caller_does_the_work():
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError):
        assert started(threading.get_ident)() == threading.get_ident()
