import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from benchmarks import shapes
from registration_ros import InputError
from registration_ros.cli.main import main
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.io.transform_files import read_transform

PAGE = (Path(__file__).parents[2] / "docs" / "registration.md").read_text(encoding="utf-8")
COMMAND = ["register", "source.ply", "target.ply"]


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, target, T = shapes.terrain_pair(np.random.default_rng(0))
    write_cloud("source.ply", source)
    write_cloud("target.ply", target)
    np.savetxt("truth.txt", T)
    return source, target, T


def test_the_pages_python_examples_run():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    assert names["result"].accepted


def test_the_pages_commands_run(pair, capsys):
    for line in re.findall(r"^registration-ros (register source.*)", PAGE, re.MULTILINE):
        assert main(shlex.split(line)) == 0
    report = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert report["accepted"] is True and report["fitness"] > 0.6 and report["rre"] < 0.002
    assert len(report["voxel_sweep"]) == 7
    np.testing.assert_allclose(read_cloud("aligned.ply"), se3.transform(pair[2], pair[0]), atol=0.002)
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in ("before_after.png", "voxels.png"))


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_output_can_be_given_back_as_a_guess(pair, capsys, form):
    assert main([*COMMAND, *form]) == 0
    Path("guess").write_text(capsys.readouterr().out)
    assert main([*COMMAND, "--method", "gicp", "--init", "guess", "--json"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["transform"], pair[2], atol=0.003)


def test_a_local_methods_basin_ends(pair, capsys):
    write_cloud("few.ply", pair[1][:300] * (1, 1, 2))
    main(["register", "few.ply", "few.ply", "--method", "point", "--iterations", "8", "--basin", "basin.svg", "--json"])
    basin = json.loads(capsys.readouterr().out)["basin"]
    assert basin[0]["success"] == 1 and basin[-1]["success"] < 0.3 and Path("basin.svg").exists()


def test_a_users_file_is_replaced_only_when_asked():
    Path("mine.ply").write_text("mine")
    assert main([*COMMAND, "--out", "mine.ply"]) == 2 and Path("mine.ply").read_text() == "mine"
    assert main([*COMMAND, "--out", "mine.ply", "--overwrite"]) == 0 and len(read_cloud("mine.ply")) == 20_000


def test_a_refused_alignment_exits_with_1_and_writes_no_cloud(capsys):
    write_cloud("star.ply", shapes.star(np.random.default_rng(0)))
    assert main(["register", "star.ply", "star.ply", "--out", "out.ply"]) == 1
    assert "NOT accepted, symmetric" in capsys.readouterr().out and not Path("out.ply").exists()


@pytest.mark.parametrize(
    "extra", ["--out source.ply", "--out a.las", "--plot a.txt", "--voxel nan", "--init none.txt", "--kernel huber"]
)
def test_bad_arguments_exit_with_2_and_one_line(capsys, extra):
    before = Path("source.ply").read_bytes()
    assert main([*COMMAND, *extra.split()]) == 2
    assert capsys.readouterr().err.count("\n") == 1 and Path("source.ply").read_bytes() == before


@pytest.mark.parametrize("text", ["0 -1 0 5\n1 0 0 6\n0 0 1 7", "0,-1,0,5,1,0,0,6,0,0,1,7,0,0,0,1"])
def test_short_forms_of_a_transform(text):
    Path("T").write_text(text)
    np.testing.assert_allclose(read_transform("T"), se3.from_xyz_rpy([5, 6, 7, 0, 0, np.pi / 2]), atol=1e-12)


@pytest.mark.parametrize("text", ["1 2 3", "{}", "1 0 0 0\n0 1 0 0\n0 0 1 0\n5 6 7 1", "1 0 0 0\n0 1 0 0\n0 0 -1 0"])
def test_files_that_hold_no_rigid_transform(text):
    Path("T").write_text(text)
    with pytest.raises(InputError):
        read_transform("T")
