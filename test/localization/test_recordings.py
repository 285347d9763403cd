"""Real robots' logs, with default settings."""

from pathlib import Path

import pytest

from benchmarks.recordings import replayed

RECORDINGS = Path(__file__).resolve().parents[2].parent / "shared" / "data" / "recordings"
pytestmark = pytest.mark.skipif(not RECORDINGS.is_dir(), reason="the real recordings are not beside this checkout")


@pytest.mark.parametrize(
    ("name", "rmse_cm"),
    [
        *((f"{site}{part}", 6) for site in ("intel", "fr079", "csail") for part in ("", "-split")),
        ("intel-thick", 15),
        ("yard", 7),
    ],
)
def test_a_drive_in_its_map_is_followed_to_the_end(name, rmse_cm):
    row = replayed(RECORDINGS / name)
    assert row["wrong"] == 0 and row["stops"] <= 1 and row["coverage"] >= 0.99
    assert row["RMSE cm"] <= rmse_cm and row["in bound"] >= 0.9
    assert "turned_sensor" not in row["faults"]


@pytest.mark.parametrize(("name", "rmse_cm"), [("kitchen", 3.1), ("atrium", 6.5), ("street", 27.5)])
def test_a_short_drive_keeps_its_accuracy(name, rmse_cm):
    row = replayed(RECORDINGS / name)
    assert row["coverage"] == 1 and row["RMSE cm"] <= rmse_cm
