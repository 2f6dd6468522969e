import csv
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import evalkit as ek

FORMULAS = ["=2+3", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"]


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def excel_rows(path):
    rows = openpyxl.load_workbook(path).active.iter_rows(values_only=True)
    return [[unescape(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]


def test_csv_disarms_formulas_in_cells_and_headings(tmp_path):
    path = ek.export(pd.DataFrame({"=name": FORMULAS}), tmp_path / "t.csv")
    assert csv_rows(path) == [[f"'{text}"] for text in ["=name", *FORMULAS]]


def test_csv_leaves_numbers_and_other_text_alone(tmp_path):
    texts = ["-3", "+1.5", "a=b", "0042", 'two\r\n"lines"', "שלום\x01"]
    rows = csv_rows(ek.export(pd.DataFrame({"text": texts, "number": -1 / 3}), tmp_path / "t.csv"))
    assert [(text, float(number)) for text, number in rows[1:]] == [(text, -1 / 3) for text in texts]


def test_excel_keeps_every_text_as_that_text(tmp_path):
    texts = [*FORMULAS, "#N/A", "0042", "a\x00b\x1b[0m", "a\r\nb", "_x0041_", "\uffff", " padded "]
    path = ek.export(pd.DataFrame({"=name": texts}), tmp_path / "t.xlsx")
    assert excel_rows(path) == [[text] for text in ["=name", *texts]]
    assert {cell.data_type for (cell,) in openpyxl.load_workbook(path).active.iter_rows()} == {"s"}
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("unit", ["a=", "😀", "\x01"])
def test_excel_continues_long_text_in_further_columns(tmp_path, unit):
    long = unit * 40_000
    path = ek.export(pd.DataFrame({"output": [long, "short"], "score": [1, 0]}), tmp_path / "t.xlsx")
    heading, first, second = excel_rows(path)
    assert (heading[:2], heading[-1]) == (["output", "output (2)"], "score")
    assert ("".join(first[:-1]), first[-1]) == (long, 1)
    assert (second[:2], second[-1]) == (["short", None], 0)
    assert max(len(piece.encode("utf-16-le")) // 2 for piece in first[:-1]) <= 32_767


def test_values_that_excel_has_no_type_for_become_text(tmp_path):
    row = {
        "detail": {"é": [1]},
        "at": pd.Timestamp("2026-01-02 03:04", tz="UTC"),
        "id": 12345678901234567,
        "high": np.inf,
        "score": np.nan,
        "passed": True,
    }
    _, cells = excel_rows(ek.export(pd.DataFrame([row]), tmp_path / "t.xlsx"))
    assert cells == ['{"é": [1]}', "2026-01-02 03:04:00+00:00", "12345678901234567", "inf", None, True]


def test_a_named_index_is_kept_and_an_empty_table_has_its_headings(tmp_path):
    table = pd.DataFrame({"candidate": ["a"], "n": [3]}).set_index("candidate")
    assert csv_rows(ek.export(table, tmp_path / "new" / "t.CSV")) == [["candidate", "n"], ["a", "3"]]
    assert excel_rows(ek.export(table[:0], tmp_path / "t.xlsx")) == [["candidate", "n"]]


def test_refusals_name_the_next_step(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for table, name, advice in [
        (pd.DataFrame({"a": [1]}), "t.xls", r"ends in \.csv or \.xlsx"),
        (pd.DataFrame({"a": [1]}), "folder.csv", "another path"),
        (pd.DataFrame({"a": np.zeros(1_048_576)}), "t.xlsx", r"as \.csv"),
        ([1], "t.csv", "run.results"),
    ]:
        with pytest.raises(ek.InputError, match=advice):
            ek.export(table, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["folder.csv"]
