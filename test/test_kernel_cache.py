"""The cache of compiled kernels is disposable: whatever happens to it costs a compilation and no more."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from registration_ros import jit

CALLEE = "from registration_ros.jit import inner\n@inner\ndef factor():\n    return {}\n"
CALLER = """
from callee import factor
from registration_ros.jit import kernel
@kernel
def scaled(x):
    return factor() * x
print(scaled(21))
"""


def run(folder, cache, factor=2):
    """The kernel's result, and whether it had to be compiled."""
    for name, text in (("callee.py", CALLEE.format(factor)), ("caller.py", CALLER)):
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    env = {**os.environ, "REGISTRATION_ROS_CACHE": str(cache), "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    done = subprocess.run([sys.executable, "-B", folder / "caller.py"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


def test_a_damaged_cache_is_rebuilt_and_an_edited_callee_is_noticed(tmp_path):
    cache = tmp_path / "cache"
    assert run(tmp_path, cache) == (42, True)
    for pattern in ("*.nbc", "*.nbi"):
        (entry,) = cache.rglob(pattern)
        entry.write_bytes(entry.read_bytes()[:40])
        assert run(tmp_path, cache) == (42, True)
    assert run(tmp_path, cache) == (42, False)
    assert run(tmp_path, cache, factor=3) == (63, True)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path, tmp_path / "file" / "cache")[0] == 42


def test_kernels_of_older_versions_leave_and_those_of_another_install_stay(tmp_path):
    cache, ours, theirs = tmp_path / "cache", tmp_path / "ours", tmp_path / "theirs"
    abandoned = cache / "kernels" / "0123456789abcdef"
    for folder in (ours, theirs, abandoned / "place"):
        folder.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    run(theirs, cache, factor=5)
    run(ours, cache)
    run(ours, cache, factor=3)
    assert len(list(cache.rglob("*.nbc"))) == len(list((cache / "kernels").iterdir())) == 2
    assert run(theirs, cache, factor=5) == (105, False)


def test_kernels_compile_beside_a_coverage_that_numba_does_not_know(tmp_path):
    (tmp_path / "coverage.py").write_text("__version__ = '6.2'\n")
    assert run(tmp_path, tmp_path / "cache")[0] == 42


@pytest.mark.skipif(bool(os.environ.get("NUMBA_DISABLE_JIT")), reason="nothing is compiled")
def test_a_leaf_has_no_reference_counting():
    @jit.leaf
    def allocating():
        return np.zeros(3).sum()

    with pytest.raises(Exception, match="Only accept returning of array passed into"):
        allocating.compile(())


def test_only_jit_imports_numba():
    """Any other import might come first, and meet that `coverage`."""
    for path in Path(jit.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and path.name != "jit.py":
                assert ast.unparse(node).split()[1].partition(".")[0] != "numba", path
