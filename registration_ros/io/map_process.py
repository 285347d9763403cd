"""A process that builds the map of the pickled Graph on its standard input, into the folder that its argument names."""

from __future__ import annotations

import os
import pickle
import signal
import sys

from registration_ros.errors import InputError
from registration_ros.io.map_files import MAP_FILES, write_map
from registration_ros.io.outputs import Outputs
from registration_ros.mapping.site_map import build_map


def main() -> int:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a Ctrl-C meant for the node must not cost the map
    try:
        with Outputs("save_map", [], repeatable=False) as outputs:
            draft = outputs.folder(sys.argv[1], MAP_FILES)
            site = build_map(pickle.load(sys.stdin.buffer))
            write_map(draft, site.points, site.plan)
    except InputError as error:
        sys.stdout.write(str(error))
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
