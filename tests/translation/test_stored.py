"""inputs/odd.RData, written by record.R, holds the objects that rdata's own conversion gets wrong."""

from pathlib import Path

import numpy as np
import pytest

import phyloformula as pf
from phyloformula.translation import r

PATH = Path(__file__).parent / "inputs" / "odd.RData"


def test_trees_that_share_their_labels_keep_them():
    second = r.load(PATH)["sample"][1]
    assert list(r.tip_label(second)) == ["a", "b", "c"]
    assert pf.vcv(second).to_pandas().loc["a", ["a", "b", "c"]].tolist() == [4, 0, 1]


def test_a_sparse_inverse_gives_the_covariance_back():
    workspace = r.load(PATH)
    covariance = r.set_rownames(r.solve(workspace["inverse"]), r.rownames(workspace["inverse"]))
    matrix, tips = r.by_row_names(covariance), ["a", "b", "c"]
    np.testing.assert_allclose(matrix.loc[tips, tips], [[4, 0, 1], [0, 4, 0], [1, 0, 4]], atol=1e-12)


def test_a_table_keeps_its_levels_missing_values_and_row_names():
    rows = r.load(PATH)["rows"]
    assert list(r.rownames(rows)) == ["3", "2", "1"]
    assert rows["o"].cat.ordered and list(rows["o"].cat.categories) == ["lo", "mid", "hi"]
    assert rows.isna().sum().tolist() == [1, 1, 1]
    assert rows["s"].dropna().tolist() == ["NA", "é"]


@pytest.mark.parametrize(
    ("name", "cause"), [("coded", "contrasts"), ("form", "no counterpart"), ("absent", "no variable")]
)
def test_what_cannot_be_read_faithfully_is_refused(name, cause):
    with pytest.raises(pf.PhyloformulaError, match=cause):
        r.load(PATH)[name]


def test_a_file_that_is_not_r_data_is_refused():
    with pytest.raises(pf.PhyloformulaError, match="as R data"):
        r.read_rds(Path(__file__))
