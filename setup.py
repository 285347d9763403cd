"""Serves both colcon and pip. A [project] table in pyproject.toml would break the colcon build."""

from glob import glob
from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "registration_ros"
manifest = ElementTree.parse("package.xml")


def requirements(name):
    lines = Path(f"requirements/{name}.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


setup(
    name=NAME,
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    python_requires=">=3.10",
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.py")),
        (f"share/{NAME}/config", glob("config/*.*")),
        (f"share/{NAME}/requirements", glob("requirements/*.txt")),  # --symlink-install needs them listed
    ],
    install_requires=requirements("node"),
    extras_require={
        "tools": requirements("tools"),
        "las": [*requirements("tools"), "laspy[lazrs]"],
        "e57": [*requirements("tools"), "pye57"],
        "test": ["pytest>=7", "pytest-xdist", "hypothesis", "mcap"],
        "lint": ["ruff~=0.17.8", "mypy~=2.5.0", "types-PyYAML"],
        "bench": ["small-gicp", "kiss-icp", "threadpoolctl"],
    },
    entry_points={
        "console_scripts": [
            f"registration-ros = {NAME}.cli.main:main",
            f"localizer = {NAME}.cli.main:localizer",
        ]
    },
)
