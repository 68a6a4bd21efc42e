"""Student rows beside an effect for each, sampled as normal rows with weights, on simulated data."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import phyloformula as pf
from benchmarks.simulate import comparative, spatial
from phyloformula.families.base import Given
from phyloformula.families.normal import Student
from phyloformula.latent.sampling_plan import plan_sampling
from phyloformula.latent.scale_mixtures import ScaleMixture
from tests.exactness import assert_gradient_is_right
from tests.support import as_reference, assert_same_posterior

PHYLO = "(1|gr(phylo, cov=A))"
pytestmark = pytest.mark.filterwarnings("ignore:The data can hardly tell")


def model_of(formula, tips, prior=None):
    data, newick = comparative(tips, seed=3)
    data2 = {"A": pf.vcv(pf.read_tree(newick))} | ({"S": spatial()} if "cov=S" in str(formula) else {})
    return pf.Model(formula, data, "student", prior, data2)


def is_mixture(model):
    return isinstance(plan_sampling(model.design)[0].likelihoods[0], ScaleMixture)


@pytest.mark.parametrize("nu", [0.5, 1, 4, 30, 10_000])
def test_the_weights_mix_normals_into_students_density(nu):
    scores = np.linspace(-40, 15, 20_001)
    log_weights, log_density = Student().mixing_weights(scores, Given({"nu": np.array([nu])}, {}))
    for y in (0, 1, 5):
        normal = stats.norm.pdf(y, scale=np.exp(-log_weights / 2))
        assert integrate.trapezoid(normal * np.exp(log_density), scores) == pytest.approx(stats.t.pdf(y, nu), rel=1e-6)


def test_the_marginal_likelihood_is_that_of_a_mean_over_the_weights():
    priors = [pf.prior("normal(1, 2)", "Intercept")]
    priors += [pf.prior(f"constant({value})", name) for name, value in {"sd": 0.8, "sigma": 0.3, "nu": 3}.items()]
    model, (data, newick) = model_of(f"yheavy ~ 1 + {PHYLO}", 10, priors), comparative(10, seed=3)
    assert is_mixture(model)
    assert_gradient_is_right(model)
    tree = pf.vcv(pf.read_tree(newick)).to_pandas().loc[data["phylo"], data["phylo"]].to_numpy()
    weights = np.random.default_rng(0).gamma(1.5, 1 / 1.5, (100_000, 10, 1))
    matrices, errors = 4 + 0.64 * tree + 0.09 / weights * np.eye(10), data["yheavy"].to_numpy() - 1
    densities = -(np.linalg.slogdet(2 * np.pi * matrices)[1] + np.linalg.solve(matrices, errors) @ errors) / 2
    expected = special.logsumexp(densities) - np.log(len(weights))
    assert model.fit(seed=1).marginal_likelihood(seed=1).logml == pytest.approx(expected, abs=0.05)


def several(responses, options=""):
    formula = pf.bf(f"mvbind({', '.join(responses)}) ~ (1|p|gr(phylo, cov=A{options}))") + pf.set_rescor(False)
    return pytest.param(formula, responses, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("formula", "responses"),
    [
        (f"yheavy ~ x + offset(z) + {PHYLO}", [""]),
        (f"yheavy ~ x + {PHYLO} + (1|gr(site, cov=S))", [""]),
        pytest.param("yheavy ~ mo(xord) + (1 + x|gr(phylo, cov=ou(A)))", [""], marks=pytest.mark.long),
        several(["yheavy", "y2"]),
        several(["yheavy", "y2", "y"], ", rank=1"),
    ],
)
def test_both_forms_give_the_same_posterior_effects_included(formula, responses, monkeypatch):
    model = model_of(formula, 40, [pf.prior("gamma(8, 16)", "sigma", resp=name) for name in responses])
    assert is_mixture(model)
    mixed = model.fit(seed=1)
    monkeypatch.setattr(Student, "is_scale_mixture", False)
    plain = model.fit(seed=1)
    assert_same_posterior(mixed.summary(), as_reference(plain))
    mixed, plain = mixed.draws(), plain.draws()
    assert list(mixed) == list(plain)
    assert ((mixed.median() - plain.median()) / plain.std()).filter(regex="^r_").abs().max() < 0.2


def test_residuals_far_smaller_than_the_effects_take_short_trajectories():
    model = model_of(f"y ~ x + {PHYLO}", 60, pf.prior("student_t(3, 0, 0.01)", "sigma"))
    fit = model.fit(seed=1)
    assert fit.diagnose()["ok"].all()
    assert fit.sampled.statistics["n_steps"].mean() < 32


@pytest.mark.parametrize(
    "formula", ["y ~ x + (1|site)", f"y | weights(sei) ~ {PHYLO}", f"y ~ ar(time, site) + {PHYLO}"]
)
def test_other_rows_keep_their_own_density(formula):
    assert not is_mixture(model_of(formula, 60))
