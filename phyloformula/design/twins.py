"""Refuses `fcor()` where the difference between near-identical tips alone decides the fit.

A branch of length 0 is refused as singular. Replacing it with a token such as 1e-6 lets the fit run, but then the pair
counts for more than all other tips together, and any error in its measurements sets the slopes or sigma.
"""

from collections.abc import Mapping

import numpy as np

from phyloformula.covariance.rows import DenseRows, Scales, among_rows
from phyloformula.design.residual_term import Fcor
from phyloformula.design.response import Observed, Response
from phyloformula.errors import listing
from phyloformula.formula.spec import MAIN
from phyloformula.ops import Floats
from phyloformula.terms.groups import Loading

NEARLY_SHARED = 1e-3  # the share of a tip's variance that is its own, below which it may be a twin
DECISIVE_SHIFT = 5.0  # of a coefficient, in standard errors of the fit without the twins
DECISIVE_RATIO = 2.0  # of sigma


def refuse_decisive_twins(
    response: Response, observed: Observed, loadings: Mapping[str, list[Loading]], term: Fcor, rows: DenseRows
) -> None:
    """Compare generalised least squares with and without the twins, and refuse a large difference."""
    if term.covariance.has_own_variation:
        return
    predictor = response.predictors.get(MAIN)
    if predictor is None or predictor.context.working is None or np.any(observed.data.get("se", 0)):
        return
    scales = Scales(term.covariance.guesses, np.ones(1), None)
    own = rows.moments(scales, np.zeros(len(term.codes))).variance
    is_twin = _outweighing(1 / own) & (own < NEARLY_SHARED * term.covariance.variances(scales.values)[term.codes])
    # Group effects that tell the twins apart can take up their difference.
    codes = [
        loading.codes[is_twin]
        for of_block in loadings.values()
        for loading in of_block
        if loading.naming == predictor.naming and len(loading.codes) == len(is_twin)
    ]
    if not is_twin.any() or any(len(np.unique(own_codes)) == len(own_codes) for own_codes in codes):
        return
    columns = predictor.population.encode(predictor.context.frame)
    table = np.column_stack([np.ones((len(own), int(predictor.population.is_centered))), columns])
    table = np.column_stack([table, predictor.context.working])
    if (~is_twin).sum() < table.shape[1] + 5:
        return
    slopes, _, sigma = _least_squares(rows, scales, table)
    rest = among_rows(term.covariance, term.codes[~is_twin], are_all_exact=True)
    other_slopes, errors, other_sigma = _least_squares(rest, scales, table[~is_twin])
    # A coefficient that only the twins inform has no error without them.
    is_shifted = (np.abs(slopes - other_slopes) > DECISIVE_SHIFT * errors) & (errors > 0)
    if is_shifted.any() or sigma > DECISIVE_RATIO * other_sigma:
        names = np.array(term.covariance.levels, dtype=object)[term.codes[is_twin]]
        raise term.node.error(
            f"{listing(names)} are nearly identical under the covariance in fcor(), but differ in "
            f"{response.plan.spec.variable}, and that difference alone would decide the "
            f"{'coefficients' if is_shifted.any() else 'size of sigma'}. This happens when branches of length zero "
            f"are given a token length. {term.cure}"
        )


def _outweighing(precisions: Floats) -> np.ndarray:
    """Return a mask of the most rows, under half, that each have more precision than all the other rows together."""
    ordered = np.sort(precisions)[::-1]
    rest = np.cumsum(ordered[::-1])[::-1][1:]
    qualified = np.flatnonzero((ordered[:-1] > rest)[: len(ordered) // 2])
    return precisions >= (ordered[qualified[-1]] if len(qualified) else np.inf)


def _least_squares(rows: DenseRows, scales: Scales, table: Floats) -> tuple[Floats, Floats, float]:
    """Regress the last column on the others by GLS. Return the coefficients, their errors and sigma, rescaled."""
    moments = rows.moments(scales, np.ascontiguousarray(table.T))
    products = (table.T - moments.mean) / moments.variance @ table
    sizes = np.sqrt(np.diag(products)[:-1].clip(1e-300))
    inverse = np.linalg.pinv(products[:-1, :-1] / np.outer(sizes, sizes), hermitian=True) / np.outer(sizes, sizes)
    slopes = inverse @ products[:-1, -1]
    variance = max(products[-1, -1] - slopes @ products[:-1, -1], 0) / (len(table) - len(slopes))
    return slopes, np.sqrt(variance * np.diag(inverse)), float(np.sqrt(variance))
