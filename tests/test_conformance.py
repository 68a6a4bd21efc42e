"""Whole models against brms 2.23's own answers, from the text of the R call."""

import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.support import assert_same_posterior, conformance_cases, conformance_objects

CASES = conformance_cases()
# Smooths and Gaussian processes have bases of their own, so brms's coefficients mean something else here.
OWN_BASIS = [name for name, case in CASES.items() if re.search(r"\b(s|t2|gp)\(", case["call"])]
TRUSTED = [name for name, case in CASES.items() if case["trusted"]]
# One missing response makes brms forget the response's scale. We use the observed values, whose median this is.
DEPARTURES = {"m108": {("Intercept", "", "", "", "", ""): ("student_t(3,1.9,2.5)", "", "", "default")}}
# Cases that brms can fit and that do not converge at our defaults, with the reason.
KNOWN_FAILURES = {}
IN_CI = list(CASES)[::4]
ADDRESS = ["class", "coef", "group", "resp", "dpar", "nlpar"]


@cache
def model_of(name):
    return pf.from_r(CASES[name]["call"], **conformance_objects())


def comparable(table):
    """brms prints numbers in its own ways, so compare what they are."""

    def numbers(text):
        return re.sub(r"-?\d+\.?\d*(e-?\d+)?", lambda match: f"{float(match[0]):.5g}", text.replace(" ", ""))

    return {
        tuple(row[key] for key in ADDRESS): (
            numbers(row["prior"]),
            numbers(row["lb"]),
            numbers(row["ub"]),
            row["source"],
        )
        for row in table
    }


@pytest.mark.parametrize("name", CASES)
def test_priors_and_rows_are_those_of_brms(name):
    model = model_of(name)
    assert model.nobs == CASES[name]["nobs"]
    assert comparable(model.priors.to_dict("records")) == comparable(CASES[name]["effective_prior"]) | DEPARTURES.get(
        name, {}
    )


@pytest.mark.parametrize(
    ("name", "quantity", "method"),
    [
        (name, quantity, method)
        for name, case in CASES.items()
        for quantity, method in [("log_lik", "log_lik"), ("epred", "posterior_epred")]
        if name not in OWN_BASIS and case["one_draw"][quantity] is not None
    ],
)
def test_likelihood_and_mean_at_a_draw_are_those_of_brms(name, quantity, method):
    draw = CASES[name]["one_draw"]
    fit = model_of(name).from_draws(pd.DataFrame([draw["values"]]))
    found = getattr(fit, method)().to_numpy()[0, 0, np.array(draw["rows"]) - 1]
    expected = np.array(draw[quantity], dtype=float)
    is_given = ~np.isnan(expected)  # brms has none where the response is missing
    np.testing.assert_allclose(found[is_given], expected[is_given], rtol=0, atol=1e-4)


@cache
def outcome_of(name):
    """Return the summary of every variable that brms reports and we have, and whether the fit converged."""
    import arviz as az

    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    model.fit_defaults = {}
    if name in DEPARTURES:  # so that the posteriors compare
        prior = pf.prior("student_t(3, 0, 2.5)", "Intercept")
        model = pf.Model(
            model.formula, conformance_objects()["d"], prior=prior, data2={"A": conformance_objects()["A"]}
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pf.PhyloformulaWarning)
        fit = model.fit(seed=1, progress=False)
    draws, rows = fit.draws(), {}
    medians = {row["variable"]: row["median"] for row in CASES[name]["posterior"]}
    for variable in set(medians) & set(draws):
        chains = draws[variable].to_numpy().reshape(4, -1)
        if np.ptp(chains) > 0:
            bulk, tail = az.ess(chains, method="bulk"), az.ess(chains, method="tail", prob=(0.05, 0.95))
            rows[variable] = [chains.mean(), chains.std(), float(bulk), float(tail), float(az.rhat(chains))]
            rows[variable].append(np.mean(chains < medians[variable]))
    summary = pd.DataFrame(rows, index=["Estimate", "Est.Error", "Bulk_ESS", "Tail_ESS", "Rhat", "Below"]).T
    divergences = fit.sampled.statistics["diverging"].sum()
    return summary, summary["Rhat"].max() < 1.01 and summary["Bulk_ESS"].min() > 400 and divergences <= 10


def is_comparable(name, variable):
    # The free part of a vector that has constants, and whole matrices whose entries are also listed as `cor_`.
    is_stan_only = variable.startswith(("par_", "Cor_"))
    return not is_stan_only and not (name in OWN_BASIS and re.match(r"(bs|sds|sdgp|lscale)_", variable))


def has_moments(name, variable):
    """The likelihood levels off as these grow, so they keep their priors' infinite variance. Medians still compare."""
    is_count_shape = variable == "shape" and "negbinomial" in CASES[name]["call"]
    return not is_count_shape and variable not in ("hs_slab", "hs_global")


def sliced(names):
    return [pytest.param(name, marks=[pytest.mark.ci] * (name in IN_CI)) for name in names]


@pytest.mark.long
@pytest.mark.parametrize("name", sliced(CASES))
def test_posterior_is_that_of_brms(name):
    summary, _ = outcome_of(name)
    reference = {
        row["variable"]: (row["mean"], row["sd"], row["ess_bulk"])
        for row in CASES[name]["posterior"]
        if row["sd"] > 0 and is_comparable(name, row["variable"])
    }
    assert set(reference) <= set(summary.index)
    assert np.isfinite(summary.to_numpy()).all()
    if name in TRUSTED:
        assert_same_posterior(summary, {key: row for key, row in reference.items() if has_moments(name, key)})
        for variable, (_, _, ess) in reference.items():
            error = 0.5 * np.sqrt(1 / ess + 1 / summary.loc[variable, "Bulk_ESS"])
            assert abs(summary.loc[variable, "Below"] - 0.5) <= 4.5 * error, f"{variable}: the medians differ"


@pytest.mark.long
@pytest.mark.parametrize("name", sliced(TRUSTED))
def test_every_case_that_brms_can_fit_converges_at_our_defaults(name):
    if not outcome_of(name)[1]:
        assert name in KNOWN_FAILURES
        pytest.xfail(KNOWN_FAILURES[name])
