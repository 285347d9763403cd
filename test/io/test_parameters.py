"""One parser for the node and for --config, held against ROS's own."""

import pytest

from registration_ros.config.settings import Settings
from registration_ros.errors import InputError
from registration_ros.io.parameters import read_node_arguments, read_settings, settings_yaml


def sections(**by_name):
    return "".join(f"{name}:\n  ros__parameters: {{{values}}}\n" for name, values in by_name.items())


FLEET = sections(**{"/**": "max_range: 9", "/r1/**": "max_range: 10", "/r2/**": "min_range: 2"})


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "p.yaml").write_bytes(text.encode())
        return str(tmp_path / "p.yaml")

    return save


def in_node(path, *more):
    return read_node_arguments(["--ros-args", "--params-file", path, *more]).configuration


@pytest.mark.parametrize(
    "text",
    [
        "/**:\n  ros__parameters:\n    max_range: 40\n    use_sim_time: true\n    tf_rate: 10\n    scan_topics: []\n",
        "\ufeff# Forklift\r\n\r\n/**/localizer:\r\n  ros__parameters:\r\n    max_range: 4e1\r\n",
        "truck1:\n  localizer:\n    ros__parameters: {max_range: 40.0}\namcl:\n  ros__parameters: {alpha1: 2}\n",
        sections(**{"/**": "max_range: 9", "/truck1/localizer": "max_range: 40"}),
        sections(**{"/*/localizer": "max_range: 40", "ouster": "min_range: 3", "map": "lanelet2_map_path: a"}),
        sections(**{"/truck1/*": "max_range: 40", "/truck2/**": "use_sim_time: true", "loader": "map_path: a"}),
        sections(**{"/**": "max_range: 40"}) + "/**:\n  ros__parameters:\n    # planar: true\n---\n",
        "/**:\n  ros__parameters:\n    max_range: 40\n    cloud_topics: !!python/tuple ['']\n",  # as launch writes
        "max_range: 40\n",
    ],
)
def test_the_node_and_the_commands_read_a_file_alike(saved, text):
    path = saved(text)
    assert read_settings(path) == in_node(path, "-r", "__ns:=/truck1").localizer == Settings(max_range=40)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (sections(localizer="max_rnage: 4"), "line 2: unknown setting max_rnage; did you mean max_range"),
        (sections(localizer="tf_rate: 0"), "tf_rate is 0"),
        (sections(localizer="initial_pose: {x: 1}"), "did you mean initial_pose"),
        (sections(localizer="initial_pose: [[1]]"), "flat list"),
        ("# Truck\n/**:\n  ros__parameters:\n    max_range:\n", "line 4: max_range has no value"),
        (sections(amcl="alpha1: 2") + "/**:\n  ros_parameters:\n    max_range: 4\n", "line 4.*two underscores"),
        ("/**:\n  ros__parameters:\n  max_range: 4\n", "indent"),
        ("ros__parameters:\n  max_range: 4\n", "node's name"),
        ("/**:\n  ros__parameters:\n    max_range:4\n", "space after each colon"),
        ("/**:\n\tros__parameters:\n", "not valid YAML at line 2"),
        ("a: &a {b: *a}\n", "no aliases"),
        (sections(**{"/**": "planar: true", "localiser": "map_path: a.pcd"}), "/localiser do not reach"),
    ],
)
@pytest.mark.parametrize("read", [read_settings, in_node])
def test_both_refuse_a_faulty_file_by_its_name(saved, read, text, words):
    with pytest.raises(InputError, match=f"p.yaml.*{words}"):
        read(saved(text))


def test_another_nodes_section_is_never_applied(saved):
    path = saved(sections(ouster_driver="min_range: 3, max_range: 50"))
    assert in_node(path).localizer == Settings()
    with pytest.raises(InputError, match="only for /ouster_driver"):
        read_settings(path)


def test_vehicles_are_not_merged(saved):
    path = saved(FLEET)
    with pytest.raises(InputError, match="--node /r1/localizer"):
        read_settings(path)
    assert read_settings(path, "r2/localizer") == Settings(max_range=9, min_range=2)
    assert in_node(path, "-r", "__ns:=/r3").localizer == Settings(max_range=9)


@pytest.mark.parametrize("shared_part", ["", sections(**{"/**": "planar: true"})])
def test_a_forgotten_namespace_is_named(saved, shared_part):
    with pytest.raises(InputError, match=r"/\*\* or /truck/localizer"):
        in_node(saved(shared_part + sections(localizer="max_range: 5")), "-r", "__ns:=/truck")


@pytest.mark.parametrize("name", ["2", "007", "1.10", "2024-05-17", "no"])
def test_text_stays_as_typed(saved, name):
    assert in_node(saved(f"map_id: {name}")).node.map_id == name
    assert in_node(saved(""), "-p", f"map_id:={name}").node.map_id == name


def test_the_command_line_overrides_an_earlier_file(saved):
    path = saved(sections(**{"/**": "planar: true", "localizer": "max_range: 5"}))
    found = in_node(path, "-p", "max_range:=6", "--param", "localizer:search_region:=[0, 0, 5.5, 9]").localizer
    assert found == Settings(planar=True, max_range=6, search_region=(0, 0, 5.5, 9))
    for typed, words in (("map_path", "name:=value"), ("map_path:=", "no value"), ("tf_rat:=3", "mean tf_rate")):
        with pytest.raises(InputError, match=words):
            in_node(path, "-p", typed)


@pytest.mark.parametrize(
    "remaps",
    [[], ["__ns:=/r1"], ["__ns:=/r2", "__ns:=/r1"], ["other:__ns:=/r1", "__node:=left", "left:__ns:=/r2/mast"]],
)
def test_ros_itself_chooses_the_same_name_and_sections(saved, remaps):
    rclpy = pytest.importorskip("rclpy")
    from registration_ros.ros.runtime import ros_context

    more = {"/*/localizer": "max_points: 300", "r2/*/left": "planar: true, use_sim_time: true"}
    path = saved(FLEET + sections(**more, **{"/**/left": "qos_overrides: {/tf: {publisher: {depth: 5}}}"}))
    arguments = ["--ros-args", "--params-file", path, *(word for remap in remaps for word in ("-r", remap))]

    def seen_by_ros(arguments):
        with ros_context() as context:
            node = rclpy.create_node(
                "localizer", context=context, cli_args=arguments, automatically_declare_parameters_from_overrides=True
            )
            values = {name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}
            name = node.get_fully_qualified_name()
            node.destroy_node()
        return name, values

    ours, (name, values) = read_node_arguments(arguments), seen_by_ros(arguments)
    settings = {key: values.pop(key) for key in Settings.definitions() if key in values}
    assert (ours.node, ours.configuration.localizer) == (name, Settings(**settings))
    assert seen_by_ros(ours.for_ros) == (name, values)


def test_saved_settings_read_back(saved):
    settings = Settings(initial_pose=(1, 2, 3, 0, 0, 1e-7), exclusion_boxes=("mast 0 0 0 1 1 1",), odom_topic="null")
    assert read_settings(saved(settings_yaml(settings))) == settings
