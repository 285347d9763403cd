"""LiDAR and depth localization for ROS 2, and the point cloud registration behind it."""
