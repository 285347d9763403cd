"""A simulated vehicle in this process, and the real node in another. Simulated time moves only while it drives."""

import contextlib
import dataclasses
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import GetParameters, SetParametersAtomically
from rclpy.exceptions import InvalidHandle
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import QoSProfile
from tf2_msgs.msg import TFMessage

from registration_ros.cli.main import main
from registration_ros.geometry import se3
from registration_ros.io.decode import decode_tf
from registration_ros.ros import runtime
from registration_ros.ros.isolation import node_process
from registration_ros.ros.listener import Listener
from registration_ros.ros.player import Player
from registration_ros.simulation.recording import odometry_message, serialized, sweep_message, tf_message
from registration_ros.simulation.sensors import PERIOD_NS

PATIENCE = 30.0  # seconds; a passing test never waits this long
FIRST_START = 300.0  # kernels may have to compile


def replayed(bag, out):
    """The trajectory that `localize` gives with no options."""
    assert main(["localize", str(bag), "--out", str(out)]) == 0
    return np.loadtxt(out / "trajectory.tum")


class Rig:
    """Topics, TF among them, are in the namespace, as the launch file has it."""

    def __init__(self, drive, namespace="", odometry=("odom", "tf"), rate=2.0, **parameters):
        self.namespace, self.odometry, self.rate = namespace, odometry, rate
        self.parameters = {"use_sim_time": "true", **parameters}
        self.index, self.likely_fault = 0, ""
        self.use(drive)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._log = Path(tempfile.mkdtemp(dir=os.environ["ROS_HOME"]), "node.log")
            self._running = stack.enter_context(contextlib.ExitStack())
            self.start()
            self.node = stack.enter_context(runtime.plain_node("vehicle", self.namespace))
            mounts = serialized(0, "tf_static", tf_message(*self.drive.mounts()))
            self.player = Player(self.node, {message.topic: message.type for message in [mounts, *self.tick(0)]})
            self.player.publishers["tf_static"].publish(mounts.data)
            self.listener, self.edges = Listener(self.node), []  # those from the map
            self.node.create_subscription(TFMessage, "tf", self._on_tf, runtime.TF)
            ended = threading.Event()
            thread = threading.Thread(target=self._listen, args=(ended,))
            thread.start()
            for ending in (self.listener.close, thread.join, ended.set):
                stack.callback(ending)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
        assert "Traceback" not in self.log, self.log

    def start(self):
        arguments = ["-r", f"__ns:=/{self.namespace}", "-r", "/tf:=tf", "-r", "/tf_static:=tf_static"]
        arguments += [word for name, value in self.parameters.items() for word in ("-p", f"{name}:={value}")]
        self.process = self._running.enter_context(node_process(arguments, self._log))

    def stop(self):
        self._running.close()

    def ready(self):
        self.wait(lambda: "fitness" in self.status and self.player.heard, FIRST_START)
        return self

    @property
    def log(self):
        return self._log.read_text()

    @property
    def status(self):
        return self.listener.status

    @property
    def now_ns(self):
        return self.drive.start_ns + self.index * PERIOD_NS

    def use(self, drive):
        self.drive, self.wheels = drive, list(drive.odometry())

    def carry(self, metres):
        self.use(dataclasses.replace(self.drive, kidnaps=(*self.drive.kidnaps, (self.index / 10, metres))))

    def tick(self, index):
        """The messages of one tenth of a second."""
        wheels = self.wheels[5 * index + (index > 0) : 5 * index + 6]
        build = {"tf": tf_message, "odom": odometry_message}
        batch = [serialized(edge.stamp_ns, topic, build[topic](edge)) for edge in wheels for topic in self.odometry]
        sweeps = [self.drive.sweep(index, sensor) for sensor in self.drive.sensors]
        return batch + [serialized(s.stamp_ns + PERIOD_NS, s.sensor.topic, sweep_message(s)) for s in sweeps]

    def step(self, edit=lambda message: message):
        """`edit` changes a message, or withholds it by giving None."""
        batch = [m for m in map(edit, self.tick(self.index)) if m]
        for _ in self.player.play([(m.arrival_ns, m.topic, m.data) for m in batch], self.rate):
            pass
        self.index += 1

    def drive_until(self, condition, edit=lambda message: message):
        self.wait(condition, meanwhile=lambda: self.step(edit))

    def track(self, scans=3):
        """Until it has no fault and has given this many new poses. Gives their errors in metres."""
        self.drive_until(
            lambda: self.status.get("localized") == "true" and self.status["faults"] in ("", self.likely_fault)
        )
        poses, since = self.listener.poses, self.now_ns / 1e9
        self.drive_until(lambda: sum(pose[0] >= since for pose in poses) >= scans)
        return [self.error(round(pose[0] * 1e9), se3.from_xyz_quaternion(pose[1:])) for pose in poses[-scans:]]

    def error(self, stamp_ns, T_map_base):
        axes = 2 if self.drive.sensors[0].flat else 3  # a 2D map has no height
        return np.linalg.norm((T_map_base - self.drive.truth_at(stamp_ns))[:axes, 3])

    def wait(self, condition, seconds=PATIENCE, meanwhile=lambda: time.sleep(0.005)):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() in (None, 0), f"{self.status}\n{self.log}"
            meanwhile()

    @contextlib.contextmanager
    def hearing(self, kind, topic, qos=None):
        """A list that fills with the topic's messages."""
        heard = []
        subscription = self.node.create_subscription(
            kind, topic, lambda m: heard.append(m), qos or QoSProfile(depth=50)
        )
        try:
            yield heard
        finally:
            self.node.destroy_subscription(subscription)

    @contextlib.contextmanager
    def publisher(self, kind, topic, qos=1):
        publisher = self.node.create_publisher(kind, topic, qos)
        try:
            self.wait(publisher.get_subscription_count)
            yield publisher
        finally:
            self.node.destroy_publisher(publisher)

    def call(self, kind, name, request=None):
        client = self.node.create_client(kind, name)
        self.wait(client.service_is_ready)
        answer = client.call_async(request or kind.Request())
        self.wait(answer.done)
        return answer.result()

    def set(self, **values):
        request = SetParametersAtomically.Request()
        request.parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call(SetParametersAtomically, "localizer/set_parameters_atomically", request).result

    def get(self, name):
        answer = self.call(GetParameters, "localizer/get_parameters", GetParameters.Request(names=[name]))
        return parameter_value_to_python(answer.values[0])

    def transition(self, label):
        request = ChangeState.Request()
        request.transition.label = label
        return self.call(ChangeState, "localizer/change_state", request).success

    def _listen(self, ended):
        while not ended.is_set():
            with contextlib.suppress(InvalidHandle):  # a subscription that a test has just ended
                self.listener.listen(0.05)

    def _on_tf(self, message):
        self.edges += [edge for edge in decode_tf(message) if edge.parent == "map"]
