"""The demo: a forklift with no initial pose finds itself, drives, is carried off, and finds itself again."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from registration_ros.errors import InputError
from registration_ros.io.cloud_files import write_cloud
from registration_ros.ros.isolation import node_process, private_graph
from registration_ros.ros.listener import Listener
from registration_ros.ros.player import Player
from registration_ros.ros.runtime import plain_node
from registration_ros.simulation.drive import Drive
from registration_ros.simulation.recording import messages
from registration_ros.simulation.scoring import Score, score
from registration_ros.simulation.sensors import lidar
from registration_ros.simulation.site import warehouse

KIDNAP_SECONDS = 12.0
_START_SECONDS = 600.0  # a slow machine compiles kernels for minutes


class Outcome(NamedTuple):
    drive: Drive
    survey: np.ndarray
    trajectory: np.ndarray  # the poses that the node published
    score: Score
    found_again: float | None  # seconds into the drive
    log: str


def run_demo(rate: float, say: Callable[[str], None]) -> Outcome:
    say("simulating a warehouse in which a quarter of the stock has moved since its map was made")
    drive = Drive(warehouse(), 22.0, (lidar(32, 1024),), speed=2.5, kidnaps=((KIDNAP_SECONDS, 32.0),))
    survey, recorded = drive.site.survey(), list(messages(drive))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_cloud(folder / "map.pcd", survey)
        stack.enter_context(private_graph(folder))
        log = folder / "node.log"
        arguments = ["-p", f"map_path:={folder / 'map.pcd'}", "-p", "use_sim_time:=true"]
        process = stack.enter_context(node_process(arguments, log))
        node = stack.enter_context(plain_node("forklift"))
        player, listener = Player(node, {message.topic: message.type for message in recorded}), Listener(node)
        stack.callback(listener.close)

        say("starting the node in another process, on loopback (its first start compiles kernels, once)")
        deadline = time.monotonic() + _START_SECONDS
        while not (listener.status and player.heard):
            listener.listen(0.1)
            if process.poll() is not None or time.monotonic() > deadline:
                raise InputError(f"the node did not come up; mend what its log ends with: {log.read_text()[-400:]}")

        _play(drive, player.play(((m.arrival_ns, m.topic, m.data) for m in recorded), rate), listener, say)
        trajectory = np.array(listener.poses).reshape(-1, 8)
        seconds = trajectory[:, 0] - drive.start_ns / 1e9
        found_again = min(seconds[seconds > KIDNAP_SECONDS].tolist(), default=None)
        result = score(trajectory, drive.truth(), drive.scans)
        return Outcome(drive, survey, trajectory, result, found_again, log.read_text())


def _play(drive: Drive, clock: Iterator[int], listener: Listener, say: Callable[[str], None]) -> None:
    told, state, carried = len(listener.statuses), "", False
    for clock_ns in clock:
        seconds = (clock_ns - drive.start_ns) / 1e9
        if seconds >= KIDNAP_SECONDS and not carried:
            carried = True
            say(f"{seconds:5.1f} s  -- the forklift is carried to another aisle; its wheels notice nothing --")
        listener.listen()
        for status in listener.statuses[told:]:
            if status["state"] != state:
                state = status["state"]
                say(f"{seconds:5.1f} s  {state:10} {status['reason']}".rstrip())
        told = len(listener.statuses)
    for _ in range(10):  # the last poses are still on their way
        listener.listen(0.03)
