/**:
  ros__parameters:
    map_path: ''
    initial_pose:
    - 1.0
    - 2.0
    - 0.0
    - 0.0
    - 0.0
    - 0.5
    global_frame_id: map
    odom_frame_id: odom
    base_frame_id: base_link
    cloud_topics:
    - /points
    odom_topic: /odom
    restamp: false
    planar: false
    min_range: 0.0
    max_range: 300.0
    voxel_size: 0.0
    map_resolution: 0.0
    max_points: 2000
    deskew: true
    statistical_outlier_sigmas: 0.0
    radius_outlier_radius: 0.0
    remove_ground: false
    max_deviation: 0.4
