"""Every report, on brms's own draw from each conformance model."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.summaries.summary import coefficient_names
from tests.support import conformance_cases, conformance_objects

CASES = [
    pytest.param(case, id=name, marks=[pytest.mark.long] * (number % 4 > 0))
    for number, (name, case) in enumerate(conformance_cases().items())
    if not any(each.startswith("sds_") for each in case["one_draw"]["values"])  # brms's smooths cannot be imported
]


def imported(case):
    with warnings.catch_warnings(action="ignore", category=pf.PhyloformulaWarning):
        model = pf.from_r(case["call"], **conformance_objects())
    return model.from_draws(pd.DataFrame([case["one_draw"]["values"]] * 2))


@pytest.mark.filterwarnings("ignore:No share of variance")
@pytest.mark.parametrize("case", CASES)
def test_reports(case):
    fit, values = imported(case), case["one_draw"]["values"]
    summary, draws = fit.summary(), fit.draws().iloc[0]
    names = [row["variable"] for row in case["posterior"] if row["variable"] in summary.index]
    assert [name for name in summary.index if name in names] == names
    shared = [name for name in values if name in draws.index]
    if any(block.strata for block in fit.design.blocks):
        shared.remove("lprior")  # brms normalises the half-t priors of only one stratum
    if case["id"] == "m108":  # brms centres this default prior on 0, and not on the observed values' median
        intercept = stats.t(3, [0, 1.9], 2.5).logpdf(values["Intercept"])
        values = values | {"lprior": values["lprior"] - intercept[0] + intercept[1]}
    assert set(summary.index) <= set(shared)
    assert {name for name in values if name.startswith(("b", "sd_", "cor_", "r_"))} <= set(shared)
    assert draws[shared].to_dict() == pytest.approx({name: values[name] for name in shared}, rel=1e-5, abs=1e-6)
    assert fit.fixef()["Estimate"].to_dict() == {label: draws[name] for label, name in coefficient_names(fit).items()}
    assert "Formula" in repr(fit)
    assert "Priors" in fit.model._repr_html_()
    tree = fit.idata.load()
    assert tree.log_likelihood.to_dataset().to_dataarray().shape == (1, 1, 2, fit.log_lik().sizes["obs"])
    for response in fit.design.responses:
        if response.family.threshold_count or response.family.kind not in ("category", "composition"):
            chances = fit.outliers(1, response.name or None)["Probability"]
            assert chances.dropna().between(0, 1).all()
            assert 0.1 < chances.mean() < 0.9
    if fit.design.blocks:
        effects = [value for name, value in values.items() if name.startswith("r_")]
        np.testing.assert_allclose(np.sort(fit.ranef()["Estimate"]), np.sort(effects))
        assert len(fit.coef()) >= len(effects)
        assert fit.var_corr()["Estimate"].notna().all()
    try:
        shares = fit.signal()["Estimate"].filter(regex="^(?!cor_)")
    except pf.PhyloformulaError as error:
        shares = None
        assert "No share of variance" in str(error)
    if shares is not None:
        assert shares.between(0, 1).all()
        assert shares.sum() == pytest.approx(len(shares.filter(regex="^residual")))
