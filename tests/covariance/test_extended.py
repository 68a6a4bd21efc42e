import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.covariance.plain import FORMS, block_of, matrix_of, not_a_tree, with_new_rows
from tests.support import AWKWARD_TREES

SMALL = "((a:1,b:2):1,(c:0.5,d:3):2);"
LARGE = "(((b:1,x:7):1,a:1):1,((d:3,c:0.5):1,y:0.1):1);"
FITTED, NEW = {"sp": list("abcd")}, {"sp": ["y", "x"]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_bare", [False, True])
def test_a_larger_tree_keeps_the_fitted_scale(form, is_bare):
    block, large = block_of("gr(sp, cov=A)", FITTED, FORMS[form](pf.read_tree(SMALL))), pf.read_tree(LARGE)
    larger = block.covariance.extended(with_new_rows(block, NEW, large if is_bare else FORMS[form](large)))
    expected = pf.vcv(large, corr="corr" in form).to_pandas().loc[list("abcdyx"), list("abcdyx")]
    expected /= np.mean([2, 3, 2.5, 5]) if form == "bare" else 1
    np.testing.assert_allclose(larger.dense({}), expected, atol=1e-12)
    np.testing.assert_allclose(matrix_of(larger.process({})), expected, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "other",
    [
        "(((a:1,b:2):1,(c:0.5,d:3):2):1,(x:1,y:1):1);",
        "((a:1,c:1.5,x:1):1,(b:1,d:3,y:1):2);",
        "((a:1.1,b:2.1,x:1):0.9,(c:0.5,d:3,y:1):2);",
    ],
)
def test_another_covariance_for_the_fitted_tips_is_refused(form, other):
    block = block_of("gr(sp, cov=A)", FITTED, FORMS[form](pf.read_tree(SMALL)))
    with pytest.raises(pf.PhyloformulaError, match="another covariance"):
        block.covariance.extended(with_new_rows(block, NEW, FORMS[form](pf.read_tree(other))))


def test_tips_without_data_can_be_placed():
    block = block_of("gr(sp, cov=A)", FITTED, pf.read_tree(LARGE))
    grouping = with_new_rows(block, {"sp": ["X", "unknown"]})
    assert block.covariance.can_place(grouping).tolist() == [True] * 5 + [False]
    with pytest.raises(pf.PhyloformulaError, match="unknown"):
        block.covariance.extended(grouping)


@pytest.mark.parametrize("term", ["site:sp", "sp:site"])
@pytest.mark.parametrize("name", [*AWKWARD_TREES, "not a tree"])
def test_communities_are_independent_copies(term, name):
    A = pf.vcv(pf.read_tree(AWKWARD_TREES[name]), corr=True).to_pandas() if name in AWKWARD_TREES else not_a_tree()
    rows = pd.DataFrame({"site": list("pppppqqqrsspq" + "rtt"), "sp": list("abcdeaceabeaa" + "ffa")})
    block = block_of(f"gr({term}, cov=A)", rows[:-3], A)
    for covariance in (block.covariance, block.covariance.extended(with_new_rows(block, rows[-3:]))):
        levels = pd.DataFrame([each.split("_") for each in covariance.levels], columns=term.split(":"))
        expected = A.loc[levels.sp, levels.sp].to_numpy() * np.equal.outer(*[levels.site.to_numpy()] * 2)
        np.testing.assert_allclose(covariance.dense({}), expected, atol=1e-12)
        np.testing.assert_allclose(matrix_of(covariance.process({})), expected, atol=1e-7)


def test_a_matrix_labelled_by_combinations_is_used_as_it_is():
    labels = ["p_a", "p_b", "q_a", "q_b", "r_a", "r_b"]
    A = not_a_tree().set_axis(labels).set_axis(labels, axis=1)
    block = block_of("gr(site:sp, cov=A)", {"site": list("ppqqrr"), "sp": list("ababab")}, A)
    np.testing.assert_allclose(block.covariance.dense({}), A)


@pytest.mark.parametrize(
    ("site", "sp", "message"), [("abab", "ccdd", "either could be"), ("pqpq", "aabz", "'z'")], ids=["both", "neither"]
)
def test_communities_need_one_variable_of_taxa(site, sp, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        block_of("gr(site:sp, cov=A)", {"site": list(site), "sp": list(sp)}, pf.read_tree(SMALL))
