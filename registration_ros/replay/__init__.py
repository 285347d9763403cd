"""Bags through the localizer, offline and without ROS."""
