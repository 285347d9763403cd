"""Imports point down the layers only, and nothing but the node's layer touches ROS."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[1] / "registration_ros"
LAYERS = [  # from the bottom up; those on one line do not import each other
    "errors cache",
    "config jit",
    "geometry",
    "fitting",
    "registration",
    "localization",
    "mapping",
    "io",
    "api simulation",
    "ros replay",
    "demo",
    "cli",
    "__init__ __main__",
]
HEIGHT = {name: height for height, line in enumerate(LAYERS) for name in line.split()}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}))
def test_imports_point_down(layer):
    top, own = PACKAGE / layer, layer.removesuffix(".py")
    for path in top.rglob("*.py") if top.is_dir() else [top]:
        for package, *inner in imports(path):
            if package == PACKAGE.name and inner and inner[0] != own:
                assert HEIGHT.get(inner[0], HEIGHT["__init__"]) < HEIGHT[own], f"{path} imports {inner[0]}"
            if own != "ros":
                assert not package.startswith(("rcl", "tf2_")) and not package.endswith(("_msgs", "_srvs")), path


def test_help_imports_nothing_heavy():
    script = """
import contextlib, sys
from registration_ros.cli.main import COMMANDS, main
for command in ([], *([name] for name in COMMANDS)):
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit(" ".join({"numba", "scipy", "open3d", "matplotlib", "rclpy"} & set(sys.modules)) or None)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=PACKAGE.parent)
    assert (result.returncode, result.stderr) == (0, "")
    assert "--initial-pose" in result.stdout
