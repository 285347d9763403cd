"""Text clouds as people and programs write them give the clean file's points, or a message that names the cause."""

import numpy as np
import pytest

from registration_ros.errors import InputError
from registration_ros.io import cloud_files
from registration_ros.io.cloud_files import read_cloud
from registration_ros.io.text_table import read_numbers


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 5 6e0",
        "\ufeffx,y,z\r\n1.5,-2,3\r\n\r\n,,\r\n4,5,6\r\n",
        "Site survey, 2 May\n\nX;Y;Z\n1,5;-2;3\n4;5;6\n",
        "1,5\t\u22122\t3\n4\t5\t6\n",
        "1,5 -2,0 3,0\n4,0 5,0 6,0\n",
        "1.5, -2, 3\n# moved\n4 , 5 , 6 # here\n",
        'name,"Z (m)","Y (m)","X (m)"\n"a, b","3","-2","1.5"\nc,6,5,4\n',
        "//X Y Z R G B\n2\n1.5 -2 3 9 9 9\n4 5 6 9 9 9\nnan nan nan 0 0 0\n",
        "point,northing,easting,elevation\n1,-2,1.5,3\n2,5,4,6\n",
        "Point ID X Y Z\n7 1.5 -2 3\n8 4 5 6\n",
        "Point ID\tX\tY\tZ\nP 7\t1.5\t-2\t3\nP 8\t4\t5\t6\n",
        "Point ID  X  Y  Z  Return Number\n7 1.5 -2 3 1\n8 4 5 6 1\n",
        "Point ID X Y Z Intensity\n7 1.5 -2 3 1\n8 4 5 6 1\n",
        "Sample Label X (m) Y (m) Z (m)\n7 1.5 -2 3\n8 4 5 6\n",
        "Time X Y Z Return Number\n0.1 1.5 -2 3 1\n0.2 4 5 6 1\n",
        "id,x,y,z,comment\n7,1.5,-2,3,\n8,4,5,6,by the 2 doors\n",
        "id;x;y;z;comment\n7;1,5;-2;3;\n8;4;5;6;1.5\n",
        "id\tx\ty\tz\tcomment\n7\t1.5\t-2\t3\t\n8\t4\t5\t6\tdoor\n",
        "id\tcode\tx\ty\tz\n7\t\t1.5\t-2\t3\n8\t9\t4\t5\t6\n",
        "id x y z comment\n7 1.5 -2 3\n8 4 5 6 by the door\n",
        "id;x;y;z;\n7;1.5;-2;3;\n8;4;5;6;\n",
        "id,x,y,z\n7,1.5,-2,3\n8,4,5,6\nTotal,5.5,3,9\n",
        ",x,y,z\n0,1.5,-2,3\n1,4,5,6\n",
        "Scan 2024 05 17\n1.5 -2 3\n4 5 6\n",
        "Scan 2024 05 17\n1.5 -2 3 9\n4 5 6 9\n",
        "2024 05 17\nStation;10.5;20.5;1.5\nid;x;y;z\n;m;m;m\n7;1.5;-2;3\n8;4;5;6\n",
        "1.5 -2 3\n# z y x\n4 5 6\n",
        "x y z\n1.5 -2 3 9\n4 5 6 9\n",
    ],
)
def test_text_as_users_type_it(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_cloud(tmp_path / "a.txt").tolist() == [[1.5, -2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 3\n4 5\n", "line 2"),
        ("1,2,3\n#DIV/0!,5,6\n", "line 2"),
        ("1 2 oops\n4 5 6\n", "line 1"),
        ("1.5;2;3\n1,234;5;6\n", "line 2"),
        ("id,a,b,c\n1,2,3,4\n", "which is x, y and z"),
        ("x,y,z\n1,5,2,5,3,5\n", "6 cells"),
        ("", "no rows"),
        ("x,y,z\n", "no rows"),
        ("x,y,z\n,2,3\n4,5,6\n", "line 2"),
        ("x,y,z\n1,2,3\n4,5,5,6\n", "line 3"),
        ("name x y z\nA 1 2 3\nPillar 2 4 5 6\n", "line 3"),
        ("name x y z\nPillar 2 4 5 6\n", "5 cells"),
        ("Sample Label X Y Z Signal Strength\n7 1 2 3 1\n", "as one word"),
        ("P1 1.5 2 3\n2 4.5 5 6\n", "add a header"),
        ("".join(f"{k},{k / 3},2,3\n" for k in range(1, 9)), "counts the rows"),
        ('"x" "y" "z"\n' + "".join(f'"{k}" {k / 3} 2 3\n' for k in range(1, 9)), "counts the rows"),
    ],
)
def test_unclear_text_is_refused(tmp_path, text, words):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_cloud(tmp_path / "a.csv")


def test_a_matrix_as_numpy_prints_it(tmp_path):
    (tmp_path / "T.txt").write_text(f"T_target_source\n{np.eye(4)}\n")
    np.testing.assert_array_equal(read_numbers(tmp_path / "T.txt"), np.eye(4))


def test_a_pts_file_has_a_count_above_each_scan(tmp_path):
    whole = "2\n1 2 3 -900 9 9 9\n4 5 6 -900 9 9 9\n2\n7 8 9 -900 9 9 9\n1 1 1 -900 9 9 9\n"
    (path := tmp_path / "a.pts").write_text(whole)
    assert read_cloud(path).tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9], [1, 1, 1]]
    for kept in (2, 4, 5):
        path.write_text("".join(whole.splitlines(keepends=True)[:kept]))
        with pytest.raises(InputError, match="cut short"):
            read_cloud(path)


@pytest.mark.parametrize("text", ["5001\n1 2 3\n", "1 2 3\n" * 7000])
def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch, text):
    monkeypatch.setattr(cloud_files, "MOST_POINTS", 5000)
    (tmp_path / "a.pts").write_text(text + "1 2 damaged\n")
    with pytest.raises(InputError, match="limit"):
        read_cloud(tmp_path / "a.pts")
