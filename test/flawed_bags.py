"""Bags of simulated drives, with the flaws of real vehicles."""

import numpy as np

from registration_ros.geometry import se3
from registration_ros.io.bag_writer import write_bag
from registration_ros.simulation import recording
from registration_ros.simulation.drive import Capture, Drive
from registration_ros.simulation.site import warehouse


class Recorded:
    """A drive whose sweeps are cast once. By default it rounds the end of a rack."""

    def __init__(self, *sensors, seconds=12.0, start=13.0):
        self.drive = Drive(warehouse(seed=3), seconds, sensors, start=start)
        self.events = list(self.drive.events())

    def write(self, folder, in_tf=None, scans=lambda seconds, sweep: sweep, wheels=lambda seconds, edge: edge):
        """`in_tf` has the mounts that TF claims, by frame. The functions change a message, or drop it with None."""
        drive, in_tf = self.drive, in_tf or {}
        mounts = [
            edge._replace(pose=se3.to_xyz_quaternion(se3.from_xyz_rpy(in_tf[edge.child])))
            if edge.child in in_tf
            else edge
            for edge in drive.mounts()
        ]
        messages = [recording.serialized(drive.start_ns, "/tf_static", recording.tf_message(*mounts))]
        for arrival_ns, event in self.events:
            seconds = (arrival_ns - drive.start_ns) / 1e9
            if not isinstance(event, Capture):
                if edge := wheels(seconds, event):
                    messages.append(recording.serialized(arrival_ns, "/tf", recording.tf_message(edge)))
            elif sweep := scans(seconds, event):
                topic = f"/{sweep.sensor.topic}"
                messages.append(recording.serialized(arrival_ns, topic, recording.sweep_message(sweep)))
        folder.mkdir()
        write_bag(folder, {m.topic: m.type for m in messages}, ((m.arrival_ns, m.topic, m.data) for m in messages))
        return str(folder)


def later(message, seconds):
    return message._replace(stamp_ns=message.stamp_ns + round(seconds * 1e9))


def off(sensor, x=0.0, y=0.0, z=0.0, roll=0.0, pitch=0.0, yaw=0.0):
    """The sensor's mount, wrong by metres and degrees."""
    return tuple(np.add(sensor.mount, [x, y, z, *np.radians([roll, pitch, yaw])]))
