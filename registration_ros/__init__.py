"""LiDAR and depth localization for ROS 2, and the point cloud registration behind it."""

from typing import TYPE_CHECKING, Any

from registration_ros.errors import InputError

if TYPE_CHECKING:
    from registration_ros.api import Features, Registration, register, register_depth, register_many

__all__ = ["Features", "InputError", "Registration", "register", "register_depth", "register_many"]


def __getattr__(name: str) -> Any:
    """NumPy and numba load on first use, so that `--help` and the launch files need not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from registration_ros import api

    return getattr(api, name)
