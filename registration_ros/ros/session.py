"""One active spell of the node: a localizer, with what feeds it and what it feeds."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.node import Node
from rclpy.time import Time

from registration_ros.config.configuration import Configuration
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.incident import Stop
from registration_ros.localization.estimate import Estimate, State, Status
from registration_ros.localization.localizer import Localizer
from registration_ros.ros.conversions import pose_numbers
from registration_ros.ros.correction import Correction
from registration_ros.ros.faults import Faults
from registration_ros.ros.inputs import Inputs
from registration_ros.ros.live_map import LiveMap
from registration_ros.ros.map_loader import LoadedMap
from registration_ros.ros.map_saver import MapSaver
from registration_ros.ros.pose_memory import PoseMemory
from registration_ros.ros.poses import Poses
from registration_ros.ros.recorder import Recorder
from registration_ros.ros.tape import EnteredMap, FellSilent, Hinted, Scanned, SearchedAgain
from registration_ros.ros.visualization import Visualization

_NO_BOUND = 9999.0  # metres. JSON, and so VDA 5050, has no infinity


class Session:
    """Calls `report` when the state or the map changes."""

    def __init__(
        self,
        node: Node,
        configuration: Configuration,
        loaded: LoadedMap,
        faults: Faults,
        memory: PoseMemory,
        saver: MapSaver,
        report: Callable[[], None],
    ) -> None:
        self.map = self._next_map = loaded  # the one that the poses are in, and the one that the localizer was given
        self._node, self._configuration, self._faults = node, configuration, faults
        self._memory, self._saver, self._report = memory, saver, report
        self._searcher = ThreadPoolExecutor(1)
        self.localizer = Localizer(configuration.localizer, loaded.prior, self._searcher)
        self.live_map = LiveMap(self.localizer) if loaded.prior is None and configuration.node.map_memory else None
        self.recorder = Recorder(node, configuration, loaded, faults)
        self.visualization = Visualization(node, configuration.localizer.global_frame_id)
        self.correction = Correction(node, configuration, self.localizer)
        self.inputs = Inputs(node, configuration, self.localizer, self.correction, faults, self.recorder, self.work)
        self._poses = Poses(node, configuration)
        self._state = State.WAITING
        self._last = self._last_trusted = Estimate(0, State.WAITING, "")
        self.visualization.set_map(loaded.prior)
        # initial_pose says where the vehicle starts, which is no longer so once it has been tracked.
        if memory.last or not configuration.localizer.initial_pose:
            T_map_base = memory.recall(loaded.identity)
            if T_map_base is not None:
                self._hint(Hinted(T_map_base, None, True))
                node.get_logger().info("starting from the saved pose, which the scans must confirm")

    def work(self, now_ns: int | None = None) -> None:
        estimates = self.localizer.poll(now_ns)
        status = self.localizer.status
        moved_on = self.map is not self._next_map and self.localizer.prior is self._next_map.prior
        if moved_on:
            self._enter_next_map()
        for estimate in estimates:
            self.recorder.note(Scanned(estimate.stamp_ns, estimate.T_map_base, status.state.trusted))
            if estimate.state is not State.WAITING:
                self._last = estimate
            if estimate.T_map_base is not None and status.state.trusted:
                self._give(estimate, estimate.T_map_base)
        if status.state is not self._state or moved_on:
            stopped, self._state = self._state.trusted and not status.state.trusted, status.state
            self._report()  # ahead of what takes longer
            if not status.state.trusted:
                self.correction.withdraw(status.state)
                self._poses.withdraw()
                self.visualization.withdraw()
            if stopped and now_ns and not estimates:
                self.recorder.note(FellSilent())
            if stopped:
                self._note_stop(status)
        if estimates:
            self.recorder.write_if_due()

    def watch(self) -> None:
        """About once a second."""
        limit = self._configuration.node.map_memory
        if self.live_map and self.live_map.megabytes > limit:
            self._stop_mapping()
            message = f"the map has taken {limit:g} MB, so it is saved and grows no further; tracking goes on"
            self._faults.report("map_full", f"{message}. Raise map_memory, or set it to 0 to only track", math.inf)

    def figures(self) -> dict[str, str]:
        """Of the last scan. The first two and the pose are VDA 5050's."""
        last, trusted = self._last, self._last_trusted
        score, bound, pose = 0.0, _NO_BOUND, {}
        if self._state.trusted and trusted.T_map_base is not None:
            x, y, z, _, _, yaw = se3.to_xyz_rpy(trusted.T_map_base)
            pose = {"x": f"{x:.4f}", "y": f"{y:.4f}", "z": f"{z:.4f}", "yaw": f"{yaw:.5f}"}
            pose["stamp"] = seconds_text(trusted.stamp_ns)
            score = trusted.fitness if trusted.fitness >= 0 else score
            bound = trusted.deviation if trusted.deviation < bound else bound
        return {
            "localization_score": f"{score:.3f}",
            "deviation_range": f"{bound:.3f}",
            **pose,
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
            T_map_base[2, 3] *= bool(message.pose.pose.position.z)  # a click has no height, in either frame
        elif frame != map_frame:
            raise InputError(f"the initial pose is in the frame {frame!r}; give it in {map_frame}")
        self._hint(Hinted(T_map_base, Time.from_msg(message.header.stamp).nanoseconds or None, False))
        self.work()

    def search_again(self) -> None:
        self.recorder.note(SearchedAgain())
        self.localizer.search_again()
        self.work()

    def set_map(self, loaded: LoadedMap) -> None:
        self._next_map = loaded
        self._stop_mapping()
        self._faults.clear("map_full")
        self.recorder.note(loaded)
        self.localizer.set_map(loaded.prior)
        self.work()

    def configure(self, configuration: Configuration) -> None:
        if configuration.localizer != self._configuration.localizer:
            self.localizer.configure(configuration.localizer)
            self.recorder.note(configuration.localizer)
        self._configuration = self.inputs.configuration = self.correction.configuration = configuration

    def close(self) -> None:
        self._stop_mapping()
        self._faults.clear("map_full")
        self._searcher.shutdown(wait=False, cancel_futures=True)
        for part in (self.recorder, self.inputs, self.correction, self._poses, self.visualization):
            part.close()

    def _give(self, estimate: Estimate, T_map_base: np.ndarray) -> None:
        self._last_trusted, self._memory.last = estimate, (T_map_base, self.map.identity)
        for output in (self.correction, self._poses, self.visualization):
            output.update(estimate)
        if self.live_map:
            self.live_map.update(T_map_base)

    def _hint(self, hint: Hinted) -> None:
        self.localizer.set_initial_pose(*hint)
        self.recorder.note(hint)

    def _enter_next_map(self) -> None:
        """No pose of the old map may stand beside the new one's name."""
        self.map, self._last_trusted = self._next_map, self._last_trusted._replace(T_map_base=None)
        self.recorder.note(EnteredMap())
        self.visualization.set_map(self.map.prior)

    def _note_stop(self, status: Status) -> None:
        if self._memory.last:
            x, y, _, _, _, yaw = se3.to_xyz_rpy(self._memory.last[0])
            now_ns = self._node.get_clock().now().nanoseconds
            stop = Stop(now_ns, status.state.value, status.reason, (x, y, yaw), self._last_trusted.stamp_ns)
            folder = self.recorder.keep(stop)
            self._node.get_logger().warning(f"stop: {stop}" + (f" (recording to {folder})" if folder else ""))

    def _stop_mapping(self) -> None:
        if self.live_map:
            self._saver.end(self.live_map)
        self.live_map = None


def seconds_text(stamp_ns: int) -> str:
    return "{}.{:09d}".format(*divmod(stamp_ns, 10**9))
