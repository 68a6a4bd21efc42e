"""Convergence diagnostics (Vehtari et al. 2021), with advice in plain words."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.errors import listing
from phyloformula.inference.mixing import LEAST_DRAWS, Mixing, frozen_chains, mixing, plain_rhat, split
from phyloformula.ops import Floats
from phyloformula.posterior.effects import effect_names
from phyloformula.posterior.posterior import Posterior, by_chain, by_part
from phyloformula.summaries.variables import class_of, reported_names, stacked

RHAT_LIMIT = 1.01  # Vehtari et al. (2021)
RHAT_FAILURE = 1.05  # also the limit for the worst of many trees or effects, some of which pass 1.01 by chance
ESS_PER_CHAIN = 100
BFMI_LIMIT = 0.3
SCREENED_DRAWS = 100  # of each chain, to find the effects that deserve a full R-hat
SUSPECTS = 4


class Diagnostic(NamedTuple):
    value: float
    limit: float
    where: str = ""
    problem: str = ""  # blank if it passed
    advice: str = ""


def mixing_by_part(fit: Posterior, draws: Floats) -> Mixing:
    """Return arrays of shape (parts, variables) for draws of shape (draws, variables)."""
    pieces = zip(fit.parts, by_part(fit, draws), strict=True)
    return Mixing(*np.stack([mixing(by_chain(part, own).transpose(2, 0, 1)) for part, own in pieces], axis=1))


def _place(fit: Posterior, part: int, name: str = "") -> str:
    """Say where a problem was found: for which parameter or chain and, in a pooled fit, in which part."""
    if len(fit.parts) == 1:
        return name
    where = f"tree or data set {part + 1}"
    return f"{name} in {where}" if name else where


def _rhat_check(fit: Posterior, rhat: Floats, names: list[str], limit: float) -> Diagnostic:
    if np.isnan(rhat).all():
        return Diagnostic(np.nan, limit)
    part, worst = np.unravel_index(np.nanargmax(rhat), rhat.shape)
    value, where = float(rhat[part, worst]), _place(fit, int(part), names[worst])
    if value <= limit:
        return Diagnostic(value, limit, where)
    others = [name for name, own in zip(names, np.fmax.reduce(rhat), strict=True) if own > limit]
    others.remove(names[worst])
    verdict = (
        "The model did not converge, so do not use these results"
        if value > RHAT_FAILURE
        else "The chains have not quite converged"
    )
    also = f", and too high also for {listing(others, quote=False)}" if others else ""
    problem = f"{verdict}: R-hat is {value:.3f} for {where} (it should be at most {limit}){also}."
    advice = "Raise `iter`; if that does not help, use narrower priors or a simpler model."
    return Diagnostic(value, limit, where, problem, advice)


def _size_check(fit: Posterior, sizes: Floats, names: list[str], kind: str, purpose: str) -> Diagnostic:
    # Pooling adds the parts' draws up, so each needs only enough to be judged by.
    limit = ESS_PER_CHAIN * (fit.sampled.chains if len(fit.parts) == 1 else 1)
    if np.isnan(sizes).all():
        return Diagnostic(np.nan, limit)
    part, worst = np.unravel_index(np.nanargmin(sizes), sizes.shape)
    value, where = float(sizes[part, worst]), _place(fit, int(part), names[worst])
    if value >= limit:
        return Diagnostic(value, limit, where)
    problem = f"There are too few effective draws for reliable {purpose}: {kind} ESS is {int(value)} for {where}"
    return Diagnostic(value, limit, where, f"{problem} (it should be at least {limit}).", "Raise `iter`.")


def _latent_rhats(part: Posterior) -> Iterator[tuple[float, str, int]]:
    """Yield the worst R-hat of each stored array that the summary leaves out, with its key and its position."""
    unreported = [parameter for parameter in part.design.parameters if parameter.names and not parameter.section]
    keys = [parameter.key for parameter in unreported if class_of(parameter.names[0]) != "Intercept"]
    for key in keys + [block.key for block in part.design.blocks]:
        if key in part.sampled.stored:
            chains = by_chain(part, part.sampled.stored[key].reshape(part.sampled.count, -1)).transpose(2, 0, 1)
            rough = plain_rhat(split(chains[..., :: max(1, chains.shape[2] // SCREENED_DRAWS)]))
            suspects = np.argsort(np.nan_to_num(rough))[-SUSPECTS:]
            rhat = mixing(chains[suspects]).rhat
            if not np.isnan(rhat).all():
                yield float(np.nanmax(rhat)), key, int(suspects[np.nanargmax(rhat)])


def _latent_check(fit: Posterior) -> Diagnostic:
    """Check the R-hat of effects and latent values. Deferred effects need none, as they are drawn exactly."""
    found = [(*worst, number) for number, part in enumerate(fit.parts) for worst in _latent_rhats(part)]
    if not found:
        return Diagnostic(np.nan, RHAT_FAILURE)
    value, key, place, part = max(found)
    names = {parameter.key: list(parameter.names) for parameter in fit.design.parameters if parameter.key == key}
    names |= {block.key: effect_names(block) for block in fit.design.blocks if block.key == key}
    rhat = np.where(np.arange(len(fit.parts)) == part, value, np.nan)[:, None]
    return _rhat_check(fit, rhat, [names[key][place] if len(names[key]) > place else key], RHAT_FAILURE)


def _count_check(fit: Posterior, statistic: str, event: str, advice: str) -> Diagnostic:
    if not all(statistic in part.sampled.statistics for part in fit.parts):
        return Diagnostic(np.nan, 0)
    counts, totals = np.array([_count(part, statistic) for part in fit.parts]).T
    if not counts.any():
        return Diagnostic(0, 0)
    problem = f"{counts.sum():,} of {totals.sum():,} transitions after warm-up {event}."
    return Diagnostic(int(counts.sum()), 0, _place(fit, int(counts.argmax())), problem, advice)


def _count(part: Posterior, statistic: str) -> tuple[int, int]:
    """Return how often something happened, and in how many transitions."""
    sampled = part.sampled
    # An attempt also counts the divergences among the draws that thinning dropped.
    if statistic == "diverging" and sampled.attempts and sampled.settings:
        kept = sampled.kept_attempt
        return kept.divergences, sampled.chains * sampled.settings.draws * kept.stretch
    return int(sampled.statistics[statistic].sum()), sampled.count


def _divergence_check(fit: Posterior) -> Diagnostic:
    delta = max((part.sampled.attempts[-1].adapt_delta for part in fit.parts if part.sampled.attempts), default=0.8)
    advice = "Use narrower priors, above all on standard deviations, or a simpler model."
    if delta < 0.99:
        advice = 'Set control={"adapt_delta": 0.99}, or use narrower priors.'
    return _count_check(fit, "diverging", "diverged, so the estimates may be biased", advice)


def _energy_check(fit: Posterior) -> Diagnostic:
    """Check the energy Bayesian fraction of missing information (Betancourt 2016)."""
    found = [
        (float(np.mean(np.diff(energy) ** 2) / energy.var(ddof=1)), _place(fit, number, f"chain {chain + 1}"))
        for number, part in enumerate(fit.parts)
        for chain, energy in enumerate(part.sampled.statistics.get("energy", []))
        if len(energy) >= LEAST_DRAWS and energy.var() > 0
    ]
    value, where = min(found, default=(np.nan, ""))
    if not value < BFMI_LIMIT:
        return Diagnostic(value, BFMI_LIMIT, where)
    problem = f"The sampler may have missed the posterior's tails: E-BFMI is {value:.2f} for {where}."
    return Diagnostic(value, BFMI_LIMIT, where, problem, "Use priors with lighter tails, or raise `iter`.")


def _movement_check(fit: Posterior, draws: Floats) -> Diagnostic:
    frozen = []
    for number, (part, own) in enumerate(zip(fit.parts, by_part(fit, draws), strict=True)):
        chains = list(by_chain(part, own).transpose(2, 0, 1))
        chains += [part.sampled.statistics["logp"]] if "logp" in part.sampled.statistics else []
        stuck = np.flatnonzero(frozen_chains(np.array(chains))).tolist() if chains else []
        frozen += [_place(fit, number, f"chain {chain + 1}") for chain in stuck]
    if not frozen:
        return Diagnostic(0, 0)
    problem = f"The model did not converge, so do not use these results: {listing(frozen, quote=False)} did not move."
    advice = "The density may have a spike where a standard deviation is zero. Give those priors that keep off zero."
    return Diagnostic(len(frozen), 0, frozen[0], problem, advice)


def _modes_check(fit: Posterior) -> Diagnostic:
    lacking = [k for k, part in enumerate(fit.parts) if part.sampled.attempts and part.sampled.kept_attempt.lacks_modes]
    if not lacking:
        return Diagnostic(0, 0)
    problem = (
        "The model did not converge, so do not use these results: the posterior has more modes than could be found "
        "and weighed."
    )
    advice = "Use priors that tell the solutions apart, order a mixture's components, or use fewer of them."
    return Diagnostic(len(lacking), 0, _place(fit, lacking[0]), problem, advice)


def mode_shares(part: Posterior) -> list[float]:
    """Return the share of the draws in each mode, largest first, if the sampler passed between several."""
    chosen = part.sampled.statistics.get("mode", np.zeros(1, int))
    shares = sorted((np.bincount(chosen.ravel().astype(int)) / chosen.size).tolist(), reverse=True)
    return [share for share in shares if share >= 0.005]


def is_prior_only(fit: Posterior) -> bool:
    settings = fit.parts[0].sampled.settings
    return settings is not None and settings.sample_prior == "only"


def _checks(fit: Posterior) -> dict[str, Diagnostic]:
    names = reported_names(fit)
    draws = stacked(fit, names)
    rhat, bulk, tail = mixing_by_part(fit, draws)
    main = _rhat_check(fit, rhat, names, RHAT_LIMIT if len(fit.parts) == 1 else RHAT_FAILURE)
    if names and np.isnan(main.value) and fit.parts[0].sampled.statistics and _is_too_short(fit):
        main = main._replace(problem="The chains are too short to tell whether they converged.", advice="Raise `iter`.")
    checks = {
        "Frozen chains": _movement_check(fit, draws),
        "Missed modes": _modes_check(fit),
        "Rhat": main,
        "Rhat of effects": Diagnostic(np.nan, RHAT_FAILURE) if _is_too_short(fit) else _latent_check(fit),
        "Divergences": _divergence_check(fit),
        "Bulk_ESS": _size_check(fit, bulk, names, "bulk", "estimates"),
        "Tail_ESS": _size_check(fit, tail, names, "tail", "intervals"),
        "Tree depth": _count_check(
            fit,
            "maxdepth_reached",
            "reached the greatest tree depth, which slows the exploration",
            "Raise `max_treedepth` in `control`, or scale the predictors.",
        ),
        "E-BFMI": _energy_check(fit),
    }
    if is_prior_only(fit):  # its draws are independent, so there is nothing to converge
        return {name: Diagnostic(*check[:3]) for name, check in checks.items()}
    return checks


def _is_too_short(fit: Posterior) -> bool:
    return fit.sampled.count < LEAST_DRAWS * fit.sampled.chains


def convergence_problems(fit: Posterior) -> list[str]:
    """Return what is wrong and what to do, gravest first. Of checks with a common cause, only one is reported."""
    checks = _checks(fit)
    if (frozen := checks["Frozen chains"]).problem:
        return [f"{frozen.problem} {frozen.advice}"]
    if checks["Rhat"].value > RHAT_FAILURE:
        del checks["Rhat of effects"]
    elif checks["Rhat of effects"].problem:
        del checks["Rhat"]
    if checks["Bulk_ESS"].problem:
        del checks["Tail_ESS"]
    # Long trajectories cost time but bias nothing, so alone they are no reason to distrust a fit.
    if not any(check.problem for name, check in checks.items() if name != "Tree depth"):
        return []
    return [f"{check.problem} {check.advice}" for check in checks.values() if check.problem]


def diagnose(fit: Posterior) -> pd.DataFrame:
    """Check for frozen chains and missed modes, then R-hat, ESS, divergences, tree depth and E-BFMI, with advice.

    Returns
    -------
    DataFrame
        A row for each check: the worst `value`, its `limit`, whether it is `ok`, `where` it was found, and `advice`.
        The value is NaN where a check does not apply. A pooled fit is judged within each tree or data set.
    """
    rows = {
        name: (float(check.value), float(check.limit), not check.problem, check.where, check.advice)
        for name, check in _checks(fit).items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "limit", "ok", "where", "advice"])
