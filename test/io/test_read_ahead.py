import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registration_ros.io.read_ahead import read_ahead

SMALL, LARGE = b"tf", bytes(3 << 20)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 150), max_size=5), st.integers(0, 70))
def test_every_message_comes_once_and_in_order(gaps, tail):
    bodies = [body for gap in gaps for body in [SMALL] * gap + [LARGE]] + [SMALL] * tail
    stamps = [stamp for stamp, _, _ in read_ahead((k, "/topic", body) for k, body in enumerate(bodies))]
    assert stamps == list(range(len(bodies)))


def test_stopping_early_leaves_the_rest_unread_and_no_thread():
    source, threads = ((k, "/points", LARGE) for k in range(100)), set(threading.enumerate())
    messages = read_ahead(source)
    next(messages)
    messages.close()
    assert next(source)[0] == 2
    assert set(threading.enumerate()) <= threads


def test_an_error_in_reading_reaches_the_caller():
    def failing():
        yield 0, "/points", LARGE
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="disk"):
        list(read_ahead(failing()))
