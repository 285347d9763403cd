from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from registration_ros.config.settings import Settings
from registration_ros.io.parameters import read_settings
from tools.parameters_page import PAGE, page


def test_the_reference_page_is_current():
    assert PAGE.read_text() == page(), "run: python -m tools.parameters_page"


@pytest.mark.parametrize("name", ["lidar_forklift", "depth_camera", "scanner_2d"])
def test_an_example_file_holds_only_what_differs_from_the_defaults(name):
    path = Path(__file__).parents[1] / "config" / f"{name}.yaml"
    settings, named = read_settings(path), yaml.safe_load(path.read_text())["/**"]["ros__parameters"]
    assert named
    assert all(getattr(settings, key) != getattr(Settings(), key) for key in named)


def test_the_dds_profile_opens_no_way_to_the_network():
    """Humble keeps a profile's transports beside the loopback one of ROS_LOCALHOST_ONLY."""
    profile = ElementTree.parse(Path(__file__).parents[1] / "config/fastdds.xml")
    assert [kind.text for kind in profile.iterfind(".//{*}type")] == ["SHM"]
    assert {part.tag.partition("}")[2] for part in profile.find(".//{*}rtps")} == {"userTransports"}
