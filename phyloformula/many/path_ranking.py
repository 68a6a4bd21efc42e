"""Ranks candidate causal graphs. A graph's density is the product of its equations', so each is fitted once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.columns.frame import as_data_frame
from phyloformula.comparison.densities import scored_rows
from phyloformula.comparison.evidence import require_proper_priors
from phyloformula.comparison.ranking import with_named_warnings
from phyloformula.comparison.weights import bootstrapped_weights
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.fit import Fit
from phyloformula.formula.spec import ResponseSpec, Spec, response_name
from phyloformula.many.batch import fit_many
from phyloformula.many.candidate_graphs import complete_graphs, count_paths
from phyloformula.model import Model
from phyloformula.ops import Floats
from phyloformula.plots.paths import draw_paths
from phyloformula.pooling.parts import bind_parts, inputs_of
from phyloformula.posterior.arguments import require_choice
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.priors.user import Prior, as_priors
from phyloformula.summaries.paths import effects_table, path_effects

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PathRanking(pd.DataFrame):
    """A data frame with a row for each graph, best first.

    Attributes
    ----------
    fits
        For each graph, the fit of each response's equation. Graphs share the fits of the equations that they share.
    """

    _metadata = ["fits"]  # noqa: RUF012 (pandas reads it)
    fits: dict[Hashable, dict[str, Fit]]

    def paths(
        self,
        graph: Hashable = None,
        *,
        standardize: bool = False,
        summary: bool = True,
        robust: bool = False,
        probs: Sequence[float] = PROBS,
        hdi: bool = False,
    ) -> pd.DataFrame:
        """Return `Fit.paths` for one graph, by default the best."""
        return effects_table(path_effects(self._fits_of(graph), standardize), Estimator(probs, robust, hdi), summary)

    def plot_paths(
        self, graph: Hashable = None, *, standardize: bool = True, prob: float = 0.95, ax: Any = None
    ) -> "Figure":
        """Draw `Fit.plot_paths` for one graph, by default the best."""
        return draw_paths(path_effects(self._fits_of(graph), standardize), standardize, prob, ax)

    def _fits_of(self, graph: Hashable) -> list[Fit]:
        graph = next(iter(self.fits)) if graph is None else graph
        if graph not in list(self.fits):
            raise PhyloformulaError(f"There is no graph {graph!r}. {suggestion(str(graph), map(str, self.fits))}")
        return list(self.fits[graph].values())


def compare_paths(
    models: Mapping[Any, Any] | Sequence[Any],
    data: Any,
    family: Any = "gaussian",
    prior: Any = None,
    data2: Any = None,
    *,
    common: Any = (),
    terms: str | None = None,
    criterion: str = "loo",
    **settings: Any,
) -> PathRanking:
    """Rank candidate causal graphs by how well each predicts all the variables together.

    Parameters
    ----------
    models
        The graphs, in a dict or a list. Each is a list of formulas, such as `["m ~ x", "y ~ m"]`.
    data, data2
        As in `Model`. A row that any equation lacks a value for is dropped from all.
    family
        For all responses, or a dict by response; those that it lacks are gaussian.
    prior
        Each applies to every equation that has its parameter or, with `resp`, to that response's.
    common
        Formulas that belong to every graph.
    terms
        Terms to add to every equation, such as `"(1|gr(species, cov = A))"`.
    criterion
        `"loo"`, `"waic"`, or `"marginal_likelihood"`, which needs proper priors.
    settings
        As in `fit_many`.

    Returns
    -------
    DataFrame
        Best first: `n_paths`, `elpd`, its difference from the best `elpd_diff`, the standard error of that `se_diff`,
        and the pseudo-BMA+ `weight`. For marginal likelihoods: `logml`, `log_bf`, its Monte Carlo `error`, and the
        posterior probability as `weight`. It also has the methods `paths` and `plot_paths`, and the `fits`.
    """
    require_choice("criterion", criterion, ("loo", "waic", "marginal_likelihood"))
    if not isinstance(models, Mapping | list | tuple) or len(models) < 2:
        raise PhyloformulaError("`models` must be a dict or a list of at least two graphs, each a list of formulas.")
    named = models if isinstance(models, Mapping) else {f"model{i}": graph for i, graph in enumerate(models, 1)}
    tables = [as_data_frame(table) for table in (data if isinstance(data, list | tuple) else [data])]
    graphs = complete_graphs(named, common, terms, list(tables[0].columns))
    equations = {str(equation): equation for graph in graphs.values() for equation in graph.values()}
    built = _build(equations, tables, family, as_priors(prior), data2)
    if criterion == "marginal_likelihood":
        for model in built.values():
            require_proper_priors(model.design, "prior=[{}]")
    fits = fit_many(built, **settings)
    if fits.errors:
        text, error = next(iter(fits.errors.items()))
        raise PhyloformulaError(f"The equation {text} could not be fitted. {error}") from error
    scores = {text: _score(text, fit, criterion) for text, fit in fits.items()}
    # Each graph is a sum of some equations' scores.
    uses = np.array([[text in map(str, graph.values()) for graph in graphs.values()] for text in scores], float)
    rank = _by_evidence if criterion == "marginal_likelihood" else _by_prediction
    table = pd.DataFrame(rank(np.array([*scores.values()]), uses), pd.Index(list(graphs)))
    table.insert(0, "n_paths", [count_paths(graph) for graph in graphs.values()])
    ranking = PathRanking(table.sort_values(table.columns[1], ascending=False, kind="stable"))
    ranking.fits = {
        name: {key.text: fits[str(equation)] for key, equation in graphs[name].items()} for name in ranking.index
    }
    return ranking


def _build(
    equations: Mapping[str, ResponseSpec], tables: list[pd.DataFrame], family: Any, priors: list[Prior], data2: Any
) -> dict[str, Model]:
    """Return the equations' models, all of the same rows."""
    variables = {equation.variable.text for equation in equations.values()}
    families = family if isinstance(family, Mapping) else dict.fromkeys(variables, family)
    if unknown := set(families) - variables:
        name = min(unknown, key=str)
        raise PhyloformulaError(f"`family` names {name!r}, which is no response. {suggestion(str(name), variables)}")
    rows, inputs, used = np.arange(len(tables[0])), {}, set()
    for text, equation in equations.items():
        formula, own_family = Spec((equation,)), families.get(equation.variable.text, "gaussian")
        parts = bind_parts(formula, tables if len(tables) > 1 else tables[0], own_family, [], data2)
        design, data2 = parts[0].design, inputs_of(parts)[1]
        slots = design.prior_slots
        # A prior for this response comes later, and so replaces one for all.
        meant = [
            prior for resp in ("", response_name(equation.variable)) for prior in priors if prior.slot.resp == resp
        ]
        own = {slot: prior for prior in meant if (slot := replace(prior.slot, resp="")) in slots}
        inputs[text] = formula, own_family, [replace(prior, slot=slot) for slot, prior in own.items()]
        rows = np.intersect1d(rows, design.frame.rows)
        used |= {prior for prior in meant if replace(prior.slot, resp="") in own}
    if unused := [f"({prior.slot})" for prior in priors if prior not in used]:
        raise PhyloformulaError(f"The priors for {listing(unused, quote=False)} match no equation. Correct them.")
    complete = [table.iloc[rows] for table in tables] if len(tables) > 1 else tables[0].iloc[rows]
    return {text: Model(formula, complete, kind, own, data2) for text, (formula, kind, own) in inputs.items()}


def _score(text: str, fit: Fit, criterion: str) -> Floats:
    """Return an equation's log marginal likelihood and its error, or else its elpd in each row."""
    result = with_named_warnings(text, getattr(fit, criterion))
    if criterion == "marginal_likelihood":
        return np.array([result.logml, result.error])
    return np.bincount(scored_rows(fit, [""]), result.elpd_i, len(fit.design.frame))


def _by_prediction(pointwise: Floats, uses: Floats) -> dict[str, Floats]:
    from phyloformula.comparison.elpd import standard_error

    by_graph = pointwise.T @ uses
    elpd = by_graph.sum(axis=0)
    differences = by_graph - by_graph[:, [elpd.argmax()]]
    errors = np.array([standard_error(column) for column in differences.T])
    return {"elpd": elpd, "elpd_diff": elpd - elpd.max(), "se_diff": errors, "weight": bootstrapped_weights(by_graph)}


def _by_evidence(scores: Floats, uses: Floats) -> dict[str, Floats]:
    logml = scores[:, 0] @ uses
    errors = np.sqrt(scores[:, 1] ** 2 @ np.abs(uses - uses[:, [logml.argmax()]]))
    return {"logml": logml, "log_bf": logml - logml.max(), "error": errors, "weight": special.softmax(logml)}
