"""What R needs of a fit to make a `brmsfit`, to check it, and to get the fit back after `readRDS`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phyloformula.bound_model import from_parts, parts_of
from phyloformula.design.design import Design
from phyloformula.fit import Fit, assemble
from phyloformula.inference.draws import Attempt, Draws
from phyloformula.model import Model
from phyloformula.posterior.selection import response_label
from phyloformula.storage.files import inputs_digest
from phyloformula.summaries.variables import Catalogue, reported_names
from phyloformula.terms.gaussian_process import ExactProcess, GaussianProcesses

# Stan's name -> nutpie's
STATISTICS = {
    "accept_stat__": "mean_tree_accept",
    "stepsize__": "step_size",
    "treedepth__": "depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
    "lp__": "logp",
}
# What brms is told to add to the diagonal of a Gaussian process's covariance during the check.
NUGGET = 1.0


def fingerprint(model: Model) -> str:
    """Return a text that changes with the formula, the data, the priors or the trees."""
    return inputs_digest(parts_of(model))


def sample(model: Model, settings: Mapping[str, Any]) -> Fit:
    return model.fit(**settings)


def save(fit: Fit, path: str) -> None:
    """R sends only the columns that a brmsfit keeps, so all are saved."""
    fit.save(path, keep=True)


def combine(fits: Sequence[Fit]) -> Fit:
    """Pool fits of one model to several trees or data sets."""
    parts = [part for fit in fits for part in fit.parts]
    model = from_parts(Model, [parts_of(part.model)[0] for part in parts], {})
    return assemble(model, [part.sampled for part in parts], fits[0].sampled.settings)


def _exact_processes(design: Design) -> list[ExactProcess]:
    terms = [term for each in design.predictors.values() for term in each.terms if isinstance(term, GaussianProcesses)]
    return [process for term in terms for process in term.processes if isinstance(process, ExactProcess)]


def contents(fit: Fit) -> dict[str, Any]:
    """Return the draws under brms's names, and all else that goes into a `brmsfit`.

    The standard normal coefficients of an exact Gaussian process are left out. They depend on the jitter of its
    covariance, and with its own jitter brms would make another curve of them.
    """
    catalogue, sampled, design = Catalogue(fit), fit.sampled, fit.design
    hidden = {process.key for process in _exact_processes(design)}
    names = [name for name in catalogue.names if name.partition("[")[0] not in hidden]
    attempts = [attempt for part in fit.parts for attempt in part.sampled.attempts[-1:]]
    return {
        "names": names,
        "draws": catalogue.draws(names),
        "reported": reported_names(fit),
        "chains": sampled.chains,
        "parts": len(fit.parts),
        "statistics": _statistics(sampled),
        "sampler": _sampler(attempts),
        "adapt_delta": max((each.adapt_delta for each in attempts), default=None),
        "seconds": fit.timings.get("sample", 0.0),
        "priors": fit.model.priors.to_dict("list"),
        "related": [block.name for block in design.blocks if block.covariance.is_related],
        "has_exact_gp": bool(hidden),
        "nugget": NUGGET,
    }


def _statistics(sampled: Draws) -> dict[str, np.ndarray]:
    """brms's summary counts divergences even among independent draws from the prior, which have no statistics."""
    if sampled.statistics:
        return {name: sampled.statistics[ours].astype(float) for name, ours in STATISTICS.items()}
    shape = sampled.chains, sampled.count // sampled.chains
    return {name: np.full(shape, 0.0 if name == "divergent__" else np.nan) for name in STATISTICS if name != "lp__"}


def _sampler(attempts: Sequence[Attempt]) -> str:
    names = {"NUTS" if each.acceptance is None else "Metropolis" for each in attempts}
    return " and ".join(sorted(names)) or "independent draws"


def reference(fit: Fit, count: int, with_log_lik: bool) -> dict[str, Any]:
    """Return a few draws of the first part, with their log-likelihood or else each response's linear predictor."""
    part = fit.parts[0]
    draws = np.unique(np.linspace(0, part.sampled.count - 1, count).astype(int))
    labels = [response_label(response) for response in part.design.responses]
    values, coefficients = part.sampled.at(draws, with_effects=False), dict[str, list[float]]()
    for process in _exact_processes(part.design):
        ones = [{key: array[i] for key, array in values.items()} for i in range(len(draws))]
        solved = np.array([_coefficients_for_brms(process, one) for one in ones])
        coefficients |= {f"{process.key}[{i}]": column.tolist() for i, column in enumerate(solved.T, start=1)}
    results = (
        [part.log_lik(draw_ids=draws, resp=label) for label in labels]
        if with_log_lik and len(part.design.likelihoods) == len(labels)
        else [part.log_lik(draw_ids=draws)]
        if with_log_lik
        else [part.posterior_linpred(draw_ids=draws, resp=label) for label in labels]
    )
    return {"draws": (draws + 1).tolist(), "zgp": coefficients, "values": [each.to_numpy()[0] for each in results]}


def _coefficients_for_brms(process: ExactProcess, values: Mapping[str, np.ndarray]) -> np.ndarray:
    root = process.root(process.sites, values)
    return np.linalg.solve(np.linalg.cholesky(root @ root.T + NUGGET * np.eye(len(root))), values[process.curve])


def predict(fit: Fit, method: str, draw_ids: np.ndarray, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return draws in brms's layout: (draws, rows), or (draws, rows, categories or responses)."""
    found = getattr(fit, method)(draw_ids=draw_ids, **arguments)
    labels = [str(each) for each in found[found.dims[3]].to_numpy()] if found.ndim > 3 else None
    return {"values": found.to_numpy()[0].astype(float), "labels": labels}


def cross_validate(fit: Fit, method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the pointwise results of `loo`, `waic` or `kfold`."""
    found = getattr(fit, method)(**arguments or {})
    fields = {"elpd": "elpd_i", "p": f"p_{method}_i", "k": "pareto_k", "influence": "influence_pareto_k"}
    arrays = {name: getattr(found, field, None) for name, field in (fields | {"folds": "folds"}).items()}
    return {
        **{name: np.asarray(array, float) for name, array in arrays.items() if array is not None},
        "note": getattr(found, "note", ""),
    }
