import os
import signal
from pathlib import Path

import pytest

# Before any test can start ROS: made-up transforms must never reach a robot on the network.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
# A shell starts its background jobs with Ctrl-C ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """Real recordings and maps, which may not be redistributed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the third-party data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Maps and saved poses stay out of the user's folders. Compiled kernels are shared, to save compiling them."""
    from registration_ros.cache import cache_dir

    kernels, cache = cache_dir().absolute() / "kernels", tmp_path_factory.mktemp("cache")
    if kernels.is_dir():
        (cache / "kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGISTRATION_ROS_CACHE", str(cache))
        patch.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros_home")))
        yield
