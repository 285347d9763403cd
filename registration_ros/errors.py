"""The errors that users are meant to read."""

from __future__ import annotations

import errno
import re

_TOOLS = ("open3d", "matplotlib", "plotly", "rosbags", "lz4", "backports", "tqdm")
_FORMATS = {"laspy": "laspy[lazrs]", "lazrs": "laspy[lazrs]", "pye57": "pye57"}
# How C and C++ libraries, the loader and threads say that memory has run out.
_NO_MEMORY = re.compile(
    "bad_alloc|failed to map segment|cannot map zero-fill|[Cc]annot allocate memory|start new thread"
    "|returned NULL without setting"
)


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, ImportError | OSError | RuntimeError | SystemError):
        return bool(_NO_MEMORY.search(str(error))) or is_out_of_memory(error.__cause__ or error.__context__)
    return False


def line_for(error: BaseException | None) -> str | None:
    """What to tell the user. None for a fault of the program, which deserves its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        return "out of memory; thin or crop the map or cloud, or give this process more memory"
    library = str(error.name).partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if library in _TOOLS:
        return f"this needs {library}; install the package's [tools] extra: in its clone, run pip install '.[tools]'"
    if library in _FORMATS:
        return f"this format needs {library}; run: pip install '{_FORMATS[library]}'"
    if isinstance(error, ImportError) and "cannot open shared object file" in str(error):
        return f"the system library {str(error).partition(':')[0]} is missing; docs/install.md names the packages"
    return None
