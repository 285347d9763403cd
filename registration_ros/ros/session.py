"""One active spell of the node: a localizer, with what feeds it and what it feeds."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from rclpy.time import Time

from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.localization.estimate import Estimate, State
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.prior_map import PriorMap
from registration_ros.mapping.mapper import Mapper
from registration_ros.ros.conversions import pose_numbers
from registration_ros.ros.correction import Correction
from registration_ros.ros.faults import Faults
from registration_ros.ros.inputs import Inputs
from registration_ros.ros.parameters import Configuration
from registration_ros.ros.pose_memory import PoseMemory
from registration_ros.ros.poses import Poses
from registration_ros.ros.visualization import Visualization


class Session:
    """Calls `report` when the state changes."""

    def __init__(
        self,
        node: Node,
        configuration: Configuration,
        prior: PriorMap | None,
        faults: Faults,
        memory: PoseMemory,
        report: Callable[[], None],
    ) -> None:
        self._configuration, self._memory, self._report = configuration, memory, report
        self._searcher = ThreadPoolExecutor(1)
        self.localizer = Localizer(configuration.localizer, prior, self._searcher)
        self.mapper = Mapper(self.localizer, live=True) if prior is None else None
        self.visualization = Visualization(node, configuration.localizer.global_frame_id)
        self.correction = Correction(node, configuration, self.localizer)
        self.inputs = Inputs(node, configuration, self.localizer, self.correction, faults, self.work)
        self._poses = Poses(node, configuration)
        self._identity = "" if prior is None else prior.identity
        self._state = State.WAITING
        self._last = self._last_trusted = Estimate(0, State.WAITING, "")
        self.visualization.set_map(prior)
        # initial_pose says where the vehicle starts, which is no longer so once it has been tracked.
        if memory.last or not configuration.localizer.initial_pose:
            T_map_base = memory.recall(self._identity)
            if T_map_base is not None:
                self.localizer.set_initial_pose(T_map_base, saved=True)
                node.get_logger().info("starting from the saved pose, which the scans must confirm")

    def work(self, now_ns: int | None = None) -> None:
        estimates = self.localizer.poll(now_ns)
        state = self.localizer.status.state
        for estimate in estimates:
            if estimate.state is not State.WAITING:
                self._last = estimate
            if estimate.T_map_base is not None and state.trusted:
                self._last_trusted, self._memory.last = estimate, (estimate.T_map_base, self._identity)
                for output in (self.correction, self._poses, self.visualization):
                    output.update(estimate)
        if state is not self._state:
            self._state = state
            self._report()  # ahead of what takes longer
            if not state.trusted:
                self.correction.withdraw(state)
                self._poses.withdraw()
                self.visualization.withdraw()

    def figures(self) -> dict[str, str]:
        """Of the last scan. The first two are VDA 5050's."""
        last, trusted = self._last, self._last_trusted if self._state.trusted else None
        return {
            "localization_score": f"{trusted.fitness if trusted and trusted.fitness >= 0 else 0.0:.3f}",
            "deviation_range": f"{trusted.deviation if trusted else math.inf:.3f}",
            "fitness": f"{last.fitness:.3f}",
            "rmse": f"{last.rmse:.4f}",
            "scan_ms": f"{1e3 * (last.seconds + self.inputs.decoding_seconds):.2f}",
            "searches": str(self.localizer.searches),
        }

    def set_initial_pose(self, message: PoseWithCovarianceStamped) -> None:
        frame, map_frame = message.header.frame_id.lstrip("/"), self._configuration.localizer.global_frame_id
        T_map_base = se3.from_xyz_quaternion(pose_numbers(message.pose.pose))
        if frame == self.visualization.origin_frame:
            T_map_base = self.visualization.T_map_origin @ T_map_base
        elif frame != map_frame:
            raise InputError(f"the initial pose is in the frame {frame!r}; give it in {map_frame}")
        self.localizer.set_initial_pose(T_map_base, Time.from_msg(message.header.stamp).nanoseconds or None)
        self.work()

    def search_again(self) -> None:
        self.localizer.search_again()
        self.work()

    def set_map(self, prior: PriorMap) -> None:
        self._identity = prior.identity
        self._stop_mapping()
        self.localizer.set_map(prior)
        self.visualization.set_map(prior)
        self.work()

    def configure(self, configuration: Configuration) -> None:
        if configuration.localizer != self._configuration.localizer:
            self.localizer.configure(configuration.localizer)
        self._configuration = self.inputs.configuration = self.correction.configuration = configuration

    def _stop_mapping(self) -> None:
        if self.mapper:
            self.mapper.close()
        self.mapper = None

    def close(self) -> None:
        self._stop_mapping()
        self._searcher.shutdown(wait=False, cancel_futures=True)
        for part in (self.inputs, self.correction, self._poses, self.visualization):
            part.close()
