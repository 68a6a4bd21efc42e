"""Models of several predictors: traits with gaps, low rank and categories. Each keeps only a case's tree and rows."""

import numpy as np
from scipy import special, stats

import phyloformula as pf
from tests.sweep.cases import feature

JOINED = "(1|p|gr(sp, cov=A))"


@feature("responses", 12, has_quadrature=True)
def one_response(case):
    pass


def several(simulate):
    """Register a function that fills the data, and returns the formula."""

    def suits(case):
        return case.chosen["priors"] == "true_priors" and 25 <= len(case.shared) <= 60

    @feature("responses", 0.6, when=suits, name=simulate.__name__)
    def apply(case):
        case.chosen = {axis: case.chosen[axis] for axis in ("size", "priors", "responses")}
        case.data, case.data2 = case.data[["sp"]].copy(), {"A": pf.vcv(case.tree)}
        case.truth, case.priors, case.family, case.is_calibrated = {}, [], "gaussian", True
        formula = simulate(case)
        case.wrap = lambda _: formula

    return simulate


def correlations(case, stem, labels, class_):
    """The correlations of a Wishart matrix with `size + 3` degrees of freedom have the distribution lkj(2)."""
    matrix = stats.wishart(len(labels) + 3, np.eye(len(labels))).rvs(random_state=case.rng)
    matrix /= np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    case.parameter(f"{stem}__{labels[0]}__{labels[-1]}", matrix[0, -1], "lkj(2)", class_)
    return matrix


def predictors(case, names, address="resp", matrix=None):
    """Return a column for each name: an intercept, plus effects on the tree that are correlated between them."""
    labels, scale = [f"{name}_Intercept" for name in names], np.diag(case.shared).mean() ** -0.5
    matrix = correlations(case, "cor_sp", labels, "cor") if matrix is None else matrix
    standard = np.column_stack([case.correlated(case.shared) for _ in names]) @ np.linalg.cholesky(matrix).T
    sds = [case.positive(f"sd_sp__{name}_Intercept", scale, "sd", **{address: name}) for name in names]
    intercepts = [case.normal(f"Intercept_{name}", 0, 1, "Intercept", **{address: name}) for name in names]
    return intercepts + (standard * sds)[case.tip]


def with_noise(case, name, mean, noise=None):
    sigma = case.positive(f"sigma_{name}", 1, "sigma", resp=name)
    return mean + sigma * (case.rng.normal(size=case.rows) if noise is None else noise)


def hide(case, name, y):
    is_missing = case.rng.permutation(case.rows) < case.rows // 4
    case.data[name] = np.where(is_missing, np.nan, y)
    if y.dtype.kind == "f":
        case.truth[f"Ymi_{name}[{is_missing.argmax() + 1}]"] = y[is_missing.argmax()]


@several
def traits_with_gaps(case):
    means, root = predictors(case, "abc"), np.linalg.cholesky(correlations(case, "rescor", "abc", "rescor"))
    for name, mean, noise in zip("abc", means.T, root @ case.rng.normal(size=(3, case.rows)), strict=True):
        hide(case, name, with_noise(case, name, mean, noise))
    return f"mvbind(a, b, c) | mi() ~ {JOINED}"


@several
def binary_and_normal_with_gaps(case):
    first, second = predictors(case, "ab").T
    hide(case, "a", with_noise(case, "a", first))
    hide(case, "b", case.rng.binomial(1, special.expit(second)))
    return f"bf(a | mi() ~ {JOINED}) + bf(b | mi() ~ {JOINED}, family = bernoulli)"


@several
def missing_predictor(case):
    first, second = predictors(case, "ab", matrix=np.eye(2)).T
    b = with_noise(case, "b", second)
    hide(case, "a", with_noise(case, "a", first + case.normal("bsp_a_mib", 0, 1, "b", resp="a") * b))
    hide(case, "b", b)
    return "bf(a | mi() ~ mi(b) + (1|gr(sp, cov=A))) + bf(b | mi() ~ (1|gr(sp, cov=A))) + set_rescor(FALSE)"


@several
def counts_of_low_rank(case):
    y = case.rng.normal(size=(4, 2))
    lengths = (y**2).sum(axis=1, keepdims=True)
    loadings = y * np.sqrt(-np.expm1(-lengths / 2) / lengths)
    matrix = np.where(np.eye(4), 1, loadings @ loadings.T)
    case.truth["cor_sp__a_Intercept__d_Intercept"], case.family = matrix[0, 3], "poisson"
    case.data[list("abcd")] = case.rng.poisson(np.exp(predictors(case, "abcd", matrix=matrix)))
    return "mvbind(a, b, c, d) ~ (1|p|gr(sp, cov=A, rank=2))"


@several
def counts_of_categories(case):
    linear = np.pad(predictors(case, ["mub", "muc"], "dpar"), ((0, 0), (1, 0)))
    case.data["n"], case.family = case.rng.choice([1, 5, 50]), "multinomial"
    case.data[list("abc")] = case.rng.multinomial(case.data["n"], special.softmax(linear, axis=1))
    return f"cbind(a, b, c) | trials(n) ~ {JOINED}"
