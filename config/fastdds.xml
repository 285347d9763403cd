<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS with room for large clouds in shared memory. UDP is left to ROS: a UDP transport named here would be added
  to ROS's own, and so reach the network in spite of ROS_LOCALHOST_ONLY.
  Set it for the sensor's driver above all, and for the localizer:
    export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml   # Humble, Jazzy
    export FASTDDS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml    # Kilted and later
  For clouds that cross the network, also raise net.core.rmem_max and net.core.rmem_default to 16777216 with sysctl:
  the UDP buffers follow the system's.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>roomy_shared_memory</transport_id>
      <type>SHM</type>
      <!-- Four clouds of 128 x 1024 points. Each process takes this much of /dev/shm. -->
      <segment_size>25165824</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="vehicle" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>roomy_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
