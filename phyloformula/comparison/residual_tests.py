"""Tests of quantile residuals, which under a true model are uniform and follow no pattern."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.comparison.quantile_residuals import Residuals
from phyloformula.ops import Floats, Indices
from phyloformula.trees.tree import Tree

DEGREE = 3  # of the curve along a numeric predictor
PERMUTATIONS = 300


class Test(NamedTuple):
    value: float
    expected: float
    p: float
    advice: str  # for when it fails


def design_effect(residuals: Residuals) -> float:
    """Return the design effect: how many rows are worth one independent row, as those of one level have similar
    residual sizes.
    """
    distances = np.abs(special.ndtri(residuals.quantiles))
    centred = distances - distances.mean()
    return max(1.0, float(np.sum(np.bincount(residuals.units, centred) ** 2) / (centred @ centred)))


def uniformity(residuals: Residuals) -> Test:
    """Kolmogorov's distance from the uniform distribution."""
    from scipy import stats

    distance, size = stats.kstest(residuals.quantiles, "uniform").statistic, len(residuals.rows)
    p = stats.kstwo.sf(distance, max(1, round(size / design_effect(residuals))))
    return Test(distance, 0, p, "The residuals have the wrong shape. Try another family, or transform the response.")


def dispersion(residuals: Residuals) -> Test:
    """The mean square of the residuals' normal scores."""
    ratio, df = np.mean(special.ndtri(residuals.quantiles) ** 2), len(residuals.rows) / design_effect(residuals)
    advice = (
        "The data vary more than predicted. Try negbinomial, beta_binomial or student, or an effect for each row."
        if ratio > 1
        else "The data vary less than predicted. Look for repeated rows, or for standard errors that are too large."
    )
    return Test(ratio, 1, 2 * min(special.chdtr(df, df * ratio), special.chdtrc(df, df * ratio)), advice)


def zeros(residuals: Residuals) -> Test:
    """The number of zeros, against the binomial distribution that has its predicted mean and variance."""
    count, chances = int(np.sum(residuals.y == 0)), residuals.chance_of_zero.clip(1e-6, 1 - 1e-6)
    expected, share = chances.sum(), chances @ chances / chances.sum()

    def at_least(number: int) -> float:
        others = expected / share - number + 1
        return 1.0 if number <= 0 else 0.0 if others <= 0 else float(special.betainc(number, others, share))

    advice = (
        "There are more zeros than predicted. Try a zero_inflated_ or hurdle_ family, or one with more dispersion."
        if count > expected
        else "There are fewer zeros than predicted. Try a hurdle_ family, or trunc(lb = 1) if zeros cannot be seen."
    )
    return Test(count, expected, min(1.0, 2 * min(at_least(count), 1 - at_least(count + 1))), advice)


def along_predictor(residuals: Residuals, name: str, values: pd.Series) -> dict[str, Test]:
    """F tests of whether the normal scores, or their sizes, follow a curve in the ranks or differ between levels."""
    is_known = values.notna().to_numpy()
    scores, values = special.ndtri(residuals.quantiles[is_known]), values[is_known]
    cures = {
        "trend": f"The model misses how the mean changes with {name}. Add it, a curve in it, or an interaction.",
        "spread": f"The spread changes with {name}. Give sigma, shape or phi a formula, or transform the response.",
    }
    found = {}
    for (kind, advice), target in zip(cures.items(), (scores, np.abs(scores - scores.mean())), strict=True):
        fitted, df = _smoothed(target, values)
        if 0 < df < len(target) - 1:
            share, rest = fitted.var() / target.var(), len(target) - 1 - df
            ratio = share / df / ((1 - share) / rest) / design_effect(residuals)
            found[f"{kind}: {name}"] = Test(share, df / (df + rest), special.fdtrc(df, rest, ratio), advice)
    return found


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "fiu" and values.nunique() > DEGREE + 1


def _smoothed(target: Floats, values: pd.Series) -> tuple[Floats, int]:
    """Return the least-squares fit, and its degrees of freedom besides the mean."""
    if is_numeric(values):
        basis = np.polynomial.legendre.legvander(2 * values.rank(pct=True).to_numpy(float) - 1, DEGREE)
        return basis @ np.linalg.lstsq(basis, target)[0], DEGREE
    codes, levels = pd.factorize(values)
    return (np.bincount(codes, target) / np.bincount(codes))[codes], len(levels) - 1


def along_tree(residuals: Residuals, tree: Tree, tips: Indices, rng: np.random.Generator) -> Test | None:
    """Moran's I of the tips' mean scores. In each clade, a tip shares one unit of weight among the others.

    `tips` has each row's position among the tree's. Shuffled tips give the null distribution's first three moments,
    and Pearson's type III its tail. There is no test if the tips form no clade.
    """
    from scipy import stats

    used, codes = np.unique(tips, return_inverse=True)
    means = np.bincount(codes, special.ndtri(residuals.quantiles)) / np.bincount(codes)
    means = (means - means.mean()) / (means.std() or 1)
    first, stop = _clades(tree, used)
    if not len(first):
        return None

    def moran(scores: Floats) -> float:
        sums, squares = (np.concatenate([[0], np.cumsum(values)]) for values in (scores, scores**2))
        products = (sums[stop] - sums[first]) ** 2 - (squares[stop] - squares[first])
        return float(np.sum(products / (stop - first - 1)) / np.sum(stop - first))

    value, null = moran(means), np.array([moran(rng.permutation(means)) for _ in range(PERMUTATIONS)])
    p = stats.pearson3.sf(value, max(0.0, stats.skew(null)), null.mean(), null.std())
    advice = "Relatives err alike. Add the tree, as in (1|gr(species, cov = A)), or try another model of evolution."
    return Test(value, -1 / (len(used) - 1), p, advice)


def _clades(tree: Tree, used: Indices) -> Indices:
    """Return where each distinct clade starts and stops among the `used` tips, which in preorder are consecutive."""
    last = list(range(len(tree.parent)))
    for node, parent in zip(range(len(last) - 1, 0, -1), tree.parent[:0:-1].tolist(), strict=True):
        last[parent] = max(last[parent], last[node])
    nodes = tree.tips[used]
    ranges = np.array([np.searchsorted(nodes, np.arange(len(last))), np.searchsorted(nodes, last, side="right")])
    sizes = ranges[1] - ranges[0]
    return np.unique(ranges[:, (sizes > 1) & (sizes < len(used))], axis=1)
