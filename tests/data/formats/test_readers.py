"""Tests of the file format readers."""

import bz2
import io
import uuid
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy.io import savemat
from scipy.sparse import csc_matrix

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.data.raw_table import Dialect
from klrbench.data.schema import Column
from klrbench.data.target import TargetFile
from klrbench.errors import InputError

X, Y = np.array([[0.5, 0], [0, 2.25], [3, 4], [1.5, 7]]), np.array([1, 2, 2, 1])
ARFF_HEADER = (
    "@relation r\n@attribute a numeric\n@attribute b numeric\n@attribute class {1,2}\n@data\n"
)
ROWS = "0.5,0,1\n0,2.25,2\n3,4,2\n1.5,7,1\n"
LIBSVM = "1 1:0.5\n2 2:2.25 # note\n2 1:3 2:4\n1 1:1.5 2:7\n"


def write_and_load_dataset(name, content, **settings):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(DatasetSettings(path=name, **settings))


def save_to_bytes(save, **arrays):
    save(content := io.BytesIO(), **arrays)
    return content.getvalue()


def make_mat_bytes(**arrays):
    return save_to_bytes(savemat, mdict=arrays)


NO_HEADER = {"header": False}
EQUIVALENT_FILES = {
    "commas.data": (ROWS, NO_HEADER),
    "trailing commas.csv": (ROWS.replace("\n", ",\n"), NO_HEADER),
    "spaces.trn": ("\n  " + ROWS.replace(",", "   ").replace("\n", " \r\n"), NO_HEADER),
    "spaces and a header.txt": ('"a" "b" class\n' + ROWS.replace(",", " "), {}),
    "label first.data": ("1,0.5,0\n2,0,2.25\n2,3,4\n1,1.5,7\n", NO_HEADER | {"label": 1}),
    "numbered columns.csv": ("0,1,2\n" + ROWS, {"label": 2}),
    "libsvm.dat": (LIBSVM, {}),
    "libsvm.scale.bz2": (bz2.compress(LIBSVM.encode()), {}),
    "arrays.npz": (save_to_bytes(np.savez, X=X, y=Y), {}),
    "arrays.mat": (make_mat_bytes(X=csc_matrix(X), Y=Y[:, None] * 1.0), {}),
    "one-hot.mat": (make_mat_bytes(data=X, target=csc_matrix(np.eye(2)[Y - 1].T)), {}),
    "integers.arff": (ARFF_HEADER.replace("numeric", "INTEGER [0, 9]") + ROWS, {}),
    "comments.arff": ("% it's\n" + (ARFF_HEADER + ROWS).replace("\n", " % it's 5%\n"), {}),
    "tabs.arff": ((ARFF_HEADER + ROWS.replace(",", " ")).replace(" ", "\t"), {}),
    "trailing commas.arff": (ARFF_HEADER + ROWS.replace("\n", ",\n"), {}),
    "sparse.arff": (ARFF_HEADER + "{0 0.5}\n{1 2.25, 2 '2'}\n3,4,2\n{0 1.5,1 7,2 1}\n", {}),
    "dated.arff": (
        ARFF_HEADER.replace("@data", "@attribute d date 'yyyy-MM-dd'\n@data")
        + ROWS.replace("\n", ",2020-01-01\n"),
        {},
    ),
    "wrapped list.arff": (ARFF_HEADER.replace("{1,2}", "{\n 1, % one\n '2'\n}") + ROWS, {}),
    "float16.npz": (save_to_bytes(np.savez, X=X.astype(np.float16), y=Y), {}),
    "lists.parquet": (pd.DataFrame({"e": list(X.astype(np.float16)), "class": Y}).to_parquet(), {}),
    "keel.dat": (
        ARFF_HEADER.replace("class {1,2}\n", "k{1, 2}\n@inputs a, b\n@outputs k\n")
        + ROWS.replace(",", ", "),
        {},
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_all_formats_load_identical_values(name):
    dataset = write_and_load_dataset(name, EQUIVALENT_FILES[name][0], **EQUIVALENT_FILES[name][1])
    np.testing.assert_array_equal(dataset.X, X)
    assert [dataset.classes[label] for label in dataset.labels] == ["1", "2", "2", "1"]


TEXT_ROWS = "".join(f"p{i},{i * 0.37:.2f},{'high' if i == 40 else 'low'}\n" for i in range(45))
INVALID_FILES = [
    ("a.data", ROWS, {}, "no header detected: row 1 .*set dataset.header: false"),
    ("a.data", ROWS, {"label": 3}, "no header"),
    ("a.csv", TEXT_ROWS, {"label": "high"}, "no header"),
    ("a.csv", TEXT_ROWS, {"label": "low"}, "no header"),
    ("a.trn", "1 2 a\n3 b\n4 5 a\n", NO_HEADER, "row 2 has 2 cells"),
    ("a.arff", ARFF_HEADER + ROWS + "1,2,7%s\n", {}, "row 10, column 'class': '7' is not among"),
    ("a.arff", ARFF_HEADER + "x,2,1\n", {}, "row 6, column 'a': 'x' is not a number"),
    ("a.arff", ARFF_HEADER + "{7 1}\n", {}, "expected a column index below 3"),
    ("a.arff", ARFF_HEADER + "1,2,1,{5}\n", {}, "weight"),
    ("a.arff", ARFF_HEADER.replace("b numeric", "b relational"), {}, "line 3"),
    ("a.dat", LIBSVM + "1 2:x\n", {}, "LIBSVM"),
    ("a.dat", LIBSVM + "1 999999999:1\n", {}, "exceeds the limit"),
    ("a.npz", save_to_bytes(np.savez, X=X, y=Y.astype(object)), {}, "Python objects"),
    ("a.npz", save_to_bytes(np.savez, X=X, y=Y[:3]), {}, "one label per row"),
    ("a.npz", save_to_bytes(np.savez, a=X), {}, "expected an array named X"),
    ("a.mat", make_mat_bytes(X=X, y=Y)[:150], {}, "not a readable"),
]


@pytest.mark.parametrize(("name", "content", "settings", "message"), INVALID_FILES, ids=range(16))
def test_invalid_file_raises_specific_input_error(name, content, settings, message):
    with pytest.raises(InputError, match=message):
        write_and_load_dataset(name, content, **settings)


def test_quoted_arff_values_preserve_special_characters():
    values = (
        r"""'a, b' "it's 5%" 'o\'clock' 'c:\\new' d'or""".replace("' ", "'|")
        .replace('" ', '"|')
        .split("|")
    )
    head = f"@relation r\n@attribute 'x y' real\n@attribute class {{{', '.join(values)}}}\n@data\n"
    dataset = write_and_load_dataset(
        "a.arff", head + "".join(f"1.5, {value}\n" for value in values)
    )
    assert dataset.classes == ("a, b", "c:\\new", "d'or", "it's 5%", "o'clock")
    assert dataset.schema[0].name == "x y"


def test_missing_trailing_libsvm_columns_are_zero_filled():
    Path("b.t").write_text("2 1:9\n")
    np.testing.assert_array_equal(write_and_load_dataset("a.tr", LIBSVM, test="b.t").X[-1], [9, 0])


def test_mat_file_provides_embedded_candidates():
    candidates = np.array([[1, 0], [1, 1], [0, 1], [1, 1]])
    content = make_mat_bytes(
        data=X, target=np.eye(2)[Y - 1].T, partial_target=csc_matrix(candidates.T)
    )
    np.testing.assert_array_equal(write_and_load_dataset("a.mat", content).candidates, candidates)


def make_workbook(second_cell):
    workbook = openpyxl.Workbook()
    old, new = workbook.active, workbook.create_sheet("new")
    for sheet, cell in ((old, 99), (new, second_cell)):
        for row in (["a", "class"], [1.5, "u"], [cell, "v"]):
            sheet.append(row)
    old.sheet_state, workbook.active = "hidden", 1
    return save_to_bytes(workbook.save)


def test_workbook_skips_hidden_sheet_and_rejects_uncomputed_formula():
    assert write_and_load_dataset("a.xlsx", make_workbook(2.5)).X.ravel().tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match="cell A3 has a formula with no cached value"):
        write_and_load_dataset("a.xlsx", make_workbook("=A2*2"))


@pytest.mark.parametrize("index", [pd.Index([9, 4, 6, 1]), pd.RangeIndex(5, 9)])
def test_parquet_reader_preserves_integer_categories_and_named_index(index):
    frame = pd.DataFrame({"zip": pd.Categorical([30, 10, 30, 20]), "class": Y}, index.rename("who"))
    dataset = write_and_load_dataset("a.parquet", frame.to_parquet(), group="who")
    assert [column.categories for column in dataset.schema] == [("10", "20", "30")]
    assert dataset.group_names == tuple(map(str, sorted(index)))


def read_ids(name):
    target = TargetFile(Path(name), (Column("a"),), Dialect(), "key", None, "class", needs_id=True)
    return [value for chunk in target.iter_chunks() for value in chunk.ids["key"].to_pylist()]


def test_long_numeric_workbook_ids_are_copied_exactly():
    ids = [40012346000, 40012346007, 400638133393112]
    pd.DataFrame({"key": ids, "a": 0.5}).to_excel("a.xlsx", index=False)
    assert read_ids("a.xlsx") == list(map(str, ids))


@pytest.mark.parametrize(("id_type", "attribute"), [(pa.uuid(), None), (pa.binary(), "hex")])
def test_binary_parquet_ids_are_dropped_as_features_and_copied_as_text(id_type, attribute):
    ids = [uuid.UUID(int=0xABCDEF * 2**104 + number) for number in range(8)]
    keys = pa.array([value.bytes for value in ids], id_type)
    table = pa.table({"key": keys, "a": np.tile(X[:, 0], 2), "class": np.tile(Y, 2)})
    pyarrow.parquet.write_table(table, "a.parquet")
    assert load_dataset(DatasetSettings(path="a.parquet")).schema == (Column("a"),)
    assert read_ids("a.parquet") == [value.hex if attribute else str(value) for value in ids]


def test_merged_workbook_range_value_is_copied_to_all_cells():
    workbook = openpyxl.Workbook()
    rows = [["site", "size", None, "class"], [None, "a", "b"], ["east", 1, 2, "u"], [None, 3]]
    for row in [*rows, ["west", 5, 6, "v"], ["Source: survey"]]:
        workbook.active.append(row)
    for cell_range in ("A1:A2", "B1:C1", "D1:D2", "A3:A4", "D3:D4", "B4:C4", "A6:D6"):
        workbook.active.merge_cells(cell_range)
    dataset = write_and_load_dataset("a.xlsx", save_to_bytes(workbook.save))
    assert [column.name for column in dataset.schema] == ["site", "a", "b"]
    np.testing.assert_array_equal(dataset.X, [[0, 1, 2], [0, 3, 3], [1, 5, 6]])
    np.testing.assert_array_equal(dataset.labels, [0, 0, 1])


def test_parquet_directory_is_read_in_natural_order():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(**{"class": Y})
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    frame[:2].to_parquet("parts/part-2.parquet")
    frame[2:].to_parquet("parts/part-10.parquet")
    np.testing.assert_array_equal(load_dataset(DatasetSettings(path="parts")).X, X)
    frame.drop(columns="b").to_parquet("parts/part-11.parquet")
    with pytest.raises(InputError, match="have different columns"):
        load_dataset(DatasetSettings(path="parts"))


def test_parquet_partition_key_is_read_as_column():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(**{"class": Y})
    frame.to_parquet("parts", partition_cols=["class"])
    dataset = load_dataset(DatasetSettings(path="parts"))
    np.testing.assert_array_equal(dataset.X, X[[0, 3, 1, 2]])
    np.testing.assert_array_equal(dataset.labels, [0, 0, 1, 1])


LABEL_FILES = {
    "vector.npy": save_to_bytes(np.save, arr=Y),
    "strings.npy": save_to_bytes(np.save, arr=Y.astype(str)),
    "lines.txt": b"1\n2\n2\n1\n",
    "header.csv": b'label\r\n"1"\r\n2\r\n2\r\n1',
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_npy_labels_are_loaded_from_separate_file(name):
    Path(name).write_bytes(LABEL_FILES[name])
    dataset = write_and_load_dataset(
        "a.npy", save_to_bytes(np.save, arr=X.astype(np.float16)), labels=name
    )
    assert (
        dataset.checksum
        == write_and_load_dataset("a.npz", save_to_bytes(np.savez, X=X, y=Y)).checksum
    )


@pytest.mark.parametrize("name", ["vector.npy", "lines.txt"])
def test_label_file_of_wrong_length_is_rejected(name):
    Path(name).write_bytes(LABEL_FILES[name])
    with pytest.raises(InputError, match=f"{name}: .*4"):
        write_and_load_dataset("a.npy", save_to_bytes(np.save, arr=X[:3]), labels=name)
