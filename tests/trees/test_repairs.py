import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.trees.dense import random_tree

GENERA = "(((Aus_x:1,Aus_y:3):1,Bus_x:4):1,(Cus_x:2,(Cus_y:1,Dus_x:1):1):3);"


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_length_that_is_negative_by_round_off_is_zero(scale):
    def tree(negative):
        return pf.read_tree(f"((a:{300 * scale},b:{300 * scale}):{negative * scale},c:{700 * scale});")

    assert tree(-1.1e-13).length[1] == tree(-1e-5).length[1] == 0
    with pytest.raises(pf.PhyloformulaError, match=r"negative.*zero_negative_lengths"):
        pf.vcv(tree(-0.01))


def test_repairs_keep_the_other_lengths():
    tree = pf.read_tree("((a:-0.5,b):2,c:inf,d:3);")
    with pytest.raises(pf.PhyloformulaError, match=r"'b', 'c'.*fill_missing_lengths"):
        pf.vcv(tree)
    assert tree.fill_missing_lengths(1.5).to_newick() == "((a:-0.5,b:1.5):2,c:1.5,d:3);"
    assert tree.zero_negative_lengths().to_newick() == "((a:0,b):2,c:inf,d:3);"
    for length in (-1, np.nan, "1"):
        with pytest.raises(pf.PhyloformulaError, match="`length`"):
            tree.fill_missing_lengths(length)


def test_species_join_their_genus():
    species = pd.Series(["aus x", "Aus z", "Aus_z", "Bus y", "Bus z", None])
    added = pf.read_tree(GENERA).add_to_genus(species).prune(["Aus_x", "Aus z", "Bus_x", "Bus y", "Bus z"])
    assert added.to_newick() == "((Aus_x:1,'Aus z':2):1,(Bus_x:2,'Bus y':2,'Bus z':2):2);"


def test_doubtful_attachments_are_named():
    with pytest.warns(pf.PhyloformulaWarning, match="no tip is of their genus: 'Eus x'"):
        assert pf.read_tree(GENERA).add_to_genus("Eus x").to_newick() == GENERA
    with pytest.warns(pf.PhyloformulaWarning, match="'Cus' are not a clade"):
        assert pf.read_tree(GENERA).add_to_genus("Cus_z").to_newick().endswith("Dus_x:1):1,Cus_z:2):3);")


@pytest.mark.filterwarnings("ignore:The tips of")
@pytest.mark.parametrize("seed", range(5))
def test_attaching_leaves_the_other_covariances(seed):
    tree = random_tree(seed)
    tree = tree.rename({label: f"G{int(number**0.7)} s{number}" for number, label in enumerate(tree.tip_labels)})
    new = sorted({f"{label.split()[0]} new" for label in tree.tip_labels})
    before, after = pf.vcv(tree).to_pandas(), pf.vcv(tree.add_to_genus(new)).to_pandas()
    np.testing.assert_allclose(after.loc[before.index, before.index], before, atol=1e-12)
    for label in new:
        genus = before.filter(like=label[:-3], axis=0).filter(like=label[:-3]).to_numpy()
        assert after.loc[label, label] == pytest.approx(genus.diagonal().mean())


def test_the_model_names_the_cure_and_the_root():
    data = pd.DataFrame({"y": [1.0, 2, 4, 3], "sp": ["Aus_x", "Aus_z", "Bus_x", "Cus_x"]})
    tree = pf.read_tree("(Aus_x:1,Bus_x:2,(Cus_x:1,Dus_x:3):2);")
    with pytest.raises(pf.PhyloformulaError, match="add_to_genus"):
        pf.Model("y ~ (1|gr(sp, cov = A))", data, data2={"A": tree})
    model = pf.Model("y ~ (1|gr(sp, cov = A))", data, data2={"A": tree.add_to_genus(data["sp"])})
    printed = " ".join(str(model).split())
    assert "joins a clade of 2 tips with 'Aus_x', 'Bus_x', a clade of 2 tips with 'Cus_x'" in printed
