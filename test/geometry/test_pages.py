import re
from pathlib import Path

import numpy as np
import pytest

from registration_ros.geometry import pages


def resident_megabytes():
    counts = re.findall(r"Rss(?:File|Shmem):\s*(\d+)", Path("/proc/self/status").read_text())
    return sum(map(int, counts)) / 1024


@pytest.mark.parametrize("step", [1, 3, 64, 1000])
def test_every_equals_a_slice(monkeypatch, step):
    monkeypatch.setattr(pages, "RUN", 64)
    rows = np.arange(1002).reshape(-1, 2)
    assert np.array_equal(pages.every(rows, step), rows[::step])


def test_a_pass_holds_little_of_a_large_array_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "LARGE", 4 << 20)
    monkeypatch.setattr(pages, "_mappings", pages._Mappings())
    rows, before = pages.zeros((1 << 23,), np.int64, tmp_path), resident_megabytes()
    for run in pages.runs(len(rows)):
        rows[run] = np.arange(run.start, run.stop)
        assert resident_megabytes() < before + 16
    assert not rows.flags.owndata and not list(tmp_path.iterdir())
    assert np.array_equal(rows, np.arange(len(rows)))
