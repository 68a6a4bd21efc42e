"""Fits a case at the defaults, and judges it. Run many with `python -m tests.sweep.verdicts FIRST STOP`."""

import sys
import time
import warnings
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from scipy import stats

import phyloformula as pf
from phyloformula.inference.mixing import mixing
from phyloformula.summaries.convergence import convergence_problems
from tests.sweep.cases import generate
from tests.sweep.quadrature import reference_draws

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
PLAIN_EVERY, PLAIN_ROWS = 5, 30  # which cases without quadrature are also fitted with method="cholesky"
# One short attempt, since the plain form can take minutes to fail.
PLAIN = {"method": "cholesky", "iter": 1400, "control": {"adapt_delta": 0.9, "max_treedepth": 6}}


class Verdict(NamedTuple):
    case: str
    status: str  # "converged", "warned", "refused" or "wrong"
    reason: str = ""
    checked_by: str = ""
    ranks: dict | None = None  # the share of the draws below each true value, where that should be uniform
    attempts: int = 0


def fit_quietly(model, seed, **settings):
    fit = model.fit(seed=seed, cores=1, progress=False, **settings)
    return fit, " ".join(convergence_problems(fit))


def effective_size(fit, draws):
    found = mixing(draws.to_numpy().reshape(1, fit.sampled.chains, -1))
    return min(found.bulk[0], found.tail[0], len(draws))


def disagreements(fit, reference, sizes):
    """Name the parameters whose distribution function is off by more than five Monte Carlo errors."""
    found = []
    for name, own in fit.draws()[list(reference)].items():
        shares = (own.to_numpy()[:, None] < reference[name].quantile(LEVELS).to_numpy()).mean(axis=0)
        error = np.sqrt(LEVELS * (1 - LEVELS) * (1 / effective_size(fit, own) + 1 / sizes[name]))
        found += [f"{name} has {shares.round(2)} below the quantiles {LEVELS}"] * any(abs(shares - LEVELS) > 5 * error)
    return found


def far_truths(case, draws):
    """Name the true values that lie beyond all the draws, by half their range again."""
    low, high = draws.min(), draws.max()
    return [
        f"{name} is {value:.3g}, but its draws run from {low[name]:.3g} to {high[name]:.3g}"
        for name, value in case.truth.items()
        if abs(value - (low[name] + high[name]) / 2) > high[name] - low[name]
    ]


def judge(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pf.PhyloformulaWarning)
        try:
            model = case.model()
            fit, problems = fit_quietly(model, case.seed)
        except pf.PhyloformulaError as error:
            # Under the true priors there is always a posterior.
            return Verdict(str(case), "wrong" if case.is_calibrated else "refused", str(error))
        attempts = len(fit.sampled.attempts)
        if problems:
            return Verdict(str(case), "warned", problems, attempts=attempts)
        faults, checked_by, ranks = [], "", None
        if case.has_quadrature:
            reference, checked_by = reference_draws(case, model.design), "quadrature"
            faults = disagreements(fit, reference, dict.fromkeys(reference, len(reference) / 4))
        elif case.seed % PLAIN_EVERY == 0 and case.rows <= PLAIN_ROWS:
            plain, plain_problems = fit_quietly(model, case.seed, **PLAIN)
            if not plain_problems:
                reference, checked_by = plain.draws()[list(fit.summary().index)], "cholesky"
                faults = disagreements(
                    fit, reference, {name: effective_size(plain, own) for name, own in reference.items()}
                )
        if case.is_calibrated:
            draws = fit.draws(list(case.truth))
            faults += far_truths(case, draws)
            ranks = {name: float((draws[name] < value).mean()) for name, value in case.truth.items()}
    return Verdict(str(case), "wrong" if faults else "converged", "; ".join(faults), checked_by, ranks, attempts)


def calibration(verdicts, least=15):
    """Test the ranks of each parameter for uniformity, and for too many or too few in the tails. Return the p-values.

    Whether a fit converges depends on its data alone, so leaving out those that did not keeps the ranks uniform.
    """
    ranks = defaultdict(list)
    for verdict in verdicts:
        for name, rank in (verdict.ranks or {}).items():
            ranks[name.split("[")[0] if name.startswith("Ymi") else name].append(rank)
    return {
        name: min(stats.kstest(each, "uniform").pvalue for each in (own, np.abs(2 * np.array(own) - 1)))
        for name, own in ranks.items()
        if len(own) >= least
    }


def main(first, stop):
    verdicts = []
    for seed in range(first, stop):
        start = time.process_time()
        verdicts.append(verdict := judge(generate(seed)))
        seconds = time.process_time() - start
        print(
            f"{verdict.case} | {verdict.status} | {verdict.attempts} | {seconds:.1f} s | {verdict.reason}", flush=True
        )
    print(Counter(each.status for each in verdicts), Counter(each.checked_by for each in verdicts))
    print(sum(each.ranks is not None for each in verdicts), "calibrated:", calibration(verdicts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
