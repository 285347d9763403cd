"""Serves both colcon and pip. A [project] table in pyproject.toml would break the colcon build."""

from glob import glob
from xml.etree import ElementTree

from setuptools import find_packages, setup

NAME = "registration_ros"
manifest = ElementTree.parse("package.xml")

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
    ],
    install_requires=[
        "numpy>=1.21",  # Humble's, which an install must not move
        "scipy>=1.8",
        "numba>=0.57",
        "open3d-cpu>=0.18; platform_system == 'Linux' and platform_machine == 'x86_64'",
        "open3d>=0.18; platform_system != 'Linux' or platform_machine != 'x86_64'",
        "rosbags>=0.11.9",
        "lz4",
        "backports.zstd; python_version < '3.14'",
        "PyYAML",
        "Pillow",
        "matplotlib>=3.5",
        "tqdm",
    ],
    extras_require={
        "las": ["laspy[lazrs]"],
        "e57": ["pye57"],
        "test": ["pytest", "hypothesis", "mcap"],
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
