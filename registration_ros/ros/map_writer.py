"""From a drive to a map's folder. The drive goes to disk first, so that nothing that ends the node can lose it."""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from registration_ros.errors import InputError
from registration_ros.io.atomic import atomic_write
from registration_ros.ros import map_job
from registration_ros.ros.folders import dated, ros_home

_RETRY = "each start tries again, until that folder is deleted"
_log = logging.getLogger("registration_ros")


def maps_folder(setting: str) -> Path:
    return Path(setting).expanduser().absolute() if setting else ros_home() / "maps"


def store(drive: Any, parent: Path) -> Path:
    """Gives the new folder."""
    if drive is None:
        raise InputError("no scan has been tracked yet; see the node's status for what it waits for")
    folder = dated(parent)
    with atomic_write(folder / map_job.DRIVE) as file:
        os.fchmod(file.fileno(), 0o600)
        pickle.dump(drive, file, pickle.HIGHEST_PROTOCOL)
    return folder


def unfinished(parent: Path) -> list[Path]:
    """Reading a pickle can run code, so only those count that nobody else can have written."""
    try:
        found = [(path, path.lstat()) for path in sorted(parent.glob(f"*/{map_job.DRIVE}"))]
    except OSError:
        return []
    return [path.parent for path, stat in found if stat.st_uid == os.getuid() and not stat.st_mode & 0o022]


def build(folder: Path) -> Future[str]:
    """The map's path, and under it whatever must be said of the map. It fails with InputError.

    A process of its own does the work, so that tracking never waits for the GIL.
    """
    done = Future[str]()
    command = [sys.executable, "-m", map_job.__name__, str(folder)]
    found_by = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    # Files, since a pipe would break when the node ends, and the node's own would keep its parent waiting.
    said, errors = (tempfile.TemporaryFile("w+", errors="replace", dir=folder) for _ in range(2))  # noqa: SIM115
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=said, stderr=errors, env=found_by, start_new_session=True
    )

    def watch() -> None:
        with said, errors:
            status = process.wait()
            said.seek(0), errors.seek(0)
            remarks, trouble = said.read().strip(), errors.read().strip().rpartition("\n")[2]
        if (folder / "map.pcd").exists():
            done.set_result(f"{folder / 'map.pcd'}\n{remarks}".strip())
        else:
            done.set_exception(InputError(remarks or f"its process ended with status {status} {trouble}".strip()))

    threading.Thread(target=watch, daemon=True).start()
    return done


def build_and_log(folder: Path) -> None:
    def tell(done: Future[str]) -> None:
        if error := done.exception():
            _log.warning("the map in %s was not finished: %s; %s", folder, error, _RETRY)
        else:
            _log.info("saved the map as %s", done.result())

    _log.warning("writing the unsaved map into %s", folder)
    try:
        build(folder).add_done_callback(tell)
    except OSError as error:
        _log.warning("the map in %s was not begun: %s; %s", folder, error, _RETRY)
