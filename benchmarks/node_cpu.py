"""The node's CPU beside that of nodes that only receive the same topics: python -m benchmarks.node_cpu"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nav_msgs.msg import Odometry
from rclpy.executors import SingleThreadedExecutor
from rclpy.task import Future
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from registration_ros.io.cloud_files import write_cloud
from registration_ros.ros import runtime
from registration_ros.ros.isolation import node_process, private_graph
from registration_ros.ros.listener import Listener
from registration_ros.ros.player import Player
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import messages
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import warehouse

_SETTLING_SECONDS = 3.0


class NodeCpu(NamedTuple):
    """Shares of one core, all threads counted."""

    node: float
    plain: float  # as rclpy's tutorials write it: the default executor, and messages as objects
    bare: float  # the least that rclpy allows: EventsExecutor, and messages left as bytes
    poses_per_scan: float


def node_cpu(seconds: float = 20.0) -> NodeCpu:
    """64 x 1024 clouds at 10 Hz, with odometry and TF at 50 Hz. All three take the same stream at the same time."""
    drive = Drive(warehouse(), seconds + _SETTLING_SECONDS, (lidar(64, 1024),))
    recorded = list(messages(drive))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_cloud(folder / "map.pcd", drive.site.survey())
        stack.enter_context(private_graph(folder))
        # On the wall clock, as on a vehicle; the recording's own stamps are in the past.
        arguments = ["-p", f"map_path:={folder / 'map.pcd'}"]
        children = [stack.enter_context(node_process(arguments, folder / "node.log"))]
        children += [stack.enter_context(_receiver(kind)) for kind in ("plain", "bare")]
        node = stack.enter_context(runtime.plain_node("vehicle"))
        player, listener = Player(node, {message.topic: message.type for message in recorded}), Listener(node)
        stack.callback(listener.close)
        while player.publishers["points"].get_subscription_count() < len(children):
            if any(child.poll() is not None for child in children):
                raise RuntimeError(f"a node ended early: {(folder / 'node.log').read_text()}")
            listener.listen(0.1)

        live = dataclasses.replace(drive, start_ns=time.time_ns() + 10**9)
        time.sleep(0.9)
        start: list[float] = []
        stream = ((m.arrival_ns, m.topic, m.data) for m in messages(live))
        for clock_ns in player.play(stream):
            listener.listen()
            if not start and clock_ns - live.start_ns >= _SETTLING_SECONDS * 1e9:
                start, began, poses = _cpu_seconds(children), time.monotonic(), len(listener.poses)
        shares = [(b - a) / (time.monotonic() - began) for a, b in zip(start, _cpu_seconds(children), strict=True)]
        return NodeCpu(shares[0], shares[1], shares[2], (len(listener.poses) - poses) / (10 * seconds))


def _cpu_seconds(children: list[subprocess.Popen[bytes]]) -> list[float]:
    stats = [Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split() for child in children]
    return [(int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK") for stat in stats]  # user and system


@contextlib.contextmanager
def _receiver(kind: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([sys.executable, "-m", "benchmarks.node_cpu", kind], cwd=Path(__file__).parents[1]) as child:
        try:
            yield child
        finally:
            child.kill()


def _only_receive(bare: bool) -> None:
    with runtime.plain_node("receiver") as node:
        for kind, topic, depth in ((PointCloud2, "points", 8), (Odometry, "odom", 100), (TFMessage, "/tf", 100)):
            node.create_subscription(kind, topic, lambda _: None, depth, raw=bare)
        executor = runtime.cheapest_executor(node.context) if bare else SingleThreadedExecutor(context=node.context)
        executor.add_node(node)
        runtime.spin_until(executor, Future())


if __name__ == "__main__":
    if sys.argv[1:]:
        _only_receive(sys.argv[1] == "bare")
    else:
        result = node_cpu()
        print(f"node {result.node:.1%} of a core, with {result.poses_per_scan:.2f} poses a scan")
        print(f"plain receiver {result.plain:.1%}: the node takes {result.node / result.plain:.2f} times that")
        print(f"bare receiver {result.bare:.1%}: the node takes {result.node / result.bare:.2f} times that")
