"""Files as people save them give the same numbers, or a message that names the cause."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import savemat

from postselect.files.tables import read_table

VALUES = [[1.5, -2], [1250.25, 0.003], [7, 8.5]]


@pytest.fixture
def read(tmp_path):
    def read(text, columns="", **options):
        (tmp_path / "a.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(f"{tmp_path / 'a.csv'}{columns}", **options)

    return read


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y\n1.5,-2\n1250.25,3e-3\n7,8.5", {}),
        ("\ufeffx;y\r\n1,5;-2\r\n1250,25;0,003\r\n7;8,5\r\n", {}),
        ("x\ty\r1.5\t−2\r1250.25\t.003\r7\t8.5\r", {}),
        ("Run 3, in May\n\nx;y;\n1,5;-2;\n;;\n1250,25;3E-03;\n\n7;8,5;\n\n", {}),
        ("Title,\nx,y\n1.5,-2\n1250.25,3e-3\n7,8.5", {}),
        ('sep=,\n"x","y"\n"1,5",-2\n"1250,25","0,003"\n7,"8,5"', {}),
        ("# made by hand\n# x y\n  1.5   -2\n 1250.25 3e-3\n 7 8.5 \n", {}),
        ("x y\n1,5 -2\n1250,25 0,003\n7 8,5", {}),
        (",x,y\n0,1.5,-2\n1,1250.25,3e-3\n2,7,8.5", {}),
        ('"x" "y"\n"1" 1.5 -2\n"2" 1250.25 3e-3\n"3" 7 8.5', {}),
        ("x;y\n1,5;-2\n1.250,25;0,003\n7;8,5", {"thousands": "."}),
        ('x,y\n1.5,-2\n"1,250.25",3e-3\n7,8.5', {"thousands": ","}),
        ("x\ty\r\n1,5\t-2\r\n1250,25\t3e-3\r\n7\t8,5".encode("utf-16"), {"encoding": "utf-16"}),
        ("Größe\nx;y\n1,5;-2\n1250,25;3e-3\n7;8,5".encode("cp1252"), {"encoding": "cp1252"}),
        ("Run,3\nx,y\n1.5,-2\n1250.25,3e-3\n7,8.5", {"skip_rows": 1}),
    ],
)
def test_same_table(read, text, options):
    values, names = read(text, **options).matrix()
    assert (values.tolist(), names) == (VALUES, ["x", "y"])


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("y\n1,5\n2\n3,25", "line 2: '1,5'.*--decimal ,", {"decimal": ","}, [1.5, 2, 3.25]),
        ("1,5\n3,25", "line 1: '1,5'.*--delimiter ,", {"delimiter": ","}, [1, 5, 3, 25]),
        ("y\n1,234\n12", "'1,234'.*--thousands ,", {"thousands": ","}, [1234, 12]),
        ("x;y\n1.234;5", "line 2.*'1.234'.*--thousands .", {"decimal": "."}, [1.234, 5]),
        ("x\ty\n1,234\t5", "line 2.*'1,234'.*--decimal ,", {"thousands": ","}, [1234, 5]),
        ("y\n1\n\n2", "line 3, column 'y'.*--skip-empty-rows", {"skip_empty_rows": True}, [1, 2]),
        ('y\n1\n""\n', "line 3, column 'y'", {"skip_empty_rows": True}, [1]),
        ("\n1\n2", "line 1, column 1", {"skip_empty_rows": True}, [1, 2]),
        ("0,1\n1.5,2", "line 1.*--header", {"header": True}, [1.5, 2]),
        ("0\n1.5", "line 1.*--no-header", {"header": False}, [0, 1.5]),
        ("1.5,oops\n3,4.5", "line 1.*'2' holds 'oops'.*--header", {"header": True}, [3, 4.5]),
        ("1.2.3\n4", "line 1.*'1.2.3'", {"header": True}, [4]),
        ("y\nlost\n4", "line 2 \\('lost'\\).*--skip-rows 1", {"skip_rows": 1}, [4]),
        ("Title\n1.5,2\n3,4", "--skip-rows 1", {"skip_rows": 1}, [1.5, 2, 3, 4]),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, text, message, options, values):
    with pytest.raises(ValueError, match=message):
        read(text).matrix()
    assert read(text, **options).matrix()[0].ravel().tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,\n4,5", "line 3 \\(data row 2\\), column 'y' is empty"),
        ("x,y\nNA,NA\n3,4", "line 2.*column 'x' holds 'NA'"),
        ("y\n1\n#N/A\n3", "line 3.*'#N/A'"),
        ("x,y\n1,1_000\n3,1e999", "'1_000'"),
        ("x,y\n1,2\n3,1e999", "'1e999'"),
        ("x y\n1 2\n3\n4 5", "line 3.*column 'y' is missing"),
        ("x,y\n1,2\n3,4,5\n4,5", "line 3.*extra"),
        ("x;y\n1,5;2.5", "'2.5'.*--decimal"),
        ('x,y,z\n1,2,"a\n3,4,b', "line 2.*quotes"),
        ("id,y\n1,2.5\n2,3.5", "row numbers"),
        ("n,y\na,1\nTotal,1", "line 3.*summary"),
        ("x,y\n", "no rows"),
        ("x\n1".encode("utf-16"), "UTF-8.*--encoding"),
    ],
)
def test_faults_are_located(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text).matrix()


def test_columns_and_labels(read):
    text = "site,y,z2,remark\nA,1.5,3,\nB,2.5,4,wet"
    assert read(text, ":3,Y").matrix()[0].tolist() == [[3, 1.5], [4, 2.5]]
    assert read(text, ":y").vector()[1] == ["A", "B"]
    assert read("n,y\nA,1\nB,2\nA,3").vector()[1] == ["A (row 1)", "B", "A (row 3)"]
    assert read("a,b,c\n1,2.5,3").vector()[1] == ["a", "b", "c"]
    assert read("(1+2j)\n3-0.5i").vector()[0].tolist() == [1 + 2j, 3 - 0.5j]
    with pytest.raises(ValueError, match="several columns"):
        read(text).vector()
    with pytest.raises(ValueError, match="no columns called 'z'.*'site'"):
        read(text, ":z")


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (" ", ".")]),
    st.booleans(),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, rows, marks, index):
    path = tmp_path_factory.mktemp("table") / "a.txt"
    frame = pd.DataFrame(rows, columns=["a", "b"])
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=index and marks[0] != " ")
    assert np.array_equal(read_table(path, decimal=marks[1]).matrix()[0], rows)


def test_binary_files(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    savemat(tmp_path / "a.mat", {"X": VALUES, "y": [1, 2, np.nan], "note": "text"})
    np.savez(tmp_path / "a.npz", X=VALUES)
    for source in ["a.npy", "a.mat:X", "a.npz"]:
        assert read_table(tmp_path / source).matrix()[0].tolist() == VALUES
    assert read_table(tmp_path / "a.mat:X:2").vector()[0].tolist() == [-2, 0.003, 8.5]
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    (tmp_path / "cut.mat").write_bytes((tmp_path / "a.mat").read_bytes()[:150])
    for source, message in [
        ("a.mat", "name a variable.*X, y"),
        ("a.mat:y", "row 1, column 3 is nan"),
        ("a.mat:note", "matrix of numbers"),
        ("objects.npy", "never loaded"),
        ("cut.mat", "cannot be read"),
        ("absent.csv", "no file"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_table(tmp_path / source).vector()


def outcome(path, options):
    try:
        table = read_table(path, **options)
        return table.matrix()[0].tolist(), table.names, table.labels, table.notes
    except ValueError as error:
        return str(error)


ODD_CELLS = ["", " ", "1.234", "1,234", "2,5", "2.5", "1e999", "nan", "1_0", "-", "1e", "1 2", "#1"]
ODD_CELLS += ["1.", ".5", " +1E-3 ", '"4"', "1\n", "\n\n1", "1;2", "1\t2", "2j", "Total", "−1"]


@settings(max_examples=300)
@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (",", ",")]),
    st.sampled_from(["", "a|b\n", "|b\n", "b\n", "Title\n\na|b\n", "# a|b\n", "0|1\n"]),
    st.sampled_from(["{i}|{i}.25", "{i}|7", "{i}.5", "{i}", "{i}|7|"]),
    st.dictionaries(st.sampled_from([0, 5, 210, 219]), st.sampled_from(ODD_CELLS), max_size=2),
    st.sampled_from([{}, {"decimal": ","}, {"thousands": "."}, {"header": True}, {"skip_rows": 1}]),
)
def test_long_files_follow_the_same_rules(tmp_path_factory, marks, top, row, odd, options):
    rows = [row.format(i=i + 1).replace(".", marks[1]).split("|") for i in range(220)]
    for i, cell in odd.items():
        rows[i][-1] = cell
    path = tmp_path_factory.mktemp("table") / "a.txt"
    path.write_text(top.replace("|", marks[0]) + "\n".join(map(marks[0].join, rows)), "utf-8")
    with patch("postselect.files.tables._plain_table", return_value=None):
        cell_by_cell = outcome(path, options)
    assert outcome(path, options) == cell_by_cell


@pytest.mark.parametrize("marks", [(",", "."), (";", ","), ("\t", "."), (" ", ".")])
def test_long_clean_files_are_read_in_bulk(tmp_path, marks):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["a", "b"])
    frame.to_csv(tmp_path / "a.txt", sep=marks[0], decimal=marks[1], index=marks[0] != " ")
    table = read_table(tmp_path / "a.txt")
    assert np.array_equal(table.content[:, -2:], frame)
    assert table.matrix()[1] == ["a", "b"]
