import re
from pathlib import Path

from registration_ros.cli.main import main


def test_the_version_is_the_manifests(capsys):
    version = re.search("<version>(.*)</version>", (Path(__file__).parents[1] / "package.xml").read_text())[1]
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"registration-ros {version}\n"
