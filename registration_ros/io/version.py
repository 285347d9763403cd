"""This package's version."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree


def version() -> str:
    manifest = Path(__file__).parents[2] / "package.xml"  # of a clone, which need not be installed
    if manifest.exists():
        return str(ElementTree.parse(manifest).findtext("version"))
    return metadata.version("registration_ros")
