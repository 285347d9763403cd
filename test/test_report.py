"""Stops, distance, errors and the page, on made-up runs whose answers are known."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate, State
from registration_ros.replay.acceptance import errors_of, judge, plan_of, write_page
from registration_ros.replay.charts import Series, charts
from registration_ros.replay.plan import Plan
from registration_ros.replay.results import Results
from registration_ros.replay.stops import Stretch
from registration_ros.replay.truth import error_summary, read_truth

START = 1_800_000_000
STATES = {"T": State.TRACKING, "w": State.WAITING, "L": State.LOST, "s": State.SEARCHING}
HOSTILE = '</script><img src=x onerror="document.title=1"> & <b>'


def north(seconds):
    return se3.from_xyz_rpy([5, 2 * seconds, 0, 0, 0, np.pi / 2])


def record(folder, letters, period=0.1, seconds=None, stretch=None, pose=north, reason="why"):
    """A letter for each scan's state; a space is a scan that never came."""
    estimates = []
    for k, letter in enumerate(letters):
        stamp_ns = START * 10**9 + round(1e9 * (k * period if seconds is None else seconds[k]))
        if letter == "T":
            estimates.append(Estimate(stamp_ns, State.TRACKING, "", pose(k * period), deviation=0.045))
        elif letter != " ":
            estimates.append(Estimate(stamp_ns, STATES[letter], f"{reason} {k}"))
    results = Results(folder)
    results.record(((estimate, 1.0) for estimate in estimates), stretch)
    more = {"bag": reason, "map": "hall.pcd", "map_hash": "0123456789abcdef", "faults": {}, "notes": []}
    return results, results.summarize(Settings(), 0, [], 0.0, **more)


def truth_of(pose, seconds):
    return np.array([(START + t, *se3.to_xyz_quaternion(pose(t))) for t in seconds])


@pytest.mark.parametrize(
    ("letters", "period", "stops"),
    [
        ("sssTTT", 0.1, []),
        ("TTwwwwTT", 0.1, []),
        ("TTwwTT", 0.5, []),
        ("TTwwwTT", 0.5, [(2.0, "why 4")]),
        ("TTwwwwwwwTT", 0.11, [(0.88, "why 6")]),
        ("TTLTTwLssT", 0.1, [(0.2, "why 2"), (0.5, "why 6")]),
        ("TTTL", 0.1, [(0.1, "why 3")]),
        ("TTTT" + 8 * " " + "TTT", 0.1, []),
        ("TTTT" + 19 * " " + "LsT", 0.1, [(2.2, "no scans came for 2.0 s")]),
        ("TTTL" + 19 * " " + "TTT", 0.1, [(2.1, "why 3")]),
        ("TTTT TTT", 0.7, []),
        ("sss", 0.1, []),
        ("T", 0.1, []),
        ("", 0.1, []),
    ],
)
def test_what_counts_as_a_stop(tmp_path, letters, period, stops):
    results, summary = record(tmp_path, letters, period)
    assert summary["stops"] == len(stops)
    assert [(stop["seconds"], stop["reason"].split(";")[0]) for stop in summary["stop_list"]] == stops
    write_page(results, summary, judge(summary), plan_of(results, np.zeros((0, 3)), 0.1, True), None)
    assert ("<h2>Stops</h2>" in (tmp_path / "report.html").read_text()) == bool(stops)


def test_availability_is_by_time_and_distance_leaves_out_the_stops(tmp_path):
    letters = 10 * "s" + 51 * "T" + 19 * " " + 21 * "T"
    _, summary = record(tmp_path, letters, stretch=Stretch(20, before=4, after=6))
    assert (summary["seconds"], summary["first_pose_s"], summary["availability"]) == (20, 5, 0.35)
    assert (summary["metres"], summary["stops"], summary["stops_per_km"]) == (14, 2, 142.857)
    assert "until the recording ends" in summary["stop_list"][1]["reason"]
    assert judge(summary)[:2] == ("bad", "Localized in the map 35.0 % of the time, with 2 stops in 14 m.")
    rows = list(csv.DictReader((tmp_path / "scans.csv").read_text().splitlines()))
    assert [[rows[k][name] for name in ("x", "y", "yaw")] for k in (0, 10)] == [
        ["", "", ""],
        ["5.0000", "2.0000", "1.57080"],
    ]


def test_a_parked_vehicle_drives_no_distance(tmp_path):
    random = np.random.default_rng(0)
    _, summary = record(tmp_path, 2000 * "T", pose=lambda _: north(random.normal(0, 0.01)))
    assert summary["metres"] < 0.1 and summary["stops_per_km"] is None and judge(summary).level == "good"


@pytest.mark.parametrize("shifts", [{5: 3.0}, {5: -1e9}, dict.fromkeys(range(5, 10), 1e6)])
def test_a_stray_stamp_or_a_step_of_the_sensors_clock_is_no_outage(tmp_path, shifts):
    seconds = [0.1 * k + shifts.get(k, 0) for k in range(10)]
    _, summary = record(tmp_path, "TTTTTwTTTT", seconds=seconds, stretch=Stretch(5))
    assert (summary["stops"], summary["seconds"]) == (0, 0.9)


@pytest.mark.parametrize("rate", [100, 0.5])
def test_errors_are_split_along_the_vehicle_with_a_dense_or_a_sparse_reference(tmp_path, rate):
    def circle(t):
        return se3.from_xyz_rpy([5 * np.cos(t / 5), 5 * np.sin(t / 5), 0, 0, 0, t / 5 + np.pi / 2])

    off = se3.from_xyz_rpy([0.04, -0.01, 0, 0, 0, np.radians(0.3)])
    results, _ = record(tmp_path, 200 * "T", pose=lambda t: circle(t) @ off)
    errors = errors_of(results, truth_of(circle, np.arange(0.03, 15, 1 / rate)), align=False)
    found = error_summary(errors, results.scans["deviation"][errors.scans])
    assert (found["poses"], found["wrong"], found["in_bound"]) == (149 if rate == 100 else 8, 0, 1)
    for name, expected in (("lengthways_m", 0.04), ("sideways_m", 0.01), ("heading_deg", 0.3)):
        assert found[name] == pytest.approx({"p95": expected, "worst": expected}, abs=3e-4)


def test_no_pose_is_compared_across_a_gap_in_the_reference(tmp_path):
    results, summary = record(tmp_path, 100 * "T")
    seconds = [*np.arange(41) / 20, *np.arange(160, 200) / 20]
    errors = errors_of(results, truth_of(lambda t: north(t + (t > 5)), seconds), align=False)
    summary["truth"] = error_summary(errors, results.scans["deviation"][errors.scans])
    assert (summary["truth"]["poses"], summary["truth"]["wrong"], summary["truth"]["in_bound"]) == (41, 20, 0.5122)
    assert judge(summary).level == "bad" and judge(summary).headline.startswith("20 of the trusted poses are wrong")
    assert errors_of(results, truth_of(north, [50, 50.1]), align=False) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 0 0 0\n2 0 0 0", "4 columns"),
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0 0 0 0", "pose 2"),
        ("1.8e9 0 0 0 0 0 0 1\n1.8e9 1 0 0 0 0 0 1", "only one stamp"),
    ],
)
def test_a_bad_reference_is_named(tmp_path, text, words):
    (tmp_path / "truth.tum").write_text(text)
    with pytest.raises(InputError, match=words):
        read_truth(tmp_path / "truth.tum")


def test_a_long_shift_is_thinned_and_keeps_its_worst_moment():
    seconds = np.arange(8 * 36_000) / 10
    deviation = np.where(np.arange(len(seconds)) == 123_457, 0.3, 0.01)
    plan = Plan()
    plan.path(20 * np.column_stack([np.cos(seconds / 10), np.sin(seconds / 10)]), seconds, seconds / 10, deviation)
    figures = plan.figure(), charts([Series("deviation", seconds, deviation)])
    assert len(json.dumps(figures)) < 2_000_000
    (worst,) = (trace for trace in figures[0]["data"] if trace["name"] == "over 25 cm")
    assert np.hypot(worst["x"][0] - 20 * np.cos(1234.57), worst["y"][0] - 20 * np.sin(1234.57)) < 2.5
    assert (12_345.7, 0.3) in zip(figures[1]["data"][1]["x"], figures[1]["data"][1]["y"], strict=True)


@pytest.fixture
def hostile_page(tmp_path):
    results, summary = record(tmp_path, "TTTTLTTT", reason=HOSTILE)
    ground = np.random.default_rng(0).uniform(0, 9, (999, 3))
    write_page(results, summary, judge(summary), plan_of(results, ground, 0.1, True), None)
    return tmp_path / "report.html"


def test_the_page_needs_no_other_file_and_text_stays_text(hostile_page):
    page = hostile_page.read_text()
    visible = re.sub(r"<script.*?</script>", "", page, flags=re.DOTALL)
    assert "<img src=x" not in page and "&lt;img src=x" in visible and not re.search(r"<[^>]*(src|href)=", visible)
    assert visible.index("stops per km") < visible.index("hash 0123456789ab") < visible.index("<h2>Plan")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_draws_the_page(hostile_page, tmp_path):
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--virtual-time-budget=9000"]
    command = ["chromium", *options, "--dump-dom", f"--user-data-dir={tmp_path / 'profile'}", hostile_page.as_uri()]
    drawn = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert '<body data-drawn="2">' in drawn and "<title>Localization of &lt;/script&gt;" in drawn
    assert 'data-unformatted="2 to 5 cm"' in drawn
