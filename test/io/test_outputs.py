"""No file of the user's is lost."""

import os
import signal

import numpy as np
import pytest

from registration_ros.cli import localize
from registration_ros.cli.main import main
from registration_ros.errors import InputError
from registration_ros.io.outputs import Outputs
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import write_recording
from registration_ros.simulation.site import Site, warehouse


def run(folder, text, command="one", inputs=(), names=("a", "b"), **options):
    with Outputs(command, inputs, **options) as outputs:
        draft = outputs.folder(folder, ["a", "b*"])
        for name in names:
            (draft / name).write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()}


def test_only_a_commands_own_untouched_results_are_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    run(tmp_path, "1", names=["a", "b", "b2"])
    run(tmp_path, "2")
    assert contents(tmp_path) == {"a": "2", "b": "2", "notes": "mine"}
    for other in ({"command": "two"}, {"repeatable": False}):
        with pytest.raises(InputError, match="--overwrite"):
            run(tmp_path, "3", **other)
    (tmp_path / "b").write_text("edited")
    with pytest.raises(InputError, match=r"b exists.*--overwrite"):
        run(tmp_path, "3")
    assert contents(tmp_path) == {"a": "2", "b": "edited", "notes": "mine"}
    run(tmp_path, "4", overwrite=True)
    assert contents(tmp_path) == {"a": "4", "b": "4", "notes": "mine"} and not list(tmp_path.glob("*.part"))


def test_a_links_target_is_never_written(tmp_path):
    run(tmp_path / "first", "1")
    (tmp_path / "a").symlink_to(tmp_path / "first/a")
    (tmp_path / "b").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InputError, match="--overwrite"):
        run(tmp_path, "2")
    run(tmp_path, "2", overwrite=True)
    assert contents(tmp_path) == {"a": "2", "b": "2"} and contents(tmp_path / "first") == {"a": "1", "b": "1"}


@pytest.mark.parametrize("given", ["out/a", "link", "out/../out/a", "out"])
def test_an_input_is_never_replaced(tmp_path, given):
    run(tmp_path / "out", "1", repeatable=given != "out")
    (tmp_path / "link").symlink_to(tmp_path / "out/a")
    with pytest.raises(InputError, match="is an input"):
        run(tmp_path / "out", "2", inputs=[tmp_path / given], overwrite=True)
    assert contents(tmp_path / "out") == {"a": "1", "b": "1"}


def test_a_file_that_appears_meanwhile_costs_neither_it_nor_the_run(tmp_path):
    with pytest.raises(InputError, match="results are in"), Outputs("one", []) as outputs:
        outputs.file(tmp_path / "a").write_text("new")
        (tmp_path / "a").write_text("mine")
    assert (contents(tmp_path), contents(tmp_path / "one_results")) == ({"a": "mine"}, {"a": "new"})


def test_single_files(tmp_path):
    for text in ("1", "2", None):
        with Outputs("one", []) as outputs:
            draft = outputs.file(tmp_path / "a[1]")
            if text:
                draft.write_text(text)
            with pytest.raises(InputError, match="two results"):
                outputs.file(tmp_path / "." / "a[1]")
    assert contents(tmp_path) == {"a[1]": "2"}


def test_poor_results_are_set_aside_only_where_they_would_replace_some(tmp_path):
    for text, place in (("1", ""), ("2", "poor"), ("3", "poor_2")):
        with Outputs("one", [], overwrite=True) as outputs:
            (outputs.folder(tmp_path, ["a"]) / "a").write_text(text)
            assert outputs.set_aside("poor") == tmp_path / place
    assert [contents(tmp_path / place)["a"] for place in ("", "poor", "poor_2")] == ["1", "2", "3"]


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Site, "survey", lambda _: np.zeros((1, 3)))  # slow, and not needed
        write_recording(Drive(warehouse(seed=3), seconds=0.3), folder := tmp_path_factory.mktemp("drive"))
    return str(folder / "bag")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("trajectory.tum", [], "--overwrite"),
        ("report.html", [], "--overwrite"),
        ("settings_used.yaml", ["--config", "settings_used.yaml", "--overwrite"], "is an input"),
        ("scans.csv", ["--map", "scans.csv", "--overwrite"], "is an input"),
        ("a", ["--map", ""], "after --map is empty"),
        ("a", ["--config="], "--config= is empty"),
        ("a", ["--out", " "], "after --out is empty"),
        ("a", ["--map", "a.pcd", "--map", "b.pcd"], "twice"),
    ],
)
def test_localize_refuses_before_it_writes(bag, tmp_path, monkeypatch, capsys, name, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("max_range: 5")
    assert main(["localize", bag, "--out", ".", *options]) == 2
    assert words in capsys.readouterr().err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "max_range: 5"}


@pytest.mark.parametrize(
    ("mishap", "status", "words"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGTERM), 143, ""),
        (lambda: np.empty(1 << 60, np.uint8), 2, "error: out of memory"),
        (lambda: __import__("matplotlib.not_installed"), 2, "pip install '.[tools]'"),
    ],
)
def test_a_run_that_cannot_go_on_leaves_nothing_and_says_why(bag, tmp_path, monkeypatch, capsys, mishap, status, words):
    monkeypatch.setattr(localize, "_localize", lambda *given: ((given[-1] / "scans.csv").touch(), mishap()))
    assert main(["localize", bag, "--out", str(tmp_path)]) == status
    said = capsys.readouterr().err
    assert words in said and said.count("\n") == bool(words) and not list(tmp_path.iterdir())
