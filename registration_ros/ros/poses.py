"""The trusted pose, as topics."""

from __future__ import annotations

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.node import Node

from registration_ros.config.configuration import Configuration
from registration_ros.localization.estimate import Estimate
from registration_ros.ros import runtime
from registration_ros.ros.conversions import fill

_TWIST_VARIANCE = 1.0  # the twist is a by-product with no error estimate; zero would tell a filter that it is exact


class Poses:
    def __init__(self, node: Node, configuration: Configuration) -> None:
        self._node = node
        self._topics = ("~/pose", "amcl_pose") if configuration.node.amcl_interface else ("~/pose",)
        self._latched = self._advertise()
        self._holds_pose = False
        self._odometry_publisher = node.create_publisher(Odometry, "~/odometry", 10)
        self._pose = PoseWithCovarianceStamped()
        self._pose.header.frame_id = configuration.localizer.global_frame_id
        self._odometry = Odometry(header=self._pose.header, pose=self._pose.pose)  # shared, so filled once
        self._odometry.child_frame_id = configuration.localizer.base_frame_id
        self._odometry.twist.covariance[:] = _TWIST_VARIANCE * np.eye(6).ravel()

    def update(self, estimate: Estimate) -> None:
        if estimate.T_map_base is None or estimate.covariance is None:
            return
        stamp, pose = self._pose.header.stamp, self._pose.pose
        stamp.sec, stamp.nanosec = divmod(estimate.stamp_ns, 10**9)
        fill(pose.pose.position, pose.pose.orientation, estimate.T_map_base)
        pose.covariance[:] = estimate.covariance.ravel()
        self._holds_pose = True
        for publisher in self._latched:
            publisher.publish(self._pose)
        if estimate.twist is not None and self._odometry_publisher.get_subscription_count():
            v, w = self._odometry.twist.twist.linear, self._odometry.twist.twist.angular
            v.x, v.y, v.z, w.x, w.y, w.z = estimate.twist.tolist()
            self._odometry_publisher.publish(self._odometry)

    def withdraw(self) -> None:
        """Keeps the last pose from those who subscribe later. Only a new publisher has an empty latch."""
        if self._holds_pose:
            for publisher in self._latched:
                self._node.destroy_publisher(publisher)
            self._latched, self._holds_pose = self._advertise(), False

    def close(self) -> None:
        for publisher in (*self._latched, self._odometry_publisher):
            self._node.destroy_publisher(publisher)

    def _advertise(self) -> list[Any]:
        return [self._node.create_publisher(PoseWithCovarianceStamped, name, runtime.LATCHED) for name in self._topics]
