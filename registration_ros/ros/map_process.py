"""A process that builds the map of the pickled Drive on its standard input, into the folder that its argument names.

It prints what the user must be told, and so nothing for a map that is whole and fit for use.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys

from registration_ros.errors import InputError
from registration_ros.io.map_files import MAP_FILES, PIECE_FILES, write_atlas
from registration_ros.io.outputs import Outputs
from registration_ros.mapping.site_map import build_maps
from registration_ros.mapping.verdict import judge, pieces_left


def main() -> int:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a Ctrl-C meant for the node must not cost the map
    try:
        with Outputs("save_map", [], repeatable=False) as outputs:
            draft = outputs.folder(sys.argv[1], MAP_FILES + PIECE_FILES)
            atlas = build_maps(pickle.load(sys.stdin.buffer))
            write_atlas(draft, atlas)
    except InputError as error:
        sys.stdout.write(str(error))
        return 2
    sys.stdout.writelines(f"{line}\n" for line in judge(atlas).faults + pieces_left(atlas))
    return 0


if __name__ == "__main__":
    sys.exit(main())
