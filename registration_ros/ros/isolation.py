"""A ROS graph that no other machine or program takes part in. Imports no ROS."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from registration_ros.errors import InputError

_DOMAINS = range(215, 233)  # their ports lie above Linux's ephemeral ones, and vehicles keep to 0 to 101
_WAYS_OUT = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "SKIP_DEFAULT_XML_FILE",
    "CYCLONEDDS_URI",
    "ROS_LOG_DIR",
)


@contextlib.contextmanager
def private_graph(home: Path) -> Iterator[None]:
    """Contexts and processes started inside stay on loopback, in a free domain, with `home` as ROS_HOME."""
    before = dict(os.environ)
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            domain = _claim_domain(claim)
            for name in _WAYS_OUT:
                os.environ.pop(name, None)
            os.environ.update(ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_HOME=str(home))
            os.environ["SKIP_DEFAULT_XML_FILE"] = "1"  # Fast DDS would read a profile from the working directory
            if os.environ.get("ROS_DISTRO") == "humble":
                os.environ["ROS_LOCALHOST_ONLY"] = "1"
            yield
        finally:
            for name in (*_WAYS_OUT, "ROS_DOMAIN_ID", "ROS_AUTOMATIC_DISCOVERY_RANGE", "ROS_HOME"):
                os.environ.pop(name, None)
                if name in before:
                    os.environ[name] = before[name]


def _claim_domain(claim: socket.socket) -> int:
    """An abstract socket name is a lock that goes with its process."""
    for domain in _DOMAINS:
        if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
            with contextlib.suppress(OSError):
                claim.bind(f"\0registration_ros domain {domain}")
                return domain
    raise InputError(f"all {len(_DOMAINS)} private ROS domains are taken; wait for other demos or tests to end")


@contextlib.contextmanager
def node_process(ros_arguments: Sequence[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """The node as users run it. It is ended on leaving."""
    command = [sys.executable, "-m", "registration_ros", "node", "--ros-args", *ros_arguments]
    # From the folder that holds the package, so that it is this copy whether or not it is installed.
    folder = Path(__file__).parents[2]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file, cwd=folder) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
