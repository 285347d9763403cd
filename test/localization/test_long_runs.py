"""Nothing grows with the length of a shift."""

import gc
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from drive_rig import HALL, messages, prior_of

from registration_ros.config.settings import Settings
from registration_ros.fitting.surface_icp import as_source
from registration_ros.geometry import se3
from registration_ros.localization.local_map import LocalMap
from registration_ros.localization.localizer import Localizer
from registration_ros.localization.messages import Cloud, Transform
from registration_ros.localization.scan import Scan
from registration_ros.simulation.drive import Drive


@pytest.mark.parametrize("condition", ["tracking", "no map", "no mount"])
def test_memory_is_flat(condition):
    """The vehicle shuttles to and fro over 1.5 m."""
    drive = Drive(HALL, 1.2, start=8.0)
    clouds = [message.points * np.float32([1, 1, 1, 0]) for _, message in messages(drive) if isinstance(message, Cloud)]
    poses = [drive.truth_at(drive.start_ns + k * 10**8 + 5 * 10**7) for k in range(len(clouds))]
    localizer = Localizer(Settings(), None if condition == "no map" else prior_of(HALL))
    for mount in drive.mounts() * (condition != "no mount"):
        localizer.add_transform(mount, static=True)

    def held_after(scans):
        for k in scans:
            place = abs(k % 16 - 8)
            localizer.add_transform(Transform("odom", "base_link", k * 10**8, se3.to_xyz_quaternion(poses[place])))
            localizer.add_cloud(Cloud(k * 10**8, "lidar", clouds[place][::3].copy()))
            localizer.poll()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(256))
    tracemalloc.start()
    try:
        early, late = held_after(range(256, 512)), held_after(range(512, 768))
    finally:
        tracemalloc.stop()
    assert late - early < 10_000 + 0.1 * early * (condition == "no map")  # a local map grows and is pruned by turns
    assert localizer.status.state.trusted is (condition != "no mount")


def test_a_local_map_forgets_what_is_far_behind():
    x, y = np.mgrid[-3:3:0.1, -3:3:0.1].reshape(2, -1) + 0.05
    ground = as_source(np.column_stack([x, y, 0 * x]))
    local, scan = LocalMap(0.1, False), Scan(0, ground, ground[:0], None, 0, np.zeros(6), False)
    sizes = []
    for metres in range(0, 2800, 10):
        local.add(scan, se3.from_xyz_rpy([metres, 0, 0, 0, 0, 0]), np.zeros(6))
        sizes.append(len(local.surface))
        assert (local.surface.nearest(ground[::50, :3] + (metres, 0, 0)) >= 0).all()
    assert max(sizes[160:]) <= max(sizes[:160])
    assert (local.surface.nearest(ground[::50, :3]) == -1).all()


def test_warming_up_leaves_no_kernel_to_compile_in_the_middle_of_a_drive():
    script = """
import sys
from registration_ros.localization.warm_up import warm_up
warm_up()
for name, module in list(sys.modules.items()):
    if name.startswith(("registration_ros.localization", "registration_ros.fitting")):
        for kernel in vars(module).values():
            cached = "Disposable" in type(getattr(kernel, "_cache", None)).__name__
            if cached and kernel.__module__ == name and not kernel.signatures:
                print(name, kernel.__name__)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == ""
