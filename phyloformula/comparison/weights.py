"""Weights for a set of models."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.comparison.evidence import marginal_likelihoods
from phyloformula.comparison.ranking import by_name, criteria, loo_compare
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_choice

METHODS = ("stacking", "pseudobma", "bma", "loo", "waic", "kfold")
BOOTSTRAPS = 1000


def model_weights(
    *models: Any, method: str = "stacking", prior_prob: Any = None, model_names: Any = None, **named: Any
) -> pd.Series:
    """Return a weight for each model, in the order given. The weights add up to 1.

    Parameters
    ----------
    models, named, model_names
        As in `loo_compare`: fits to the same data, or results that the method can use.
    method
        `"stacking"` finds the mixture of the models that predicts left-out rows best (Yao et al. 2018).
        `"loo"`, `"waic"` and `"kfold"` give weights like Akaike's, in proportion to `exp(elpd)`.
        `"pseudobma"` is `"loo"` averaged over a Bayesian bootstrap of the rows, which allows for its error.
        `"bma"` gives each model's posterior probability, from its marginal likelihood.
    prior_prob
        For `"bma"`: each model's prior probability, in a list or by name. By default they are equal.
    """
    if "weights" in named:
        raise PhyloformulaError("brms's argument `weights` is called `method` here, as in method='loo'.")
    require_choice("method", method, METHODS)
    if prior_prob is not None and method != "bma":
        raise PhyloformulaError('`prior_prob` is only for method="bma". Leave it out.')
    given = by_name(models, model_names, named)
    if method == "bma":
        prior = shares("prior_prob", np.ones(len(given)) if prior_prob is None else prior_prob, list(given))
        with np.errstate(divide="ignore"):
            weights = special.softmax([result.logml for result in marginal_likelihoods(given).values()] + np.log(prior))
    elif method == "stacking":
        weights = loo_compare(dict(enumerate(criteria(given, "loo").values())))["weight"].sort_index().to_numpy()
    else:
        results = criteria(given, "loo" if method == "pseudobma" else method)
        pointwise = np.column_stack([result.elpd_i for result in results.values()])
        weights = bootstrapped_weights(pointwise) if method == "pseudobma" else special.softmax(pointwise.sum(axis=0))
    return pd.Series(weights, pd.Index(list(given)), name="weight")


def bootstrapped_weights(pointwise: Floats) -> Floats:
    """Return pseudo-BMA+ weights (Yao et al. 2018) from elpds of shape (rows, models). They are always the same."""
    rng, rows = np.random.default_rng(0), len(pointwise)
    totals = [rows * rng.dirichlet(np.ones(rows)) @ pointwise for _ in range(BOOTSTRAPS)]
    return special.softmax(totals, axis=1).mean(axis=0)


def shares(argument: str, given: Any, names: list[Any]) -> Floats:
    """Read a number for each model, in a list or by name, and scale them to add up to 1."""
    if isinstance(given, dict | pd.Series):
        if set(given.keys()) != set(names):
            raise PhyloformulaError(
                f"`{argument}` is for {listing(given.keys())}, but the models are {listing(names)}."
            )
        given = [given[name] for name in names]
    numbers = np.asarray(given)
    is_usable = numbers.shape == (len(names),) and numbers.dtype.kind in "fiu" and np.isfinite(numbers).all()
    if not is_usable or numbers.min() < 0 or not numbers.any():
        raise PhyloformulaError(f"`{argument}` must be {len(names)} numbers from 0, not all 0, unlike {given!r}.")
    return numbers / numbers.sum()
