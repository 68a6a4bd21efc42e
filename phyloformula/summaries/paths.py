"""Direct, indirect and total effects in a model of several equations (Wright 1934)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.summaries.path_graph import Equation, Graph, causal_order, read_graph
from phyloformula.summaries.summary import labelled_index

type Effects = dict[tuple[str, str, str], Floats]  # by cause, response and kind


def path_effects(fits: Sequence[Posterior], standardize: bool) -> Effects:
    """Return the draws of every effect among the equations of these fits, which are NaN where it is not one number."""
    require_flags(standardize=standardize)
    found = []
    for parts in zip(*(fit.parts for fit in fits), strict=True):
        graph = read_graph([Equation(part, response) for part in parts for response in part.design.responses])
        if len(parts) > 1:
            _decouple(graph)
        _warn_of_correlated_residuals(graph, parts[0])
        found.append(_effects(graph, standardize))
    if not found[0]:
        raise PhyloformulaError('The model has no paths. Give it equations with predictors, as in bf("m ~ x").')
    return {key: np.concatenate([effects[key] for effects in found]) for key in found[0]}


def _decouple(graph: Graph) -> None:
    """Shuffle each response's draws separately, since separate fits that share a seed have correlated draws."""
    for (cause, response), draws in graph.direct.items():
        graph.direct[cause, response] = np.random.default_rng(graph.responses.index(response)).permutation(draws)


def _warn_of_correlated_residuals(graph: Graph, part: Posterior) -> None:
    if all(len(likelihood.responses) == 1 for likelihood in part.design.likelihoods):
        return
    if joined := [f"{cause} -> {response}" for cause, response in graph.direct if cause in graph.responses]:
        warn(
            f"The paths {listing(joined)} join responses whose residuals are also correlated, and the data can tell "
            "the two apart only through an instrument. For a path analysis, fit with set_rescor(FALSE)."
        )


def _effects(graph: Graph, standardize: bool) -> Effects:
    order = causal_order(graph.direct)
    found: Effects = {}
    for cause in order:
        carried: dict[str, Floats] = {}  # the cause's total effect on each later variable's own scale
        for response in order:
            direct = graph.direct.get((cause, response))
            steps = [
                carried[mediator] * graph.direct[mediator, response]
                for mediator in carried
                if (mediator, response) in graph.direct
            ]
            if direct is None and not steps:
                continue
            nothing = np.zeros(len(steps[0] if direct is None else direct))
            direct, indirect = nothing if direct is None else direct, sum(steps, nothing)
            is_linear = response in graph.linear
            carried[response] = (direct + indirect) * (1 if is_linear else np.nan)
            unit = graph.unit(cause) / (graph.unit(response) if is_linear else 1) if standardize else 1
            kinds = {"direct": direct, "indirect": indirect, "total": direct + indirect}
            found |= {(cause, response, kind): unit * draws for kind, draws in kinds.items()}
    return found


def effects_table(effects: Effects, estimator: Estimator, summary: bool) -> pd.DataFrame:
    known = {key: draws for key, draws in effects.items() if not np.isnan(draws).any()}
    if unknown := dict.fromkeys(
        f"{cause} -> {response}" for cause, response, kind in effects if (cause, response, kind) not in known
    ):
        message = (
            f"Some effects of {listing(unknown)} are left out, as they are not one number: they pass through an "
            "interaction, a curve, a transformation, or a response with a link. fit.slopes() gives the slope of one "
            "equation at chosen values."
        )
        if not known:
            raise PhyloformulaError(message)
        warn(message)
    index = labelled_index(dict(zip(["from", "to", "effect"], zip(*known, strict=True), strict=True)))
    return estimator.table(np.column_stack([*known.values()]), index, summary)


def paths(
    fit: Posterior,
    *,
    standardize: bool = False,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
) -> pd.DataFrame:
    """Return the effect of each variable on each response that it reaches, directly and through other responses.

    An indirect effect is the sum, over all routes, of the product of the coefficients along each. Effects are on the
    link scale of the response that they end in. Equations that form a cycle are refused.

    Parameters
    ----------
    standardize
        Measure both variables in standard deviations. Categories, and responses with a link, keep their scale.
    summary, robust, probs, hdi
        As in `fixef`.

    Returns
    -------
    DataFrame
        Indexed by `from`, `to` and `effect`, which is `direct`, `indirect` or `total`.
    """
    estimator = Estimator(probs, robust, hdi)
    return effects_table(path_effects([fit], standardize), estimator, summary)
