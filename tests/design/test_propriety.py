"""All data here are simulated."""

import re
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from benchmarks.simulate import coalesce, newick
from phyloformula.design.propriety import require_posterior
from phyloformula.design.separation import find_direction
from tests.support import conformance_cases, conformance_objects

WIDE = 'prior(normal(0, 1), class = "b"{})'


def simulated(size=90):
    rng = np.random.default_rng(1)
    d = pd.DataFrame({name: rng.normal(size=size) for name in "xzy"}).assign(g=np.resize(list("abc"), size))
    coin, count, is_c = rng.integers(2, size=size), rng.poisson(3, size), d["g"] == "c"
    return d.assign(
        x2=2 * d["x"] + 1,
        one=0.1,
        year=rng.integers(1990, 2020, size),
        coin=coin,
        by_x=(d["x"] > 0.5) * 1,
        by_sum=(d["x"] + d["z"] > 0) * 1,
        nearly=((d["x"] > 0.5) & (d["x"] < d["x"].max())) * 1,
        c_all_ones=np.where(is_c, 1, coin),
        count=count,
        c_all_zeros=count * ~is_c,
        n=12,
        n_none_in_c=12 * ~is_c,
        not_c=1.0 * ~is_c,
        not_last=1.0 * (d["x"] < d["x"].max()),
        c_censored=np.where(is_c, "right", "none"),
        c_on_top=np.where(is_c, 3, rng.integers(1, 4, size)),
        c_never_first=np.where(is_c, coin + 2, rng.integers(1, 4, size)),
        step=rng.integers(4, size=size),
        steep=10 * d["x"] + d["y"] / 10,
        outlier=np.where(np.arange(size) == 0, 1e9, d["y"]),
        is_first=np.arange(size) == 0,
        row=np.arange(size),
        pair=np.arange(size) // 2,
        y_of_pair=np.repeat(d["y"][: size // 2].to_numpy(), 2),
        y_but_c=np.where(is_c, 0.5, d["y"]),
        rest=1 - d["x"] - d["z"],
        w=np.linspace(0.5, 2, size),
        by_thirds=np.digitize(d["x"], [-0.5, 0.5]) + 1,
        by_tiers=np.digitize(d["x"], [-1, 0, 0.3, 1]) + 1,
        with_gap=np.digitize(d["x"], [-0.5, 0.5]) * 2 + 1,
        first_by_x=np.where(d["x"] < -0.5, 1, coin + 2),
        by_angle=np.digitize(np.arctan2(d["x"], d["z"]), [-1.05, 1.05]) + 1,
    )


def check(formula, family="gaussian", prior=None, data=None):
    require_posterior(pf.Model(formula, simulated() if data is None else data, family, prior).design)


@pytest.mark.parametrize(
    ("formula", "family", "prior", "message"),
    [
        ("y ~ x + z + x2", "gaussian", None, "'x', 'x2' are collinear"),
        ("y ~ x + one", "gaussian", None, "'one' .*collinear"),
        ("y ~ 0 + g + one", "gaussian", None, "'ga', 'gb', 'gc', 'one' are collinear"),
        ("y ~ x + x2", "gaussian", 'prior("", class = "b", coef = "x", lb = 0)', "collinear"),
        ("y | weights(not_c) ~ g", "gaussian", None, "'gc' are collinear"),
        ("bf(y ~ x, sigma ~ x + x2)", "gaussian", None, 'for sigma .*dpar="sigma"'),
        ("bf(y ~ x) + bf(z ~ x + x2) + set_rescor(FALSE)", "gaussian", None, 'resp="z"'),
        ("bf(y ~ exp(a), a ~ x + x2, nl = TRUE)", "gaussian", None, 'nlpar="a"'),
        ("y ~ x + s(x)", "gaussian", None, "collinear"),
        ("by_x ~ z + x", "bernoulli", None, "separated by 'x':.*normal"),
        *[("by_x ~ x", f"bernoulli({link})", None, "separated") for link in ("probit", "cloglog", "cauchit")],
        ("by_x ~ I(x * 1e-9) + (1|g)", "bernoulli", None, "separated"),
        ("by_x ~ x", "bernoulli", 'prior("", class = "b", lb = 0)', "separated"),
        ("by_x ~ x + z", "bernoulli", WIDE.format(', coef = "z"'), "separated by 'x'"),
        ("by_sum ~ x + y + z", "bernoulli", None, "separated by 'x', 'z':"),
        ("nearly | weights(not_last) ~ x", "bernoulli", None, "separated"),
        ("c_all_ones ~ x + g", "bernoulli", None, "separated by 'gc':.* 30 rows"),
        ("c_all_zeros | trials(n) ~ g", "binomial", None, "separated by 'gc'"),
        ("c_all_zeros | trials(n_none_in_c) ~ g", "binomial", None, "collinear"),
        *[("c_all_zeros ~ g", name, None, "by 'gc'") for name in ("poisson", "negbinomial", "zero_inflated_poisson")],
        ("bf(c_all_zeros ~ 1, hu ~ g)", "hurdle_poisson", None, "for hu"),
        ("y | cens(c_censored) ~ g", "gaussian", None, "separated by 'gc'"),
        ("c_on_top ~ g", "cumulative", None, "separated by 'gc'"),
        ("c_never_first ~ g", "categorical", None, "separated by 'gc'"),
        ("c_never_first ~ x + cs(x)", "acat", None, "'x', 'x' are collinear"),
        ("c_never_first ~ cs(x + x2)", "cumulative", None, "collinear"),
        *[("c_never_first ~ cs(g)", name, None, "separated by 'gc'") for name in ("sratio", "cumulative", "acat")],
        ("c_never_first ~ cs(not_c)", "cratio", None, "separated by 'not_c'"),
        ("bf(y ~ a + b * x, a ~ x, b ~ 1, nl = TRUE)", "gaussian", None, "'a_x', 'b_Intercept' are collinear"),
        ("bf(by_x ~ a + b * x, a + b ~ 1, nl = TRUE)", "bernoulli", None, "separated by 'a_Intercept', 'b_Int"),
        ("bf(c_all_zeros ~ a + exp(b) * x, a ~ g, b ~ 1, nl = TRUE)", "poisson", None, "by 'gc' in the formula for a"),
        ("bf(by_x ~ 0.1 + 0.9 * inv_logit(a), a ~ x, nl = TRUE)", "bernoulli(identity)", None, "separated"),
        ("I(0 * coin) ~ 1", "bernoulli", 'prior("", class = "Intercept")', '"Intercept"'),
        *[
            (f"{y} ~ z + x", name, None, "separated by 'x'")
            for name in ("cumulative", "sratio", "cratio(cloglog)", "acat", "acat(probit)", "hurdle_cumulative")
            for y in ("by_thirds", "by_tiers", "with_gap")
        ],
        ("by_thirds ~ x + (1|g)", 'cumulative(threshold = "equidistant")', None, "separated by 'x'"),
        ("by_thirds ~ cs(x)", "acat", None, "separated by 'x'"),
        ("by_tiers ~ x", "categorical", None, "separated by"),
        ("by_angle ~ x + z", "categorical", None, "separated by"),
        ("by_angle ~ x + z", "categorical(refcat = 3)", None, "separated by"),
        *[("y | weights(w) ~ x + (1|row)", name, None, "weights count 90 rows") for name in ("gaussian", "student")],
        ("exp(y) | weights(w) ~ (1|row) + (1|g)", "lognormal", None, "weights"),
        ("y | weights(w) ~ (1 + x|pair)", "gaussian", None, "weights"),
        ("bf(y | weights(w) ~ (1|row), sigma ~ x)", "gaussian", None, "weights"),
        ("y_of_pair ~ x + (1|pair)", "gaussian", None, "copied to several rows"),
        ("x2 ~ x + z", "gaussian", WIDE.format(""), "exact function of its predictors"),
        ("one ~ 1", "student", None, "is constant"),
        ("bf(y_but_c ~ g, sigma ~ g)", "gaussian", None, "constant in 30 rows"),
        ("bf(mvbind(x, y, z, rest) ~ 1) + set_rescor(TRUE)", "gaussian", None, "'x', 'z', 'rest' are exact linear"),
    ],
)
def test_a_model_without_a_posterior_is_refused(formula, family, prior, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        check(formula, family, prior)


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [
        ("y ~ x + x2", "gaussian", WIDE.format(', coef = "x"')),
        ("y ~ x + x2", "gaussian", 'prior("", class = "b", lb = 0)'),
        ("y ~ year + I(year^2) + I(year^3)", "gaussian", None),
        ("y ~ I(x * 1e-12) + I(z * 1e12)", "gaussian", None),
        ("y ~ step + mo(step)", "gaussian", None),
        ("outlier ~ is_first", "student", None),
        ("I(y + 9) ~ 0 + g", "gaussian(log)", None),
        ("by_x ~ x", "gaussian", None),
        ("by_x ~ x", "poisson", None),
        ("by_x ~ x", "bernoulli", WIDE.format("")),
        ("by_x ~ x", "bernoulli", 'prior("", class = "b", ub = 0)'),
        ("by_x ~ x", "bernoulli", 'prior("", class = "b", lb = -9, ub = 9)'),
        ("by_sum ~ x + z", "bernoulli", WIDE.format(', coef = "z"')),
        ("nearly ~ x", "bernoulli", None),
        ("coin ~ x * g", "bernoulli", None),
        ("c_all_ones ~ x + (1|g)", "bernoulli", None),
        ("I(0 * coin) ~ 1", "bernoulli", None),
        ("bf(count ~ g, shape ~ 0 + g, zi ~ x)", "zero_inflated_negbinomial", None),
        ("bf(steep ~ x, alpha ~ x)", "skew_normal", None),
        ("bf(steep ~ x, theta2 ~ x)", "mixture(gaussian, gaussian)", None),
        ("c_never_first ~ g", "cumulative", None),
        *[("first_by_x ~ x", name, None) for name in ("cumulative", "sratio", "acat")],
        ("by_thirds ~ x", "cumulative", WIDE.format("")),
        ("by_thirds ~ x", "cumulative", 'prior("", class = "b", ub = 0)'),
        ("by_tiers ~ x", 'cumulative(threshold = "equidistant")', None),
        ("by_angle ~ x + z", "categorical", WIDE.format(', dpar = "mu2"')),
        ("I(step + 1) ~ x * g", "categorical", None),
        ("y | weights(w) ~ x + (1|pair)", "gaussian", None),
        ("y | weights(w, scale = TRUE) ~ x + (1|row)", "gaussian", None),
        ("bf(y ~ x + (1|row), sigma ~ offset(-log(w) / 2))", "gaussian", None),
        ("y | weights(w) + se(w, sigma = TRUE) ~ (1|row)", "gaussian", None),
        ("y | weights(w) ~ (1|row)", "gaussian", 'prior(normal(0, 1), class = "sigma", lb = 0.1)'),
        ("count | weights(w) ~ (1|row)", "poisson", None),
        ("y_of_pair ~ x + (1|g)", "gaussian", None),
        ("I(y * 1e-4 + 1e6) ~ x", "gaussian", None),
        ("c_never_first ~ cs(g)", "sratio", WIDE.format("")),
        *[("c_never_first ~ z + cs(x)", name, None) for name in ("sratio", "cratio(cloglog)", "cumulative", "acat")],
        ("bf(y ~ a * exp(b * year) + c, a + b + c ~ g, nl = TRUE)", "gaussian", None),
        ("bf(I(y * 1e12) ~ a + b * year, a + b ~ g, nl = TRUE)", "student", None),
        ("bf(coin ~ a + (b - a) * inv_logit(c * x), a + b + c ~ 1, nl = TRUE)", "bernoulli", None),
    ],
)
def test_a_model_with_a_posterior_passes(formula, family, prior):
    assert check(formula, family, prior) is None


@pytest.mark.parametrize("case", conformance_cases())
def test_the_models_that_brms_fits_pass(case):
    assert require_posterior(pf.from_r(conformance_cases()[case]["call"], **conformance_objects()).design) is None


def test_fit_refuses_before_sampling():
    with pytest.raises(pf.PhyloformulaError, match="separated"):
        pf.brm("by_x ~ x", simulated(), "bernoulli")


def twins(length, discrepancy):
    """Sixty tips, and a twin of the first. The twin's response follows the slope of 0.5, but for `discrepancy`."""
    rng, labels = np.random.default_rng(3), [f"t{tip}" for tip in range(60)]
    parent, lengths = coalesce(60, rng)
    text = re.sub(r"\bt0:", f"(t0:{length},twin:{length}):", newick(parent, lengths + 0.005, labels))
    matrix = pf.vcv(pf.read_tree(text)).to_pandas()
    data = pd.DataFrame({"sp": matrix.index, "x": rng.normal(size=61)}, matrix.index)
    data["y"] = data.x / 2 + np.linalg.cholesky(matrix) @ rng.normal(size=61) + discrepancy * (data.sp == "twin")
    return data, {"A": pf.read_tree(text), "M": matrix}


@pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
@pytest.mark.parametrize(
    ("formula", "length", "discrepancy", "is_refused"),
    [
        *[(f"y ~ {x} + fcor({a}, gr=sp)", 1e-6, 0.5, True) for x in "x1" for a in ("A", "M", "ou(A)")],
        ("y ~ x + fcor(A, gr=sp)", 1e-5, 0.5, True),
        ("y ~ x + fcor(A, gr=sp)", 1e-6, 0, False),
        ("y ~ x + fcor(A, gr=sp)", 0.01, 0.5, False),
        ("y ~ x + fcor(pagel(A), gr=sp)", 1e-6, 0.5, False),
        ("y ~ x + (1|gr(sp, cov = A))", 1e-6, 0.5, False),
    ],
)
def test_twins_on_token_branches_may_not_decide_the_fit(formula, length, discrepancy, is_refused):
    data, data2 = twins(length, discrepancy)
    design = pf.Model(formula, data, data2=data2).design
    with pytest.raises(pf.PhyloformulaError, match=r"twin.*\(1\|gr\(sp, cov") if is_refused else nullcontext():
        require_posterior(design)


def test_one_row_in_many_decides():
    data = simulated(20_000)
    assert check("nearly ~ x + z + g", "bernoulli", data=data) is None
    with pytest.raises(pf.PhyloformulaError, match="separated by 'x':"):
        check("by_x ~ x + z + g", "bernoulli", data=data)


@pytest.mark.parametrize("seed", range(40))
def test_the_search_agrees_with_the_geometry_of_the_plane(seed):
    """Vectors in the plane lie in a half-plane when their angles leave a gap of half a turn."""
    rows = np.random.default_rng(seed).normal(size=(4, 2))
    angles = np.sort(np.arctan2(*rows.T))
    direction = find_direction(np.zeros((0, 2)), rows)
    assert (direction is not None) == (np.diff(angles, append=angles[0] + 2 * np.pi).max() > np.pi)
    assert direction is None or (rows @ direction > -1e-9).all()
