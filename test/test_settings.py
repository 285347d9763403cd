import pytest

from registration_ros.config.settings import Settings, parse_box
from registration_ros.errors import InputError


@pytest.mark.parametrize(
    ("name", "typed", "meant"),
    [
        ("max_range", 30, 30.0),
        ("voxel_size", "1e-1", 0.1),
        ("max_points", 500.0, 500),
        ("initial_pose", "1, 2; 3 0 0\t1.5", (1.0, 2.0, 3.0, 0.0, 0.0, 1.5)),
        ("search_region", [0, 0, 5, "6"], (0.0, 0.0, 5.0, 6.0)),
        ("odom_frame_id", 2, "2"),
        ("planar", "On", True),
        ("cloud_topics", "front", ("front",)),
        ("exclusion_boxes", [""], ()),
    ],
)
def test_values_are_taken_as_people_type_them(name, typed, meant):
    assert repr(getattr(Settings().updated({name: typed}), name)) == repr(meant)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"max_rnage": 5}, "did you mean max_range"),
        ({"max_range": 1e9}, "between 0.1 and 2000"),
        ({"max_range": float("nan")}, "must be a number"),
        ({"max_range": True}, "must be a number"),
        ({"max_points": 300.5}, "whole number"),
        ({"odom_topic": 1.1}, "text in quotes"),
        ({"planar": "maybe"}, "true or false"),
        ({"min_range": 20, "max_range": 10}, "below max_range"),
        ({"initial_pose": [1, 2, 3]}, "x y z roll pitch yaw"),
        ({"initial_pose": {"x": 1}}, "must be a list"),
        ({"search_region": [5, 0, 1, 9]}, "each min below"),
        ({"base_frame_id": "/base_link"}, "leading slash"),
        ({"exclusion_boxes": ["0 0 0 1 1 1"]}, "frame xmin"),
        ({"exclusion_boxes": ["forks 0 0 0 1 1 inf"]}, "frame xmin"),
    ],
)
def test_a_bad_value_is_refused_in_one_line_with_its_remedy(values, said):
    with pytest.raises(InputError, match=said) as refusal:
        Settings().updated(values)
    assert "\n" not in str(refusal.value)


def test_a_box_may_be_written_with_commas_and_a_slash():
    assert parse_box("/forks, 0, -1, 0; 2, 1, 3") == ("forks", (0, -1, 0, 2, 1, 3))
