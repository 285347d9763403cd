"""Copying a large cloud out of a bag takes about as long as localizing it, so the two are done side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from registration_ros.io.storage.base import Message

_LARGE = 1 << 20  # bytes; below this, handing over between threads costs more than it saves
_LONGEST_BATCH = 64


def read_ahead(messages: Iterator[Message]) -> Iterator[Message]:
    """The same messages in the same order. While a large one is in use, a thread reads on to the next."""
    with ThreadPoolExecutor(1, "read_ahead") as reader:
        batch = _through_a_large_one(messages)
        while batch:
            following = reader.submit(_through_a_large_one, messages) if len(batch[-1][2]) >= _LARGE else None
            yield from batch
            batch = following.result() if following else _through_a_large_one(messages)


def _through_a_large_one(messages: Iterator[Message]) -> list[Message]:
    batch = []
    for message in itertools.islice(messages, _LONGEST_BATCH):
        batch.append(message)
        if len(message[2]) >= _LARGE:
            break
    return batch
