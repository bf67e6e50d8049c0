"""Tests of loading equivalent table files and rejecting invalid ones."""

import gzip
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from klrbench.data.dataset import DatasetSettings
from klrbench.data.load import load_dataset
from klrbench.errors import InputError

VALID_CSV = "x,y,class\n1.5,2,b\n-3,4e2,é\n5,,b\n7,8,007\n"
ARFF = """@relation r
@attribute x numeric
@attribute y numeric
@attribute class {b,é,007}
@data
1.5,2,b\n-3,4e2,é\n5,?,b\n7,8,007
"""


def write_and_load_dataset(content, name="data.csv", **settings):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_dataset(DatasetSettings(path=name, **settings))


def test_valid_csv_loads_expected_values():
    dataset = write_and_load_dataset(VALID_CSV)
    np.testing.assert_array_equal(dataset.X, [[1.5, 2], [-3, 400], [5, np.nan], [7, 8]])
    assert [dataset.classes[label] for label in dataset.labels] == ["b", "é", "b", "007"]


EQUIVALENT_FILES = {
    "semicolons": (VALID_CSV.replace(",", ";"), {}),
    "tabs": (VALID_CSV.replace(",", "\t"), {"name": "data.tsv"}),
    "BOM and CRLF": ("\ufeff" + VALID_CSV.replace("\n", "\r\n"), {}),
    "quotes": (VALID_CSV.replace("1.5", '"1.5"').replace("class", '"class"'), {}),
    "spaces": (VALID_CSV.replace(",", " , "), {}),
    "letter case": (VALID_CSV.replace("class", "Class"), {}),
    "blank rows": (VALID_CSV.replace("\n5", "\n\n,,\n5") + "\n\n", {}),
    "title": ("My data\n\n" + VALID_CSV, {}),
    "padded title": ("My data,,\n,,\n" + VALID_CSV, {}),
    "index": ("".join(f"{i or ''},{line}\n" for i, line in enumerate(VALID_CSV.splitlines())), {}),
    "question mark": (VALID_CSV.replace(",,", ",?,"), {}),
    "NA": (VALID_CSV.replace(",,", ",NA,"), {}),
    "decimal comma": (VALID_CSV.replace(",", ";").replace(".", ","), {"decimal": ","}),
    "latin-1": (VALID_CSV.encode("latin-1"), {"encoding": "latin-1"}),
    "gzip": (gzip.compress(VALID_CSV.encode()), {"name": "data.csv.gz"}),
    "brackets in the name": (VALID_CSV, {"name": "data[1].csv"}),
    "ignored": (VALID_CSV.replace("\n", ",note\n"), {"ignore": ["note"]}),
    "ARFF": (ARFF, {"name": "data.arff"}),
}


def make_workbook(frame, **options):
    content = io.BytesIO()
    with pd.ExcelWriter(content) as writer:
        pd.DataFrame({"About": ["My data"]}).to_excel(writer, sheet_name="notes")
        frame.to_excel(writer, sheet_name="data", **options)
    return content.getvalue()


FRAME = pd.read_csv(io.StringIO(VALID_CSV), dtype={"class": str})
EQUIVALENT_FILES |= {
    "xlsx": (make_workbook(FRAME, index=False), {"name": "data.xlsx"}),
    "xlsx with an index and an offset": (
        make_workbook(FRAME, startrow=3, startcol=2),
        {"name": "data.xlsx"},
    ),
    "Parquet": (FRAME.to_parquet(), {"name": "data.parquet"}),
    "gzipped ARFF": (gzip.compress(ARFF.encode()), {"name": "data.arff.gz"}),
    "UTF-16": (VALID_CSV.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    "named index": (FRAME.reset_index().to_csv(index=False), {}),
    "R row names": (FRAME.to_csv(sep="\t", index_label=False), {"name": "data.tsv"}),
    "R write.table": (FRAME.to_csv(sep=" ", index_label=False, quoting=2), {"name": "data.txt"}),
    "trailing delimiter in rows only": (VALID_CSV.replace("\n", ",\n").replace(",\n", "\n", 1), {}),
    "explicit delimiter": (VALID_CSV.replace(",", "^"), {"delimiter": "^"}),
    "explicit tab": (VALID_CSV.replace(",", "\t"), {"delimiter": "tab"}),
    "other scripts": (VALID_CSV.replace("x,y,class", "длина,幅,Вид"), {"label": "вид"}),
}


@pytest.mark.parametrize("case", EQUIVALENT_FILES)
def test_equivalent_files_have_equal_checksums(case):
    content, settings = EQUIVALENT_FILES[case]
    assert (
        write_and_load_dataset(content, **settings).checksum
        == write_and_load_dataset(VALID_CSV).checksum
    )


# The formats, and each option that the target file shares with the training file.
@pytest.mark.parametrize(
    "case",
    [
        *("title", "index", "ignored", "decimal comma", "UTF-16", "other scripts", "R row names"),
        *("explicit delimiter", "gzipped ARFF", "Parquet", "xlsx with an index and an offset"),
    ],
)
def test_equivalent_files_produce_equal_predictions(cli, case):
    def predict_file(content, name="data.csv", label="class", ignore=(), **settings):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = [f"--{key}={value}" for key, value in settings.items()]
        options += [f"--ignore={column}" for column in ignore]
        assert cli("predict", name, name, "--label", label, "--out=out.csv", *options)[0] == 0
        return Path("out.csv").read_text("utf-8").splitlines()[1:]

    content, settings = EQUIVALENT_FILES[case]
    assert predict_file(content, **settings) == predict_file(VALID_CSV)


def test_parquet_index_is_not_a_feature():
    expected = write_and_load_dataset(VALID_CSV).checksum
    for name in (None, "id"):
        frame = pd.read_csv("data.csv", dtype={"class": str}).set_index(
            pd.Index([9, 4, 6, 1], name=name)
        )
        assert write_and_load_dataset(frame.to_parquet(), "data.parquet").checksum == expected


def test_label_strings_are_preserved_and_sorted_numerically():
    assert write_and_load_dataset("x,class\n1,NA\n2,None\n3,10\n4,9\n5,09\n").classes == (
        "09",
        "9",
        "10",
        "NA",
        "None",
    )


def test_labels_are_unicode_normalized():
    assert write_and_load_dataset("x,class\n1,é b\n2,e\u0301\u00a0b\n3,c\n").classes == ("c", "é b")


def test_nominal_arff_attribute_is_encoded_as_codes():
    arff = "@relation r\n@attribute c {u,v}\n@attribute class {a,b}\n@data\nv,a\nu,b\n?,a\n"
    np.testing.assert_array_equal(write_and_load_dataset(arff, "data.arff").X, [[1], [0], [np.nan]])


def test_inferred_categories_and_dropped_identifiers_are_logged(caplog):
    caplog.set_level("INFO", "klrbench")
    rows = [f"p{i},{'red' if i % 2 else 'blue'},{i % 3},{'ab'[i % 2]}" for i in range(30)]
    text = "\n".join(["who,colour,size,class", "q,NA,2,a", *rows])
    dataset = write_and_load_dataset(text)
    np.testing.assert_array_equal(dataset.X[:3], [[np.nan, 2], [0, 0], [1, 1]])
    messages = caplog.text
    assert "'who' is a row number or unique identifier" in messages
    assert "categories: 'colour' (2)" in messages
    assert write_and_load_dataset(text, categorical=["size"]).schema[1].categories == (
        "0",
        "1",
        "2",
    )


def test_strings_with_inf_prefix_are_inferred_as_categorical():
    dataset = write_and_load_dataset("state,class\ninfected,a\ninfected,b\nwell,a\n")
    np.testing.assert_array_equal(dataset.X, [[0], [0], [1]])


def test_integer_workbook_labels_have_no_decimal_point():
    frame = pd.DataFrame({"x": [1, 2, 3], "class": [1, 2, "007"]})
    assert write_and_load_dataset(make_workbook(frame), "data.xlsx").classes == ("1", "2", "007")


INVALID_FILES = {
    "row 3, column 'x': 'oops' is not a number": VALID_CSV.replace("-3", "oops"),
    "row 3, column 'x'.*inf": VALID_CSV.replace("-3", "inf"),
    "row 3 has 2 cells": VALID_CSV.replace("-3,", ""),
    "row 3 has 4 cells": VALID_CSV.replace("-3,", "-3,0,"),
    "dataset.decimal": VALID_CSV.replace(",", ";").replace(".", ","),
    "dataset.encoding": VALID_CSV.encode("latin-1"),
    "no column 'class'.*did you mean 'clas'": VALID_CSV.replace("class", "clas"),
    "2 columns are named 'class'": VALID_CSV.replace("y", "class"),
    "fewer than two classes": "x,class\n1,a\n2,a\n",
    "not classes": "x,class\n" + "".join(f"1,{i / 7}\n" for i in range(50)),
    "row 2, column 'x': '5%' is not a number": "x,class\n5%,a\n6,b\n",
    "row 2, column 'x': '1,200' is not": 'x,class\n"1,200",a\n"2,000",b\n',
    "empty": "",
    "no rows": "x,class\n",
    "no feature": "class\na\nb\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_is_rejected_with_its_location(cli, message):
    content = INVALID_FILES[message]
    Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    Path("a.yaml").write_text("dataset: data.csv\nscenario: {kind: long_tail}")
    status, _, messages = cli("run", "a.yaml")
    assert status == 2
    assert re.search(f"data.csv: .*{message}", messages), messages
    assert cli("predict", "data.csv", "data.csv", "--label=class", "--out=out.csv")[0] == 2


@pytest.mark.parametrize("name", ["data.csv.gz", "data.arff.gz", "data.parquet", "data.xlsx"])
def test_truncated_file_is_rejected(name):
    rows = "".join(f"{i},{i * i},b\n" for i in range(50_000))
    compressed = gzip.compress(((ARFF if "arff" in name else VALID_CSV) + rows).encode())
    with pytest.raises(InputError, match="not a readable"):
        write_and_load_dataset(compressed[: len(compressed) // 2], name)


def test_local_catalogue_file_with_wrong_shape_is_rejected(monkeypatch):
    monkeypatch.setenv("KLRBENCH_DATA_DIR", ".")
    for name in ("satimage", "mine"):
        Path(f"{name}.csv").write_bytes(VALID_CSV.encode())
    assert load_dataset(DatasetSettings(name="mine")).shape == (4, 2, 3)
    with pytest.raises(InputError, match="6430"):
        load_dataset(DatasetSettings(name="satimage"))


@pytest.mark.parametrize(
    ("header", "delimiter", "expected_names"),
    [
        ("weight, kg\theight\tclass", "\t", ["weight, kg", "height"]),
        ("weight, kg;height, cm;class", ";", ["weight, kg", "height, cm"]),
        ("a;b,c|d,class", ",", ["a;b", "c|d"]),
        ('weight,"height\n(cm)",class', ",", ["weight", "height (cm)"]),
        ('Title\n"weight\r\n(kg)",height,class', ",", ["weight (kg)", "height"]),
    ],
)
def test_header_names_may_contain_delimiters_and_line_breaks(header, delimiter, expected_names):
    rows = [delimiter.join(row) for row in (["1.5", "2", "a"], ["3.5", "4", "b"])]
    dataset = write_and_load_dataset("\n".join([header, *rows]))
    assert [column.name for column in dataset.schema] == expected_names
    np.testing.assert_array_equal(dataset.X, [[1.5, 2], [3.5, 4]])


def test_header_with_missing_last_name_raises_row_width_error():
    with pytest.raises(InputError, match="row 2 has 3 cells"):
        write_and_load_dataset("x,class\n1.5,a,3\n2.5,b,4\n")


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_text_file_with_timestamps_is_not_libsvm(delimiter):
    rows = ["time,x,class", "2024-01-01 17:30:00,1.5,a", "2024-01-01 17:31:00,2.5,b"]
    dataset = write_and_load_dataset("\n".join(rows).replace(",", delimiter), "data.txt")
    np.testing.assert_array_equal(dataset.X, [[1.5], [2.5]])


def test_rows_without_label_are_skipped_and_counted(caplog):
    dataset = write_and_load_dataset("x,class\n1.5,a\n2.5,\n3.5,b\n4.5,?\n")
    np.testing.assert_array_equal(dataset.X, [[1.5], [3.5]])
    np.testing.assert_array_equal(dataset.file_rows, [0, 2])
    assert "skipped 2 of 4 rows that have no label; the first is row 3" in caplog.text


def test_fixed_test_row_without_label_is_rejected():
    Path("test.csv").write_text("x,y,class\n1,2,b\n3,4,\n")
    with pytest.raises(InputError, match="row 3 has no label"):
        write_and_load_dataset(VALID_CSV, test="test.csv")


@pytest.mark.parametrize(("label", "count"), [("MID", 1), ("mid.", 1), ("MID", 6)])
def test_rare_label_variant_logs_warning_and_is_not_merged(caplog, label, count):
    dataset = write_and_load_dataset("x,class\n" + "1.5,mid\n" * 6 + f"2.5,{label}\n" * count)
    assert set(dataset.classes) == {"mid", label}
    assert ("may be a misspelling of 'mid'" in caplog.text) == (count == 1)


def test_decimal_value_in_another_column_disambiguates_thousands_separator():
    dataset = write_and_load_dataset('x,y,class\n"1,200",0.5,a\n35,2,b\n')
    np.testing.assert_array_equal(dataset.X[:, 0], [1200, 35])
