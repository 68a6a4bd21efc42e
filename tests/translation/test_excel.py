"""The expected values are readxl 1.4's."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.translation import r

ROWS = [
    [],
    [None, "mass (g)", "code", None, "code", "sure"],
    [None, 1.5, " a ", None, "NA", True],
    [],
    [None, 2, 7, None, 3, False],
]
SCHEMA = "http://schemas.openxmlformats.org"


def write_workbook(path):
    def cell(place, value):
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{value}</t></is></c>'
        return f'<c r="{place}" t="{"b" if isinstance(value, bool) else "n"}"><v>{value + 0}</v></c>'

    def relation(kind, target):
        link = f'<Relationship Id="r" Type="{SCHEMA}/officeDocument/2006/relationships/{kind}" Target="{target}"/>'
        return f'<Relationships xmlns="{SCHEMA}/package/2006/relationships">{link}</Relationships>'

    rows = ""
    for row, values in enumerate(ROWS, start=1):
        cells = [cell(f"{'ABCDEF'[column]}{row}", value) for column, value in enumerate(values) if value is not None]
        rows += f'<row r="{row}">{"".join(cells)}</row>'
    sheets = f'<sheets><sheet xmlns:r="{SCHEMA}/officeDocument/2006/relationships" name="traits" r:id="r"/></sheets>'
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", relation("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml"))
        book.writestr("xl/workbook.xml", f"<workbook>{sheets}</workbook>")
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>")


@pytest.fixture(autouse=True)
def workbook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_workbook("d.xlsx")


def read(options):
    exec(pf.translate(f'd <- readxl::read_excel("d.xlsx"{options})'), variables := {})
    return {name: [None if pd.isna(cell) else cell for cell in cells] for name, cells in variables["d"].items()}


def test_a_sheet_is_read_as_readxl_reads_it():
    assert read("") == {
        "mass (g)": [1.5, None, 2],
        "code...2": ["a", None, "7"],
        "...3": [None] * 3,
        "code...4": ["NA", None, "3"],
        "sure": [True, None, False],
    }
    assert read(', "traits", na = "NA"')["code...4"] == [None, None, 3]
    assert read(", skip = 2, col_names = FALSE, n_max = 1") == {
        f"...{number}": [cell] for number, cell in enumerate([1.5, "a", None, "NA", True], start=1)
    }


def test_a_wrong_sheet_or_file_is_named():
    with pytest.raises(pf.PhyloformulaError, match=r"no sheet '2'. Choose from 'traits'"):
        read(", sheet = 2")
    np.savetxt("text.xlsx", [1])
    with pytest.raises(pf.PhyloformulaError, match="as an Excel file"):
        r.read_excel("text.xlsx")
