"""What an operator can ask of the node, under AMCL's names."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from std_srvs.srv import Empty

from registration_ros.ros.faults import Faults
from registration_ros.ros.subscriptions import Following


def listen_for_requests(
    node: Node,
    faults: Faults,
    amcl_interface: bool,
    on_initial_pose: Callable[[PoseWithCovarianceStamped], None],
    search_again: Callable[[], None],
) -> Following:
    """Makes the services, and gives the subscription to `initialpose`."""

    def serve(kind: Any, name: str, action: Callable[[Any], None]) -> None:
        def answer(request: Any, response: Any) -> Any:
            action(request)
            return response

        node.create_service(kind, name, answer)

    serve(Empty, "reinitialize_global_localization", lambda _: search_again())
    if amcl_interface:
        serve(Empty, "request_nomotion_update", lambda _: None)  # every scan is fitted, moving or not
        with contextlib.suppress(ImportError):  # without Nav2, nobody has the type to call it with
            from nav2_msgs.srv import SetInitialPose

            serve(SetInitialPose, "set_initial_pose", lambda request: on_initial_pose(request.pose))
    return Following(node, faults, PoseWithCovarianceStamped, "initialpose", on_initial_pose, 1, raw=False)
