"""`edit` on made-up rooms and a simulated warehouse, against the motions that were put in."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from registration_ros.cli.main import main
from registration_ros.errors import InputError
from registration_ros.geometry import se3
from registration_ros.io.cloud_files import read_cloud, write_cloud
from registration_ros.io.occupancy import centres, read_cells, read_grid_file
from registration_ros.io.survey_points import read_survey_points
from registration_ros.io.transform_files import read_transform
from registration_ros.mapping.editing.grids import Grid, moved
from registration_ros.mapping.surfaces import surfaces_of
from registration_ros.simulation.site import warehouse

MARKS = np.array([(0, 0, 0), (12, 0, 1), (12, 8, 0), (0, 8, 2), (5, 3, 1.0)])
T_SITE_MAP = se3.from_xyz_rpy([500_000, 4_000_000, 0, 0, 0, 0.6])
TILT = se3.from_xyz_rpy([0, 0, 1.5, 0.2, -0.35, 0])


def box(low, high, spacing=0.08):
    axes = [np.linspace(a, b, round((b - a) / spacing) + 1) for a, b in zip(low, high, strict=True)]
    faces = (np.meshgrid(*axes[:k], axes[k][[0, -1]], *axes[k + 1 :]) for k in range(3))
    return np.vstack([np.reshape(face, (3, -1)).T for face in faces])


def room(noise=0.003):
    """12 x 8 m, with a pillar."""
    points = np.vstack([box((0, 0, 0), (12, 8, 3)), box((5, 3, 0), (6, 4, 3))])
    return points + np.random.default_rng(0).normal(0, noise, points.shape)


@pytest.fixture
def edit(tmp_path):
    def run(source, *options, status=0, out="out"):
        if isinstance(source, np.ndarray):
            write_cloud(tmp_path / "given.pcd", source)
            source = tmp_path / "given.pcd"
        assert main(["edit", *map(str, (source, "--out", tmp_path / out, *options))]) == status
        summary = tmp_path / out / "summary.json"
        return json.loads(summary.read_text()) if summary.exists() else None

    return run


@pytest.fixture
def table(tmp_path):
    def write(in_map, surveyed, axes="xy"):
        header = ",".join([*(f"map_{axis}" for axis in axes), *axes])
        rows = np.hstack([in_map[:, : len(axes)], surveyed[:, : len(axes)]])
        np.savetxt(tmp_path / "points.csv", rows, "%.4f", ",", header=header, comments="")
        return tmp_path / "points.csv"

    return write


def cells_at(folder, places):
    """O for occupied, . for free, ? for unknown."""
    grid = read_grid_file(folder / "map.yaml")
    (occupied, free), found = read_cells(grid), ""
    for x, y in np.floor((np.array(places)[:, :2] - grid.origin[:2]) / grid.resolution).astype(int):
        known = 0 <= y < len(free) and 0 <= x < len(free.T)
        found += "O" if known and occupied[y, x] else "." if known and free[y, x] else "?"
    return found


def test_aligning_keeps_heights_and_what_was_painted(edit, table, tmp_path, capsys):
    edit(room(), out="plain")
    grid = read_grid_file(tmp_path / "plain/map.yaml")
    shades = np.array(Image.open(grid.image))
    x, y = ((np.array([9, 6]) - grid.origin[:2]) / grid.resolution).astype(int)
    shades[::-1][y - 2 : y + 3, x - 2 : x + 3] = 0
    Image.fromarray(shades).save(grid.image)

    summary = edit(tmp_path / "plain", "--align", table(MARKS, se3.transform(T_SITE_MAP, MARKS)))
    assert summary["fit"] and not summary["remarks"] and summary["alignment"]["worst_m"] < 1e-3
    assert "point 5: residual 0.000 m" in capsys.readouterr().out
    expected = se3.transform(T_SITE_MAP, room())
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - expected).max() < 1e-3
    assert np.abs(se3.transform(read_transform(tmp_path / "out/transform.txt"), room()) - expected).max() < 1e-3
    places = se3.transform(T_SITE_MAP, np.array([(9, 6, 0), (9, 2, 0), (9, 9, 0.0)]))
    assert cells_at(tmp_path / "out", places) == "O.?"
    walls = []
    for folder in ("plain", "out"):
        grid = read_grid_file(tmp_path / folder / "map.yaml")
        walls.append(centres(grid, read_cells(grid)[0]))
    back = se3.transform(se3.invert(T_SITE_MAP), walls[1])
    for axis, wall in ((0, 0), (0, 12), (1, 0), (1, 8)):
        before, after = (cells[np.abs(cells[:, axis] - wall) < 0.25, axis].mean() for cells in (walls[0], back))
        assert after == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda marks: marks * 1.04, "--scale 1.04"),
        (lambda marks: marks[:, [1, 0, 2]], "swap the columns"),
        (lambda marks: marks + np.outer(np.arange(5) == 2, (1, 0, 0)), "without point 3"),
        (lambda marks: marks + np.outer(np.arange(5) == 2, (0, 0, 1)), "not in height"),
    ],
)
def test_a_poor_alignment_is_written_unscaled_and_explained(edit, table, tmp_path, spoil, words):
    summary = edit(room(), "--align", table(MARKS, spoil(MARKS), "xyz"), status=1)
    assert words in summary["reasons"][0] and "not fit for use" in (tmp_path / "out/report.html").read_text()
    assert np.linalg.det(summary["transform"]) == pytest.approx(1) and summary["tilted_deg"] == 0


def test_millimetres_are_named_and_then_scaled_levelled_and_aligned(edit, table, tmp_path):
    given = 1000 * se3.transform(TILT, room())
    assert "--scale 0.001" in edit(given, status=1, out="mm")["reasons"][0]
    on_floor = MARKS * (1, 1, 0)
    points = table(1000 * se3.transform(TILT, on_floor), se3.transform(T_SITE_MAP, on_floor))
    assert not edit(given, "--scale", 0.001, "--level", "--align", points)["remarks"]
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - se3.transform(T_SITE_MAP, room())).max() < 0.003


def test_surveyed_heights_level_a_map_and_its_grid_is_made_anew(edit, table, tmp_path):
    assert "slopes by 23.0°" in edit(se3.transform(TILT, room()), out="tilted")["remarks"][-1]
    summary = edit(tmp_path / "tilted/map.yaml", "--align", table(se3.transform(TILT, MARKS[:3]), MARKS[:3], "xyz"))
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - room()).max() < 0.003 and "anew" in summary["remarks"][0]
    assert cells_at(tmp_path / "out", [(2, 2), (9, 6), (9, 9)]) == "..?"


def test_crop_and_erase_cut_the_cloud_and_the_grid_alike(edit, tmp_path):
    edit(room(), out="plain")
    edit(tmp_path / "plain", "--crop", "-1 -1, 13 -1, 13 1, 8 9, -1 9", "--erase", "6.5 4.5 4.5 2.5")
    x, y, _ = room().T
    kept = (y < 1 + 1.6 * (13 - x)) & ~((np.abs(x - 5.5) < 1) & (np.abs(y - 3.5) < 1))
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - room()[kept]).max() < 1e-5
    places = [(x, 3.5) for x in np.arange(4.8, 5.2, 0.05)]
    assert "O" in cells_at(tmp_path / "plain", places) and cells_at(tmp_path / "out", places) == "." * len(places)
    assert cells_at(tmp_path / "out", [(11, 7), (11, 1)]) == "?."


@pytest.mark.parametrize(
    ("crop", "words"), [("4 2 7 5", "Too little"), ("1 -1 11 2", "one way"), ("1 1 11 2", "no walls")]
)
def test_an_unfit_map_does_not_replace_a_fit_one(edit, tmp_path, crop, words):
    edit(room())
    assert edit(room(), "--crop", crop, "--overwrite", status=1)["fit"]
    assert words in json.loads((tmp_path / "out/unfit/summary.json").read_text())["reasons"][0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--crop", "1 2 3"], "x y x y"),
        (["--crop", "0 0 9 0 0 9 9 9"], "edges cross"),
        (["--erase", "1 1 1 5"], "no area"),
        (["--erase", "1 1 nan 5"], "finite"),
        (["--crop", "50 50 60 60"], "spans x -0.0 to 12.0"),
        (["--scale", "-1"], "give a factor"),
        (["--align", "missing.csv"], "missing.csv"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(edit, tmp_path, capsys, options, words):
    edit(room(), *options, status=2)
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line and not list(tmp_path.glob("out/*"))


def test_a_map_is_never_edited_in_place(edit, tmp_path):
    edit(room())
    before = (tmp_path / "out/map.pcd").read_bytes()
    edit(tmp_path / "out", "--scale", 2, "--overwrite", status=2)
    assert (tmp_path / "out/map.pcd").read_bytes() == before


@pytest.mark.parametrize("yaw", [0, 0.1, 0.6, np.pi / 4, np.pi / 2, 2.0])
def test_a_turned_wall_gets_no_hole(yaw):
    y, x = np.abs(np.mgrid[-40:41, -40:41])
    T = se3.from_xyz_rpy([3.21, -7.77, 0, 0, 0, yaw])[np.ix_((0, 1, 3), (0, 1, 3))]
    plan = moved(Grid(x + y == 35, x + y < 35, np.diag([0.05, 0.05, 1])), T)
    assert ndimage.label(~plan.occupied)[1] == 2
    assert plan.occupied.sum() == 140 if yaw in (0, np.pi / 2) else plan.occupied.sum() < 2.2 * 140


def test_smeared_walls_are_unfit(edit):
    assert "cm thick" in edit(room(noise=0.4), status=1)["reasons"][0]


@pytest.mark.parametrize("noise", [0.01, 0.05])
def test_wall_thickness_is_that_of_the_noise(noise):
    assert surfaces_of(room(noise), False).thickness == pytest.approx(4 * noise, rel=0.2)


@pytest.mark.parametrize(
    "text",
    [
        "name,map_x,map_y,x,y\nA,1.5,2,3,-4\nB 2,5,6,7,8\n",
        "\ufeffSurvey;;;;\r\n\r\nName;Map X;MAP-Y;X (m);Y (m);\r\nA;1,5;2;3;\u22124;\r\n;;;;\r\nB 2;5;6;7;8",
        "name,map_x,map_y,x,y\nA,1.5,2,3,-4\nB 2,5,6,7,8\nTotal,6.5,8,10,4\n",
        'Northing [mm]\tEasting [mm]\tnote\tmap_y\tmap_x\tid\n-4000\t3000\t"a\nb"\t2\t1.5\tA\n8000\t7000\t\t6\t5\tB 2',
    ],
)
def test_the_table_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    names, in_map, surveyed = read_survey_points(tmp_path / "t.csv")
    assert names == ["A", "B 2"] and np.hstack([in_map[:, :2], surveyed[:, :2]]).tolist() == [
        [1.5, 2, 3, -4],
        [5, 6, 7, 8],
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,2,3,4\n5,6,7,8", "no header"),
        ("map_x,map_y,x,y\n1,2,3,4", "from 2 to"),
        ("map_x,map_y,x,y\n1,5,2,3,4\n5,6,7,8", "line 2 has more cells"),
        ("map_x;map_y;x;y\n1.5;2;1,234;4\n5;6;7;8", "line 2: x is '1,234'"),
        ("map_x,map_y,x,y\n1,2,3,4\n5,6,,8", "line 3: x is ''"),
        ("map_x,map_y,x,y,X\n1,2,3,4,5\n5,6,7,8,9", "two columns"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, words):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_survey_points(tmp_path / "t.csv")


@pytest.mark.parametrize("flat", [False, True])
def test_a_part_of_a_warehouse_is_placed_on_its_survey(edit, tmp_path, flat):
    site = warehouse(seed=3)
    whole = site.floor_plan() if flat else site.survey()
    write_cloud(tmp_path / "survey.pcd", whole)
    T_part_map = se3.from_xyz_rpy([7, -3, 0, 0, 0, 1.1]) if flat else TILT
    part = whole[se3.transform(se3.invert(site.T_map_site), whole)[:, 1] < 9]
    edit(se3.transform(T_part_map, part), "--onto", tmp_path / "survey.pcd")
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - part).max() < 0.03


def test_a_room_that_fits_in_two_ways_needs_a_guess(edit, table, tmp_path, capsys):
    bare = box((0, 0, 0), (12, 8, 3))
    write_cloud(tmp_path / "survey.pcd", se3.transform(T_SITE_MAP, bare))
    assert edit(bare, "--onto", tmp_path / "survey.pcd", status=1) is None
    assert "beyond doubt" in capsys.readouterr().err
    rough = table(MARKS[:2], se3.transform(T_SITE_MAP, MARKS[:2] + np.array([(0.3, 0.2, 0), (0, -0.2, 0)])))
    edit(bare, "--onto", tmp_path / "survey.pcd", "--align", rough)
    assert np.abs(read_cloud(tmp_path / "out/map.pcd") - se3.transform(T_SITE_MAP, bare)).max() < 0.01


def test_a_like_room_with_other_fittings_is_refused_even_with_a_guess(edit, table, tmp_path):
    def hall(*racks):
        return np.vstack([box((0, 0, 0), (12, 8, 3), 0.1), *(box((*low, 0), (*high, 2.5), 0.1) for low, high in racks)])

    write_cloud(tmp_path / "survey.pcd", hall(*(((x, 2), (x + 1, 7)) for x in (3, 6, 9))))
    given = hall(*(((2.5, y), (11, y + 0.3)) for y in (2.5, 3.5, 4.5, 5.5, 6.5)))
    assert edit(given, "--onto", tmp_path / "survey.pcd", "--align", table(MARKS, MARKS), status=1) is None
