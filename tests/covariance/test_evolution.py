import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.covariance.plain import FORMS, PARAMETERS, block_of, evolved, matrix_of, not_a_tree, with_new_rows
from tests.exactness import assert_gradient_is_right
from tests.support import AWKWARD_TREES

TIPS = list("abcdef")
UNEVEN = pf.read_tree(AWKWARD_TREES["not ultrametric"])


def values_for(model, group="sp"):
    name, value = PARAMETERS[model]
    return {f"{name}_{group}": np.array([value])}


def expected_matrix(model, form, tree, tips):
    C = pf.vcv(tree).to_pandas()
    height, C = np.diag(C).mean(), C.loc[tips, tips].to_numpy()
    V = evolved(model, C if form in ("raw", "matrix") else C / height)
    if "corr" in form:
        V = V / np.sqrt(np.outer(np.diag(V), np.diag(V))) * evolved(model, [[1.0]])
    return V


def assert_all_forms_equal(covariance, values, expected):
    np.testing.assert_allclose(covariance.dense(values), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(matrix_of(covariance.process(values)), expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(covariance.variances(values), np.diag(expected), rtol=1e-6)


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.parametrize("form", ["raw", "bare", "corr", "matrix"])
@pytest.mark.parametrize("name", [name for name in AWKWARD_TREES if name != "tiny and huge"])
@pytest.mark.filterwarnings("ignore:The data")
def test_steps_and_matrix_equal_the_formula(model, form, name):
    tree = pf.read_tree(AWKWARD_TREES[name])
    covariance = block_of(f"gr(sp, cov={model}(A))", {"sp": TIPS}, FORMS[form](tree)).covariance
    assert_all_forms_equal(covariance, values_for(model), expected_matrix(model, form, tree, TIPS))


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.parametrize("form", ["raw", "bare", "corr"])
def test_draws_are_handled_at_once(model, form):
    covariance = block_of(f"gr(sp, cov={model}(A))", {"sp": TIPS}, FORMS[form](UNEVEN)).covariance
    ((key, value),) = values_for(model).items()
    many = {key: np.array([value / 2, value])}
    np.testing.assert_allclose(covariance.dense(many)[1], covariance.dense({key: value}))
    np.testing.assert_allclose(covariance.process(many).scale[1], covariance.process({key: value}).scale)


@pytest.mark.parametrize("model", ["ou", "eb"])
@pytest.mark.parametrize("form", ["raw", "bare", "corr"])
def test_a_parameter_of_zero_is_brownian_motion(model, form):
    covariance = block_of(f"gr(sp, cov={model}(A))", {"sp": TIPS}, FORMS[form](UNEVEN)).covariance
    brownian = block_of("gr(sp, cov=A)", {"sp": TIPS}, FORMS[form](UNEVEN)).covariance.dense({})
    assert_all_forms_equal(covariance, dict.fromkeys(values_for(model), np.zeros(1)), brownian)


@pytest.mark.parametrize("A", [not_a_tree(), FORMS["corr matrix"](UNEVEN)], ids=["no tree", "correlations"])
def test_only_pagel_takes_a_matrix_without_times(A):
    covariance = block_of("gr(sp, cov=pagel(A))", {"sp": TIPS}, A).covariance
    assert_all_forms_equal(covariance, values_for("pagel"), evolved("pagel", A.loc[TIPS, TIPS]))
    for model in ("ou", "eb"):
        with pytest.raises(pf.PhyloformulaError, match="Pass the tree"):
            block_of(f"gr(sp, cov={model}(A))", {"sp": TIPS}, A)


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.parametrize("form", ["raw", "corr"])
def test_communities(model, form):
    rows = pd.DataFrame({"site": list("pppppqqqrss"), "sp": list("abcdeacfabe")})
    covariance = block_of(f"gr(site:sp, cov={model}(A))", rows, FORMS[form](UNEVEN)).covariance
    codes, sites = [TIPS.index(each) for each in rows.sp], rows.site.to_numpy()
    expected = expected_matrix(model, form, UNEVEN, TIPS)[np.ix_(codes, codes)] * np.equal.outer(sites, sites)
    assert_all_forms_equal(covariance, values_for(model, "site:sp"), expected)


@pytest.mark.parametrize("model", PARAMETERS)
@pytest.mark.parametrize("form", ["raw", "bare", "corr"])
def test_a_larger_tree_keeps_the_unit_of_time(model, form):
    block = block_of(f"gr(sp, cov={model}(A))", {"sp": TIPS}, FORMS[form](UNEVEN))
    large = pf.read_tree("((a:0.1,(b:1,x:9):2):0.5,((c:2,d:0.3):1,(e:1,f:0.01):4):0.2);")
    larger = block.covariance.extended(with_new_rows(block, {"sp": ["x"]}, FORMS[form](large)))
    matrix = larger.dense(values_for(model))
    np.testing.assert_allclose(matrix[:6, :6], expected_matrix(model, form, UNEVEN, TIPS))
    assert_all_forms_equal(larger, values_for(model), matrix)
    assert matrix[1, 6] > matrix[0, 6] > 0


@pytest.mark.parametrize(
    ("model", "method"), [(model, method) for model in PARAMETERS for method in ("auto", "cholesky")]
)
def test_gradients_at_branches_of_length_zero(model, method):
    data = pd.DataFrame({"sp": TIPS * 2, "y": np.random.default_rng(0).poisson(3, 12)})
    tree = pf.read_tree("((a:0,b:0):1,(((c:0,d:1):0,e:2):1,f:0.5):1);")
    for family, A in (("gaussian", pf.vcv(tree, corr=True)), ("poisson", pf.vcv(tree))):
        assert_gradient_is_right(pf.Model(f"y ~ (1|gr(sp, cov={model}(A)))", data, family, data2={"A": A}), method)


@pytest.mark.parametrize("model", PARAMETERS)
def test_default_priors_do_not_depend_on_the_unit(model):
    def quantiles(stretch):
        A = FORMS["matrix"](UNEVEN) * stretch
        data = pd.DataFrame({"sp": TIPS * 2, "y": np.arange(12.0)})
        design = pf.Model(f"y ~ (1|gr(sp, cov={model}(A)))", data, data2={"A": A}).design
        return design.priors.by_key[f"{PARAMETERS[model][0]}_sp"][0].frozen().ppf([0.1, 0.4])

    np.testing.assert_allclose(quantiles(1e6) * (1 if model == "pagel" else 1e6), quantiles(1), rtol=1e-5)


@pytest.mark.parametrize("group", ["", "sp"])
def test_priors_are_set_by_class(group):
    data = pd.DataFrame({"sp": TIPS * 2, "y": np.arange(12.0)})
    prior = pf.prior("beta(2, 3)", "lambda", group=group)
    design = pf.Model("y ~ (1|gr(sp, cov=pagel(A)))", data, prior=prior, data2={"A": UNEVEN}).design
    assert design.priors.by_key["lambda_sp"][0].arguments == (2, 3)
