"""A bag that `localize` takes, and that a plain player would not get through to the node."""

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from registration_ros.geometry import se3
from registration_ros.localization.messages import Transform
from registration_ros.simulation.recording import messages, serialized, tf_message


def write_awkward_bag(drive, path):
    """Its topics are another vehicle's, its recorder's clock is an hour ahead, its mounts were recorded at time 0,
    and it holds drive commands and some other localizer's wrong answer."""
    wrong = se3.to_xyz_quaternion(se3.from_xyz_rpy([9, 9, 0, 0, 0, 1]))
    names = {"points": "/r1/lidar/cloud", "odom": "/r1/wheels", "tf": "/r1/tf", "tf_static": "/r1/tf_static"}
    store, connections = get_typestore(Stores.ROS2_JAZZY), {}
    with Writer(path, version=8) as bag:
        commands = bag.add_connection("/r1/cmd_vel", "geometry_msgs/msg/Twist", typestore=store)
        bag.write(commands, drive.start_ns + 3600 * 10**9, b"\0\1\0\0" + bytes(48))
        for message in messages(drive):
            answer = serialized(
                message.arrival_ns, "tf", tf_message(Transform("map", "odom", message.arrival_ns, wrong))
            )
            for time_ns, topic, kind, data in [message, answer] if message.topic == "tf" else [message]:
                if topic not in connections:
                    connections[topic] = bag.add_connection(names[topic], kind, typestore=store)
                bag.write(connections[topic], 0 if topic == "tf_static" else time_ns + 3600 * 10**9, data)


def assert_followed(drive, listener):
    faults = {name for status in listener.statuses for name in status["faults"].split(",")}
    assert not faults & {"second_publisher", "clock_offset", "missing_transform"}
    assert listener.poses, listener.status
    for stamp, *pose in listener.poses:
        assert np.linalg.norm(pose[:3] - drive.truth_at(round(stamp * 1e9))[:3, 3]) < 0.1
