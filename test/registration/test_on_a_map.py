import json

import numpy as np
import pytest

from registration_ros import InputError, register
from registration_ros.cli.main import main
from registration_ros.config.settings import Settings
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import write_cloud
from registration_ros.localization.prior_map import PriorMap
from registration_ros.registration import metrics
from registration_ros.simulation.site import corridor, warehouse

SITE = warehouse(rows=1, bays=3)
UTM = se3.from_xyz_rpy([5e5, 5.4e6, 300, 0, 0, 0])


def scan(site, metres, height, rings=16):
    """From a point of the site's route, and T_map_sensor."""
    xy, yaw = (values[0] for values in site.along_route(np.array([metres])))
    T = se3.from_xyz_rpy([xy.real, xy.imag, height, 0, 0, yaw])
    turn, rise = np.meshgrid(np.radians(np.arange(0, 360, 0.5)), np.radians(2 * np.arange(rings) - rings + 1))
    rays = np.stack([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)], axis=-1).reshape(-1, 3)
    ranges = site.today.ranges(np.tile(T[:3, 3], (len(rays), 1)), rays @ T[:3, :3].T)
    ranges = ranges + np.random.default_rng(0).normal(0, 0.01, len(rays))
    return rays[ranges < 25] * ranges[ranges < 25, None], site.T_map_site @ T


@pytest.fixture(scope="module")
def prior():
    return PriorMap.build(SITE.survey(), Settings())


@pytest.fixture
def grid(tmp_path):
    walls = SITE.floor_plan()[:, :2]
    corner = walls.min(axis=0) - 1
    columns, rows = ((walls - corner) / 0.05).astype(int).T
    image = np.full((rows.max() + 20, columns.max() + 20), 254, np.uint8)
    image[rows, columns] = 0
    (tmp_path / "map.pgm").write_bytes(b"P5 %d %d 255\n" % image.shape[::-1] + image[::-1].tobytes())
    (tmp_path / "map.yaml").write_text(f"image: map.pgm\nresolution: 0.05\norigin: [{corner[0]}, {corner[1]}, 0]\n")
    return tmp_path / "map.yaml"


def test_a_scan_is_placed_on_a_cloud_at_utm_coordinates():
    points, T = scan(SITE, 3.0, 1.8)
    result = register(points, se3.transform(UTM, SITE.survey()), z_up=True)
    assert result.accepted and metrics.point_error(points, result.transform, UTM @ T) < 0.03


def test_a_scan_need_not_be_in_its_sensors_frame(prior):
    points, T = scan(SITE, 12.0, 1.8)
    away = se3.from_xyz_rpy([300, -200, 40, 0, 0, 2])
    result = register(se3.transform(away, points), prior, z_up=True)
    assert result.accepted and metrics.point_error(points, result.transform @ away, T) < 0.03


@pytest.mark.parametrize(("height", "rings"), [(0.3, 1), (0.6, 16)])
def test_2d_and_3d_scans_are_placed_on_a_grid(grid, height, rings):
    points, T = scan(SITE, 3.0, height, rings)
    result = register(points[:, :2] if rings == 1 else points, grid)
    assert result.accepted
    np.testing.assert_allclose(result.transform[:2], T[:2], atol=0.05)


def test_another_building_is_refused_and_a_corridor_is_not_placed(prior):
    passage = corridor()
    points, _ = scan(passage, 28.0, 1.0)
    assert not register(points, prior, z_up=True).accepted
    assert not register(points[np.abs(points[:, 0]) < 8], passage.survey(), z_up=True).accepted


def test_the_command_takes_a_grid(grid, tmp_path, capsys):
    points, T = scan(SITE, 3.0, 0.3, 1)
    write_cloud(tmp_path / "scan.pcd", points)
    assert (
        main(["register", str(tmp_path / "scan.pcd"), str(grid), "--z-up", "--json", "--plot", str(tmp_path / "a.png")])
        == 0
    )
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["transform"][:2], T[:2], atol=0.05)
    assert main(["register", str(tmp_path / "scan.pcd"), str(grid), "--method", "gicp"]) == 2


def test_options_and_wrong_units_are_named(prior):
    points, _ = scan(SITE, 3.0, 1.8)
    with pytest.raises(InputError, match="z_up"):
        register(points, prior, "gicp", z_up=True)
    with pytest.raises(InputError, match="metres"):
        register(points / 1000, prior, z_up=True)
