"""Topics for RViz, each built only while someone listens."""

from __future__ import annotations

import array
import collections
import math
import textwrap
import time

import numpy as np
from geometry_msgs.msg import Pose, PoseStamped, TransformStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from registration_ros.geometry import pages, se3
from registration_ros.localization.estimate import Estimate, State, Status
from registration_ros.localization.prior_map import PriorMap
from registration_ros.ros import runtime
from registration_ros.ros.conversions import fill, pose_message
from registration_ros.ros.health import summary

_MAP_POINTS, _PATH_POSES, _PATH_STEP = 100_000, 400, 0.25
_MAP_SECONDS = 5.0  # RViz's Reset drops the map and does not ask for it again, so it is resent this often
_HIGHEST_TEXT = 12.0  # metres; up to this, the state stands above the roof, so that no point hides it
_LINE = 1.7  # metres, for a line of that text
_LEVEL = 0.8  # a normal with more than this in z is of a floor or a roof, which would hide the rest from above
_GREEN, _AMBER, _RED = (ColorRGBA(r=r, g=g, b=0.3, a=1.0) for r, g in ((0.3, 1.0), (1.0, 0.85), (1.0, 0.35)))


class Visualization:
    """RViz first looks at its fixed frame's origin, and clicks on that frame's ground plane.

    So `origin_frame` lies on the floor in the middle of the map. A map with coordinates too large for RViz's float32
    is also drawn in that frame.
    """

    def __init__(self, node: Node, map_frame: str) -> None:
        self.origin_frame = f"{map_frame}_origin"
        self.T_map_origin = self._T_drawn_map = np.eye(4)
        self._node, self._map_frame, self._frame = node, map_frame, map_frame
        self._tf_static = node.create_publisher(TFMessage, "/tf_static", runtime.LATCHED)
        self._map = node.create_publisher(PointCloud2, "~/map", runtime.LATCHED)
        self._aligned = node.create_publisher(PointCloud2, "~/aligned_points", 1)
        self._path = node.create_publisher(Path, "~/path", 1)
        self._markers = node.create_publisher(MarkerArray, "~/markers", 1)
        self._prior: PriorMap | None = None
        self._map_due = -math.inf
        self._clock_ns = 0
        self._trail: collections.deque[tuple[int, np.ndarray]] = collections.deque(maxlen=_PATH_POSES)
        self._T_map_base = np.eye(4)  # where the state is written
        self._text_height = _HIGHEST_TEXT

    def set_map(self, prior: PriorMap | None) -> None:
        self._prior, self._map_due = prior, -math.inf
        self._trail.clear()
        self._T_map_base = self.T_map_origin = np.eye(4)
        if prior is not None:
            low, high = np.percentile(_some(prior.surface.points, 20_000), [1, 99], axis=0)
            self.T_map_origin[:3, 3] = prior.origin + np.append((low + high)[:2] / 2, low[2])
            self._text_height = min(float(high[2] - low[2]) + 1.0, _HIGHEST_TEXT)
        far = prior is not None and prior.origin[:2].any()
        self._frame = self.origin_frame if far else self._map_frame
        self._T_drawn_map = se3.invert(self.T_map_origin) if far else np.eye(4)
        edge = TransformStamped(header=Header(frame_id=self._map_frame), child_frame_id=self.origin_frame)
        fill(edge.transform.translation, edge.transform.rotation, self.T_map_origin)
        self._tf_static.publish(TFMessage(transforms=[edge]))

    def update(self, estimate: Estimate) -> None:
        if estimate.T_map_base is None:
            return
        self._T_map_base = T = estimate.T_map_base
        if not self._trail or math.dist(T[:2, 3], self._trail[-1][1][:2, 3]) > _PATH_STEP:
            self._trail.append((estimate.stamp_ns, T))
        if estimate.points is not None and self._aligned.get_subscription_count():
            points = se3.transform(self._T_drawn_map @ T, estimate.points[:, :3])
            self._aligned.publish(self._cloud(points, estimate.stamp_ns))

    def withdraw(self) -> None:
        self._trail.clear()  # or the path would join two places that the vehicle never drove between

    def refresh(self, status: Status) -> None:
        self._refresh_map()
        if self._path.get_subscription_count():
            poses = [PoseStamped(header=self._header(stamp_ns), pose=self._pose(T)) for stamp_ns, T in self._trail]
            self._path.publish(Path(header=self._header(0), poses=poses))
        if self._markers.get_subscription_count():
            self._markers.publish(self._markers_of(status))

    def close(self) -> None:
        for publisher in (self._tf_static, self._map, self._aligned, self._path, self._markers):
            self._node.destroy_publisher(publisher)

    def _refresh_map(self) -> None:
        before_ns, self._clock_ns = self._clock_ns, self._node.get_clock().now().nanoseconds
        due = time.monotonic() > self._map_due or self._clock_ns < before_ns  # RViz resets itself when a bag loops
        if due and self._prior is not None and self._map.get_subscription_count():
            points = se3.transform(self._T_drawn_map, _upright(self._prior))
            self._map.publish(self._cloud(points, 0))
            self._map_due = time.monotonic() + _MAP_SECONDS

    def _markers_of(self, status: Status) -> MarkerArray:
        markers = [Marker(header=self._header(0), action=Marker.DELETEALL), *self._label(status)]
        for index, hypothesis in enumerate(status.hypotheses):
            arrow = self._marker("hypotheses", index, Marker.ARROW, hypothesis.T_map_base)
            arrow.scale.x, arrow.scale.y, arrow.scale.z, arrow.color = 2.5, 0.5, 0.5, _AMBER
            markers.append(arrow)
        return MarkerArray(markers=markers)

    def _label(self, status: Status) -> tuple[Marker, Marker]:
        """The state as text, over a plate that keeps the points from showing between its letters."""
        lines = [*textwrap.wrap(summary(status), 40), *(fault.name for fault in status.faults)]
        width, height = 0.47 * _LINE * (max(map(len, lines)) + 1), _LINE * (len(lines) + 0.3)
        T_map_plate = np.eye(4)
        T_map_plate[:3, 3] = self._T_map_base[:3, 3] + (0.0, 3.0 + height / 2, self._text_height)  # clear of the arrow
        plate = self._marker("state", 1, Marker.CUBE, T_map_plate)
        plate.scale.x, plate.scale.y, plate.scale.z, plate.color = width, height, 0.01, ColorRGBA(a=1.0)
        text = self._marker("state", 0, Marker.TEXT_VIEW_FACING, T_map_plate)
        text.text = "\n".join(lines)
        text.color = _GREEN if status.state is State.TRACKING else _AMBER if status.state.trusted else _RED
        text.scale.x, text.scale.z = _LINE / 3, _LINE  # x is the width of a space
        text.pose.position.z += height / 2
        return text, plate

    def _marker(self, group: str, index: int, kind: int, T_map_marker: np.ndarray) -> Marker:
        marker = Marker(header=self._header(0), ns=group, id=index, type=kind, pose=self._pose(T_map_marker))
        marker.lifetime.sec = 3  # a node that has died must not leave `tracking` on the screen
        return marker

    def _cloud(self, points: np.ndarray, stamp_ns: int) -> PointCloud2:
        fields = [PointField(name=n, offset=4 * k, datatype=PointField.FLOAT32, count=1) for k, n in enumerate("xyz")]
        cloud = PointCloud2(header=self._header(stamp_ns), height=1, width=len(points), fields=fields, is_dense=True)
        cloud.point_step, cloud.row_step = 12, 12 * len(points)
        cloud.data = array.array("B", points.astype(np.float32).tobytes())  # any other type is checked byte by byte
        return cloud

    def _header(self, stamp_ns: int) -> Header:
        return Header(stamp=runtime.time_message(stamp_ns), frame_id=self._frame)

    def _pose(self, T_map_base: np.ndarray) -> Pose:
        return pose_message(self._T_drawn_map @ T_map_base)


def _upright(prior: PriorMap) -> np.ndarray:
    """A sample of the map without its floors and roofs, in the map frame."""
    patches = _some(prior.surface.patches[: len(prior.surface)], 3 * _MAP_POINTS)
    points, normals = patches[:, :3], patches[:, 3:6]
    return _some(points[np.abs(normals[:, 2]) < _LEVEL], _MAP_POINTS) + prior.origin


def _some(rows: np.ndarray, limit: int) -> np.ndarray:
    return pages.every(rows, len(rows) // limit + 1)
