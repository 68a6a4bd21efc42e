"""Pedigrees, precisions, maps, pairs of trees and sampling errors: what is read, and what is refused."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import phyloformula as pf
from phyloformula import limits
from phyloformula.covariance.matern_function import matern_correlation
from tests.structures.simulated import everything, genomic, lattice, pedigree_table, relationships

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA, DATA2 = everything()


def matrix_of(pedigree):
    return pd.DataFrame(pedigree.dense(np.arange(len(pedigree.labels))), pedigree.labels, pedigree.labels)


def covariance(term, data=DATA, **data2):
    return pf.Model(f"y ~ {term}", data, data2=DATA2 | data2).design.blocks[0].covariance


def test_mrodes_pedigree():
    """Mrode (2014), Linear Models for the Prediction of Animal Breeding Values, table 2.1."""
    pedigree = pf.pedigree({"calf": [3, 4, 5, 6], "sire": [1, 1, 4, 5], "dam": [2, 0, 3, 2]})
    assert matrix_of(pedigree).loc["6", list("123456")].tolist() == [0.25, 0.625, 0.5625, 0.3125, 0.6875, 1.125]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), min_size=1, max_size=25), st.randoms())
def test_any_pedigree_in_any_order(parents, random):
    """Overlapping generations, selfing and unknown parents."""
    rows = [(f"a{i}", *(f"a{j % i}" if i and j < 25 else None for j in both)) for i, both in enumerate(parents)]
    expected = relationships(pd.DataFrame(rows))
    pedigree = pf.pedigree(pd.DataFrame(random.sample(rows, len(rows))))
    np.testing.assert_allclose(matrix_of(pedigree).loc[expected.index, expected.index], expected, atol=1e-12)
    np.testing.assert_allclose(pedigree.diagonal, np.diag(matrix_of(pedigree)))
    markov = pedigree.markov(np.arange(len(rows)))
    values = np.cos(np.arange(len(rows)))
    dense = -(values @ np.linalg.solve(matrix_of(pedigree), values) + np.linalg.slogdet(matrix_of(pedigree))[1]) / 2
    np.testing.assert_allclose(markov.log_density(values), dense, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,,\n2,,\n3,1,2\n12,3,2\n", {}),
        ("12,3,2\n3,1,2\n", {}),
        ("1,0,0\n2,0,0\n3,1,2\n12,3,2\n12,3,2\n,,\n", {}),
        ("1,NA,*\n2,.,-9\n3,1.0, 2\n12.0,003,2e+00\n", {"dtype": str, "keep_default_na": False}),
    ],
)
def test_ids_match_however_they_were_read(text, options):
    pedigree = pf.pedigree(pd.read_csv(io.StringIO("id,dam,sire\n" + text), **options))
    for animals in ([3, 12], [3.0, 12.0], ["3.0", "12.0"], ["03", "12"]):
        data = {"y": [0.0, 1, 2, 4], "animal": animals * 2}
        assert covariance("(1|gr(animal, cov=A))", data, A=pedigree).dense({}).sum() == pytest.approx(3.75)


def test_columns_by_name():
    table = pedigree_table(3, 6, 2, np.random.default_rng(0))
    shuffled = table.assign(year=1)[["year", "sire", "animal", "dam"]]
    pd.testing.assert_frame_equal(
        matrix_of(pf.pedigree(shuffled, "animal", "dam", "sire")), matrix_of(pf.pedigree(table))
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "a", None)], "'a' is its own ancestor"),
        ([("a", "c", None), ("b", None, "a"), ("c", "b", "d")], "is its own ancestor in the pedigree, through"),
        ([("a", "b", "c"), ("a", "b", "d")], "'a' is in the pedigree twice.*'b' and 'c', then 'b' and 'd'"),
        ([(None, "b", "c")], "Row 0 .* no animal"),
        ([(0, None, None), (1, 0, None)], "'0' stands for an unknown parent"),
        ([("A1", None, None), ("b", "a1", None)], "'a1' has no row .* 'A1' has"),
        ([("a;b;c",)], "separator"),
    ],
)
def test_a_wrong_pedigree(rows, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.pedigree(pd.DataFrame(rows))


def test_a_larger_pedigree_places_new_offspring():
    table = pedigree_table(3, 6, 2, np.random.default_rng(1))
    fit = pf.brm("y ~ (1|gr(animal, cov=A))", DATA, data2=DATA2, chains=1, iter=2000, seed=1)
    larger = pf.pedigree(pd.concat([table, pd.DataFrame([["chick", "a14", "a12"]], columns=table.columns)]))
    means = fit.fitted({"animal": ["chick", "a14", "a12"]}, data2={"A": larger}, seed=1)
    assert means.Estimate[0] == pytest.approx(means.Estimate[1:].mean(), abs=0.03)
    with pytest.raises(pf.PhyloformulaError, match="another covariance"):
        fit.fitted(DATA, data2={"A": pf.pedigree(table.assign(sire=None))})


def test_levels_of_a_precision_without_data_are_integrated_over():
    matrix = DATA2["D"]
    found = covariance("(1|gr(animal, cov=Q))", Q=pf.precision(sparse.csc_array(np.linalg.inv(matrix)), matrix.index))
    np.testing.assert_allclose(found.dense({}), matrix.loc[list(found.levels), list(found.levels)], atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "labels", "message"),
    [
        ([[2, 1], [0, 2]], "ab", "not symmetric: it has . for '.' and '.'"),
        ([[1, 2], [2, 1]], "ab", "not positive definite"),
        (np.diag(lattice(3, 3).sum()) - lattice(3, 3).to_numpy(), "abcdefghi", "not positive definite.*icar"),
        ([[0, 1], [1, 0]], "ab", "diagonal has 0 for 'a'"),
        ([[1, np.nan], [np.nan, 1]], "ab", "no finite number"),
        ([[1, 0, 0], [0, 1, 0]], "ab", "square"),
        (np.eye(3), "ab", "a label for each of the matrix's 3 rows"),
        (np.eye(2), "aa", "repeats the labels 'a'"),
    ],
)
def test_a_wrong_precision(matrix, labels, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.precision(matrix, list(labels))


ISLANDS = pd.DataFrame([*zip("abcdf", "bcdag", strict=True), ("e", None)])
ON_ISLANDS = {"y": np.arange(14.0), "area": list("abcdefg") * 2}


def test_neighbours_as_a_table_or_a_matrix():
    pairs = DATA2["W"].stack().loc[lambda entries: entries > 0].index.to_frame()
    one, other = (
        covariance("car(W, gr=area)", W=given).dense({"car": np.array([0.7])}) for given in (DATA2["W"], pairs)
    )
    np.testing.assert_allclose(one, other)
    np.testing.assert_allclose(one, np.linalg.inv(np.diag(DATA2["W"].sum()) - 0.7 * DATA2["W"])[:7, :7])


def test_intrinsic_types():
    laplacian = np.diag(DATA2["W"].sum()) - DATA2["W"].to_numpy()
    exact = np.linalg.pinv(laplacian)
    np.testing.assert_allclose(covariance('car(W, area, "esicar")').dense({}), exact[:7, :7], atol=1e-5)
    soft = np.linalg.inv(laplacian + 1 / (0.001 * 8) ** 2)
    np.testing.assert_allclose(covariance('car(W, area, "icar")').dense({}), soft[:7, :7], atol=1e-8)
    scaled = exact / np.exp(np.log(np.diag(exact)).mean())
    found = covariance('car(W, area, "bym2")').dense({"rhocar": np.array([0.6])})
    np.testing.assert_allclose(found, (0.6 * scaled + 0.4 * np.eye(8))[:7, :7], atol=1e-5)


def test_bym2_scales_each_island():
    variances = np.diag(covariance('car(W, area, "bym2")', ON_ISLANDS, W=ISLANDS).dense({"rhocar": np.ones(1)}))
    np.testing.assert_allclose(variances, 1, atol=1e-5)


def test_car_has_the_priors_of_brms():
    model = pf.Model(
        'bf(y ~ car(W, area, "bym2"), sigma ~ car(W, area))',
        DATA,
        data2=DATA2,
        prior=pf.prior("exponential(1)", "sdcar"),
    )
    table = model.priors.set_index(["class", "dpar"]).prior
    assert [table[key] for key in [("sdcar", ""), ("rhocar", ""), ("car", "sigma")]] == [
        "exponential(1)",
        "beta(1, 1)",
        "",
    ]
    assert {"sdcar", "rhocar", "sdcar_sigma", "car_sigma"} <= set(model.to_pymc().named_vars)


def test_the_product_of_two_trees_is_named_after_both():
    terms = "(1|host:flea) + (1|gr(host:flea, cov=H)) + (1|gr(host:flea, cov=H %x% P))"
    names = [block.name for block in pf.Model(f"y ~ {terms}", DATA, data2=DATA2).design.blocks]
    assert sorted(names) == ["host:flea", "host:flea_H", "host:flea_H_P"]


def with_missing_genotypes():
    """Each pair is compared at the markers that both have."""
    rng, animals = np.random.default_rng(0), DATA.animal.unique()
    genotypes = pd.DataFrame(rng.binomial(2, 0.4, (60, len(animals))), columns=animals).mask(rng.random((60, 12)) < 0.2)
    return genotypes.sub(genotypes.mean(axis=1), axis=0).cov()


@pytest.mark.parametrize(
    ("formula", "data2", "message"),
    [
        ("y ~ (1|gr(site, cov=A))", {}, "'u'.* add a row to the pedigree"),
        ("y ~ (1|gr(animal, cov=A))", {"A": pedigree_table(3, 6, 2, np.random.default_rng(0))}, r"pf\.pedigree"),
        ("y ~ (1|gr(animal, cov=A))", {"A": sparse.eye_array(3)}, r"pf\.precision"),
        ("y ~ (1|gr(animal, cov=G))", {"G": with_missing_genotypes()}, "missing genotype"),
        ("y ~ (1|gr(area, cov=W))", {}, r"no covariance.*car\(W"),
        ("y ~ car(D, gr=animal)", {}, "needs the neighbours"),
        ("y ~ car(W)", {}, "gr = district"),
        ("y ~ x:car(W, gr=area)", {}, "term of its own"),
        ('y ~ car(W, gr=area, type="sar")', {}, "'escar'"),
        ("y ~ car(W, gr=site)", {}, "'u'.* without neighbours"),
        (
            "y ~ car(W, gr=area)",
            {"W": DATA2["W"].reindex(index=[*DATA2["W"], "isle"], columns=[*DATA2["W"], "isle"], fill_value=0)},
            "needs a neighbour, but 'isle'",
        ),
        ("y ~ car(W, gr=area)", {"W": DATA2["W"] * np.tri(8)}, "not symmetric"),
        ("y ~ car(W, gr=area)", {"W": DATA2["W"] / 2}, "0 or 1"),
        ("y ~ (1|gr(host, cov=H %x% P))", {}, "two columns"),
        ("y ~ (1|gr(host:site, cov=H %x% P))", {}, "labels in site are not in data2\\['P'\\]"),
        ("y ~ (1|gr(host:flea, cov=pagel(H) %x% P))", {}, r"not pagel\(\)"),
        ("y | se(s, cluster=animal) ~ 1", {}, "rho = 0.5"),
        ("y | se(s, cov=V, gr=effect) ~ 1", {}, "cov = V, gr = effect"),
        ("y | se() ~ 1", {}, r"se\(s\)"),
        ("y | se(s, cluster=animal, rho=-0.6) ~ 1", {}, "between -0.5 and 1"),
        ("y | se(s, cluster=animal, rho=1) ~ 1", {}, "singular"),
        ("y | se(cov=D, gr=animal) ~ 1", {}, "label of its own"),
        ("y | se(s, cluster=animal, rho=0.5) + weights(s) ~ 1", {}, r"weights\(\)"),
        ("y | se(s, sigma=TRUE, cluster=animal, rho=0.5) ~ fcor(V, gr=effect)", {}, "several residual"),
        ("bf(y | se(s, cluster=animal, rho=0.5) ~ 1, family=student)", {}, "family gaussian"),
        ("bf(y | se(s, cluster=animal, rho=0.5) ~ 1) + bf(z ~ 1) + set_rescor(TRUE)", {}, "correlated residuals"),
    ],
)
def test_refusals(formula, data2, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.Model(formula, DATA, data2=DATA2 | data2)


def test_the_cure_for_a_slightly_indefinite_matrix_works():
    scope = {"np": np, "pd": pd, "G": with_missing_genotypes()}
    with pytest.raises(pf.PhyloformulaError) as error:
        covariance("(1|gr(animal, cov=G))", G=scope["G"])
    exec(str(error.value).split("to 0: ")[1], scope)
    assert covariance("(1|gr(animal, cov=G))", G=scope["G"]).has_spectrum


def test_a_singular_genomic_matrix_is_accepted():
    matrix = genomic(DATA.animal.unique(), 5, np.random.default_rng(0))
    assert covariance("(1|gr(animal, cov=G))", G=matrix).spectrum(np.ones(12)).basis.shape == (12, 5)


def test_a_factor_that_is_too_large_is_refused_before_sampling(monkeypatch):
    model = pf.Model("k ~ (1|gr(animal, cov=Q))", DATA, "poisson", data2=DATA2)
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 20)
    with pytest.raises(pf.PhyloformulaError, match="effects of animal would need a Cholesky factor"):
        model.fit()


@pytest.mark.parametrize("nu", [0.1, 0.5, 0.8, 1, 2, 2.5, 7, 50])
def test_matern_of_any_smoothness(nu):
    ratios = np.geomspace(1e-4, 30, 200)
    x = np.sqrt(2 * nu) * ratios
    expected = 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)
    np.testing.assert_allclose(matern_correlation(nu, np.r_[0, ratios]), np.r_[1, expected], atol=1e-10)
