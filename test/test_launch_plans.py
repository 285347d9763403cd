"""What the launch files make of their arguments. test/ros/test_launch_files.py runs them, where ROS has `launch`."""

import pytest

from registration_ros.cli.launch_plans import NAV2, nav2_plan
from registration_ros.errors import InputError

DEFAULTS = {name: default for name, (default, _) in NAV2.items()}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "floor.yaml").touch()


def plan_of(**given):
    return nav2_plan(DEFAULTS | given)


def test_a_grid_serves_both_the_localizer_and_the_costmaps(tmp_path):
    plan, grid, managed = plan_of(map="~/floor.yaml")
    assert plan.parameters["map_path"] == grid == str(tmp_path / "floor.yaml")
    assert managed == ["map_server"] and not {"autostart", "map_topic"} & plan.parameters.keys()


def test_with_no_map_the_grid_comes_from_the_topic():
    plan, grid, managed = plan_of()
    assert (plan.parameters["map_topic"], grid, managed) == ("map", "", [])
    plan, grid, managed = plan_of(grid="~/floor.yaml")
    assert "map_path" not in plan.parameters and plan.parameters["map_topic"] == "map" and grid


def test_a_managed_localizer_waits_for_its_manager():
    plan, _, managed = plan_of(map="~/floor.yaml", managed="True", name="amcl")
    assert managed == ["map_server", "amcl"] and plan.parameters["autostart"] is False


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        ({"map": "site.pcd"}, "add grid:="),
        ({"map": "site.pcd", "grid": "gone.yaml"}, "no file gone.yaml"),
        ({"managed": "yes please"}, "true or false"),
    ],
)
def test_bad_arguments_are_refused(given, remedy):
    with pytest.raises(InputError, match=remedy):
        plan_of(**given)


def test_amcls_own_settings_do_not_reach_a_localizer_of_that_name(tmp_path):
    (tmp_path / "nav2.yaml").write_text("amcl:\n  ros__parameters:\n    max_particles: 2000\n")
    (tmp_path / "ours.yaml").write_text("amcl:\n  ros__parameters:\n    max_range: 30\n")
    ours = str(tmp_path / "ours.yaml")
    assert plan_of(name="amcl", params_file="~/nav2.yaml")[0].params_file == ""
    assert plan_of(name="amcl", params_file="~/ours.yaml")[0].params_file == ours
    assert plan_of(params_file="~/nav2.yaml", localizer_params_file="~/ours.yaml")[0].params_file == ours
