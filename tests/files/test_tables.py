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
        ("x;y\n1,5;-2\n1\xa0250,25;0,003\n7;8,5", {"thousands": " "}),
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
        ("y\n1\n\n2", "line 3.*column 'y'.*--skip-empty-rows", {"skip_empty_rows": True}, [1, 2]),
        ('y\n1\n""\n', "line 3.*column 'y'", {"skip_empty_rows": True}, [1]),
        ("\n1\n2", "line 1.*column '1'", {"skip_empty_rows": True}, [1, 2]),
        ("0,1\n1.5,2", "line 1.*--header", {"header": True}, [1.5, 2]),
        ("0\n1.5", "line 1.*--no-header", {"header": False}, [0, 1.5]),
        ("1.5,oops\n3,4.5", "line 1.*'2' holds 'oops'.*--header", {"header": True}, [3, 4.5]),
        ("1.2.3\n4", "line 1.*'1.2.3'", {"header": True}, [4]),
        ("y\nlost\n4", "line 2 \\('lost'\\).*--skip-rows 1", {"skip_rows": 1}, [4]),
        ("2019,2020,2021\n1.1,.9,1", "line 1.*may be a header", {"header": True}, [1.1, 0.9, 1]),
        ("2019;2020\n1500;2500", "may be a header", {"header": True}, [1500, 2500]),
        ("10,20,30\n19.5,20.5,21.1", "may be a header", {"header": True}, [19.5, 20.5, 21.1]),
        ("2019\n1.5\n2\n1", "may be a header", {"header": False}, [2019, 1.5, 2, 1]),
        ("400.5 410.5 420.5\n1 2 1", "may be a header", {"header": True}, [1, 2, 1]),
        ("T\n\n7 8\n.1 .2", "--header --skip-rows 2", {"header": True, "skip_rows": 2}, [0.1, 0.2]),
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
        ('x,y,z\n1,2,"a\n3,4,"b\n5,6,c', "line 2.*quotes"),
        ("x,y\n1,2\nx,y\n3,4", "line 3.*header is repeated"),
        ("x\n1".encode("utf-16-le"), "--encoding"),
        ("x;y\n1.250,5;2,5", 'pass --thousands "."'),
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("x\n1".encode("utf-16"), "UTF-8.*--encoding"),
    ],
)
def test_faults_are_located(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text).matrix()


@pytest.mark.parametrize("top", ["", '"","score"\n', "name,score\n", "Title\n\nname,score\n"])
@pytest.mark.parametrize("cell", ["NA", "", "NaN", "#N/A", "-", ".", "missing", "<0.5"])
@pytest.mark.parametrize("gaps", [1, 2])
def test_a_missing_value_never_makes_a_header(read, top, cell, gaps):
    text = top + f'"Alpha",{cell}\n' * gaps + '"Beta",2.5\n"Gamma",7.75\n'
    line, column = top.count("\n") + 1, "score" if top else "2"
    with pytest.raises(ValueError, match=f"line {line} .data row 1., column '{column}'"):
        read(text).vector()


@pytest.mark.parametrize(
    "text", ["Alpha\nBeta 2.5\nGamma 7.75", '"x"\n"Alpha" NA\n"Beta" 2.5', ",x\nAlpha,lost\nBeta,2"]
)
def test_nor_does_a_short_or_spoilt_first_row(read, text):
    with pytest.raises(ValueError, match="line [12]"):
        read(text).vector()


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 0], [0.1, 0.5], [0.2, 0.7]],
        [[1, 2, 3], [4, 5, 6]],
        [[1], [0], [0], [0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[1871, 1120], [1872, 1160], [1873, 963]],
        [[4, 2, 1], [2, 3.5, 0.5], [1, 0.5, 2.5]],
    ],
)
def test_whole_numbers_that_belong_are_data(read, rows):
    assert read("\n".join(" ".join(map(str, row)) for row in rows)).matrix()[0].tolist() == rows


@pytest.mark.parametrize(
    "top", [",X", ",Unnamed: 0", "Unnamed: 0.1,Unnamed: 0", ",...1", ",index", ",X.1", "b,id"]
)
def test_row_numbers_saved_twice_are_no_predictor(read, top):
    table = read(f"{top},a,y\n1,2,0.5,1\n2,5,0.1,4\n3,9,0.7,2")
    with pytest.raises(ValueError, match="row numbers; --exclude"):
        table.others([3])


def test_a_variable_may_be_called_x(read):
    assert read(",X,y\n1,2.5,1\n2,5,4").others([2]) == [1]
    assert read("X,Y\n1,2.5\n2,5").others([1]) == [0]


def test_lines_are_counted_past_a_cell_of_two_lines(read):
    with pytest.raises(ValueError, match="line 5 .*column 'mass .kg.'"):
        read('"mass\n(kg)",remark\n1,"wet\nday"\nNA,dry', ":1").vector()


def test_workbooks(tmp_path):
    frame, path = pd.DataFrame(VALUES, ["A", "B", "C"], ["x", "y"]), tmp_path / "a.xlsx"
    frame.to_excel(path, sheet_name="y", startrow=2, startcol=1)
    values, labels = read_table(f"{path}:y").vector()
    assert (values.tolist(), labels) == ([-2, 0.003, 8.5], ["A", "B", "C"])
    with pd.ExcelWriter(path) as book:
        frame.assign(z=[1, "#DIV/0!", 2]).to_excel(book, sheet_name="bad")
        frame.to_excel(book, sheet_name="good", index=False)
    assert read_table(f"{path}:good", decimal=",").matrix()[0].tolist() == VALUES
    for wanted, message in [("x", "name a sheet.*bad, good"), ("bad:z", "line 3.*column 'z'")]:
        with pytest.raises(ValueError, match=message):
            read_table(f"{path}:{wanted}").vector()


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
    np.savez(tmp_path / "b.npz", X=VALUES, settings=np.array([{}], dtype=object))
    for name in ("text.mat", "text.npy", "text.xlsx"):
        (tmp_path / name).write_text("1.5 2.5\n" * 40)
    for source in ["a.npy", "a.mat:X", "a.npz", "b.npz:X"]:
        assert read_table(tmp_path / source).matrix()[0].tolist() == VALUES
    assert read_table(tmp_path / "a.mat:X:2").vector()[0].tolist() == [-2, 0.003, 8.5]
    np.save(tmp_path / "objects.npy", np.array([{}], dtype=object))
    (tmp_path / "cut.mat").write_bytes((tmp_path / "a.mat").read_bytes()[:150])
    for source, message in [
        ("a.mat", "name a variable.*X, y"),
        ("a.mat:y", "row 1, column 3 is nan"),
        ("a.mat:note", "matrix of numbers"),
        ("objects.npy", "never loaded"),
        ("b.npz:settings", "never loaded"),
        ("text.mat", "is a text file"),
        ("text.npy", "is a text file"),
        ("text.xlsx", "not an Excel workbook"),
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
ODD_CELLS += [
    "1.",
    ".5",
    " +1E-3 ",
    '"4"',
    "1\n",
    "\n\n1",
    "1;2",
    "1\t2",
    "2j",
    "Total",
    "−1",
    "1e 2",
    "- 1",
]


@settings(max_examples=100, deadline=None)
@given(
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), (" ", "."), (",", ",")]),
    st.sampled_from(["", "a|b\n", "|b\n", "b\n", "Title\n\na|b\n", "# a|b\n", "0|1\n"]),
    st.sampled_from(["{i}|{i}.25", "{i}|7", "{i}.5", "{i}", "{i}|7|"]),
    st.dictionaries(st.sampled_from([0, 5, 410, 419]), st.sampled_from(ODD_CELLS), max_size=2),
    st.sampled_from([{}, {"decimal": ","}, {"thousands": "."}, {"header": True}, {"skip_rows": 1}]),
)
def test_long_files_follow_the_same_rules(tmp_path_factory, marks, top, row, odd, options):
    rows = [row.format(i=i + 1).replace(".", marks[1]).split("|") for i in range(420)]
    for i, cell in odd.items():
        rows[i][-1] = cell
    path = tmp_path_factory.mktemp("table") / "a.txt"
    path.write_text(top.replace("|", marks[0]) + "\n".join(map(marks[0].join, rows)), "utf-8")
    with patch("postselect.files.tables.bare_numbers", return_value=None):
        cell_by_cell = outcome(path, options)
    assert outcome(path, options) == cell_by_cell


@pytest.mark.parametrize("marks", [(",", "."), (";", ","), ("\t", "."), (" ", ".")])
def test_long_clean_files_are_read_in_bulk(tmp_path, marks):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["a", "b"])
    frame.to_csv(tmp_path / "a.txt", sep=marks[0], decimal=marks[1], index=marks[0] != " ")
    table = read_table(tmp_path / "a.txt")
    assert np.array_equal(table.cells[:, -2:], frame)
    assert table.matrix()[1] == ["a", "b"]
