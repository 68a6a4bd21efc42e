"""Correlated effects on Gaussian means and their sigmas, against dense algebra and a published study."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import phyloformula as pf
from phyloformula.inference.pilot.run import fit_sites
from phyloformula.inference.sampling import prepare
from tests.exactness import assert_gradient_is_right
from tests.support import AWKWARD_TREES, outside_data

TERM = "(1|p|gr(sp, cov=A))"
TREE = pf.vcv(pf.read_tree(AWKWARD_TREES["balanced"]), corr=True)
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["y", "z"]).assign(sp=list("abcdefabc"))


def dense_posterior(values, responses, count=200_000):
    """Return the log marginal likelihood and the effects' means, by importance sampling from their prior."""
    rng, matrix = np.random.default_rng(1), TREE.to_pandas().loc[list("abcdef"), list("abcdef")]
    factor = values["sd_sp"][:, None] * values["L_sp"]
    effects = np.linalg.cholesky(matrix) @ rng.normal(size=(count, 6, len(factor))) @ factor.T
    suffixes = [f"_{name}" * (len(responses) > 1) for name in responses]
    intercepts = [values[f"Intercept{dpar}{suffix}"][0] for suffix in suffixes for dpar in ("", "_sigma")]
    linear = intercepts + effects[:, matrix.index.get_indexer(DATA["sp"])]
    residual_factor = values.get("Lrescor", np.eye(1))
    white = (
        (DATA[responses].to_numpy() - linear[..., ::2]) / np.exp(linear[..., 1::2]) @ np.linalg.inv(residual_factor).T
    )
    constants = np.log(np.diag(residual_factor) * np.sqrt(2 * np.pi))
    log_weights = -(white**2 / 2 + linear[..., 1::2] + constants).sum(axis=(1, 2))
    return special.logsumexp(log_weights) - np.log(count), np.tensordot(special.softmax(log_weights), effects, 1)


@pytest.mark.parametrize("responses", [["y"], pytest.param(["y", "z"], marks=pytest.mark.long)])
def test_the_noise_integrates_to_the_marginal_likelihood_and_gives_the_effects(responses):
    formula = " + ".join(f"bf({name} ~ {TERM}, sigma ~ {TERM})" for name in responses)
    model = pf.Model(formula + " + set_rescor(TRUE)" * (len(responses) > 1), DATA, data2={"A": TREE})
    target, (field,), fitter = prepare(model.design, "auto")
    assert field.integrated_part is not None
    assert_gradient_is_right(model)
    rng, parameters = np.random.default_rng(2), np.zeros(target.parameters)
    is_bounded = target.is_bounded[: target.parameters]
    parameters[is_bounded] = rng.uniform(0.5, 1.5, is_bounded.sum())
    parameters[target.variances] = np.log(0.35)
    fit_sites(target, fitter, np.pad(parameters, (0, len(target.guess) - len(parameters))), trust_effects=False)
    noises = rng.normal(size=(10_000, len(target.guess) - target.parameters))
    positions = np.hstack([np.tile(parameters, (len(noises), 1)), noises])
    log_weights = [target.density(position)[0] for position in positions] + (noises**2).sum(axis=1) / 2
    effects = np.tensordot(special.softmax(log_weights), [target.values(each)["r_sp"] for each in positions], 1)
    assert (special.softmax(log_weights) ** 2).sum() < 1 / 1500  # so the pseudo-observations suit the posterior
    expected, expected_effects = dense_posterior(target.values(positions[0]), responses)
    found = special.logsumexp(log_weights) - np.log(len(noises)) - target.prior(positions[0])[0]
    assert found == pytest.approx(expected, abs=0.05)
    np.testing.assert_allclose(effects, expected_effects, atol=0.03)


@pytest.mark.long
@pytest.mark.filterwarnings("error::phyloformula.PhyloformulaWarning")
def test_the_parrots_beaks_have_the_published_values():
    """From itchyshin/phylo_location_scale, where brms took five days. Each is a mean and its sd."""
    folder = outside_data("studies", "parrots")
    data, tree = pd.read_csv(folder / "data.csv"), pf.vcv(pf.read_tree(folder / "tree.nwk"), corr=True)
    terms = "cmass + (1|p|gr(Phylo, cov=A))"
    width, depth = (pf.bf(f"cbeak_{name} ~ {terms}", f"sigma ~ {terms}") for name in ("width", "depth"))
    summary = pf.brm(width + depth + pf.set_rescor(True), data, data2={"A": tree}, seed=1).summary()
    published = {
        "sd_Phylo__cbeakwidth_Intercept": (0.23, 0.02),
        "sd_Phylo__sigma_cbeakwidth_Intercept": (0.76, 0.16),
        "sd_Phylo__cbeakdepth_Intercept": (0.27, 0.02),
        "sd_Phylo__sigma_cbeakdepth_Intercept": (0.94, 0.17),
        "cor_Phylo__cbeakwidth_Intercept__cbeakdepth_Intercept": (0.89, 0.03),
        "rescor__cbeakwidth__cbeakdepth": (0.74, 0.05),
    }
    for name, (mean, sd) in published.items():
        # They are rounded to 0.01.
        assert summary.loc[name, "Estimate"] == pytest.approx(mean, abs=0.005 + sd / 5)
        assert summary.loc[name, "Est.Error"] == pytest.approx(sd, abs=0.005 + sd / 5)
