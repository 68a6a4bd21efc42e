"""Shared by the tests of special terms."""

import numpy as np

import phyloformula as pf
from phyloformula.inference.draws import Draws
from phyloformula.priors.simulate import starting_values
from tests.exactness import differences
from tests.support import conformance_objects

PHYLO = "(1|gr(phylo, cov = A))"


def data():
    return conformance_objects()["d"]


def model(formula, family="gaussian", prior=None, d=None):
    objects = conformance_objects()
    own = objects.pop("d")
    return pf.Model(formula.replace("PHYLO", PHYLO), own if d is None else d, family, prior, objects)


def random_values(design, seed=0):
    """Return one point of the parameter space, with the effects of every block."""
    rng, values = np.random.default_rng(seed), {}
    start = starting_values(design.parameters, design.priors)
    for each in design.parameters:
        if each.derive:
            values[each.key] = each.derive(values)
        elif each.kind == "correlation":
            values[each.key] = np.linalg.cholesky(np.corrcoef(rng.normal(size=(each.shape[0], 2 * each.shape[0] + 2))))
        elif each.kind == "simplex":
            values[each.key] = rng.dirichlet(np.full(each.shape, 3.0))
        elif each.kind == "real" and each.elements[0].lb >= 0:
            values[each.key] = start[each.key] * rng.uniform(0.8, 1.25, each.shape)
        else:
            values[each.key] = start[each.key] + rng.normal(0, 0.3, each.shape) * (each.kind != "ordered")
    for block in design.blocks:
        values[block.key] = rng.normal(0, 0.5, (len(block.levels), len(block.columns)))
    return values


def as_fit(built, values, draws=1):
    """Return a fit whose draws all equal `values`."""
    stored = {key: np.repeat(value[None], draws, axis=0) for key, value in values.items()}
    return pf.Fit(built.design, Draws(1, draws, stored), built)


def log_prior_of_noise(design, values):
    normal = sum(-np.sum(values[each.key] ** 2) / 2 for each in design.parameters if each.kind == "normal")
    return normal + sum(np.sum(each.density(values)) for each in design.parameters if each.density)


def log_jacobian(design, values, noise_key, keys):
    def derived(noise):
        moved = values | {noise_key: noise.reshape(values[noise_key].shape)}
        for each in design.parameters:
            moved[each.key] = each.derive(moved) if each.derive else moved[each.key]
        return np.concatenate([moved[key] for key in keys])

    return np.linalg.slogdet(differences(derived, values[noise_key].ravel()))[1]


def assert_same_density(built, noise_key, keys, expected):
    """Check that the sampled noise gives `keys` the log density `expected(values)`, up to a constant."""
    gaps = []
    for seed in range(3):
        values = random_values(built.design, seed)
        found = log_prior_of_noise(built.design, values) - log_jacobian(built.design, values, noise_key, keys)
        gaps.append(found - expected(values))
    assert np.ptp(gaps) < 1e-5
