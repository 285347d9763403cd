"""Generate the messages that PyPI lacks with the rosidl generator wheels, and lay them out the way those are."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class Rosidl(build_ext):
    def run(self):
        import ament_package

        # <prefix>/lib/pythonX.Y/site-packages/ament_package; not sys.prefix under pip's isolation.
        ros = Path(ament_package.__file__).parents[4]
        out = Path(self.build_temp).resolve()
        shutil.rmtree(out, ignore_errors=True)
        env = {**os.environ, "AMENT_PREFIX_PATH": str(ros), "CMAKE_PREFIX_PATH": str(ros)}
        for package in ("tf2_msgs", "bond"):
            with TemporaryDirectory() as tmp:
                configure = [
                    "cmake",
                    f"-S{package}",
                    f"-B{tmp}",
                    "-GNinja",
                    "-DBUILD_TESTING=OFF",
                    "-DCMAKE_BUILD_TYPE=Release",
                    f"-DCMAKE_INSTALL_PREFIX={out}",
                    f"-DPython3_EXECUTABLE={sys.executable}",
                    "-DPYTHON_INSTALL_DIR=python",
                ]
                subprocess.run(configure, env=env, check=True)
                subprocess.run(["cmake", "--build", tmp, "--target", "install"], env=env, check=True)
            shutil.copytree(
                out / "python" / package,
                Path(self.build_lib, package),
                ignore=shutil.ignore_patterns("*.c", "__pycache__"),
                dirs_exist_ok=True,
            )
        # <venv>/lib is what ros-wheels-bootstrapper puts on LD_LIBRARY_PATH.
        self.distribution.data_files[:] = [("lib", [str(p) for p in out.glob("lib/*.so")])]

    def get_outputs(self):
        return []


setup(
    packages=[],
    ext_modules=[Extension("tf2_msgs", [])],  # only marks the wheel as platform-specific
    data_files=[("lib", [])],
    cmdclass={"build_ext": Rosidl},
)
