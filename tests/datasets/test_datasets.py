import numpy as np
import pytest

import phyloformula as pf


@pytest.mark.parametrize(
    ("name", "rows"), {"birdextinct": 62, "sleepstudy": 180, "shorebird": 71, "bonyfish": 90}.items()
)
def test_tables_are_complete(name, rows):
    assert len(pf.datasets.load(name).dropna()) == rows


@pytest.mark.parametrize(("name", "column"), [("shorebird", "Species"), ("bonyfish", "species")])
def test_each_row_has_a_tip(name, column):
    assert sorted(pf.datasets.load_tree(name).tip_labels) == sorted(pf.datasets.load(name)[column])


def test_logtime_is_the_natural_logarithm():
    assert pf.datasets.load("birdextinct")["logtime"][0] == pytest.approx(np.log(3.03))


def test_unknown_names_list_the_known():
    with pytest.raises(pf.PhyloformulaError, match="'bonyfish', 'shorebird'"):
        pf.datasets.load_tree("sleepstudy")
