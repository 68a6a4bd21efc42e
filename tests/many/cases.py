"""Small simulated data, and what it means for two fits to be the same."""

import numpy as np
import pandas as pd

import phyloformula as pf

PHYLOGENETIC = "y ~ x + (1|gr(sp, cov=A))"
QUICK = {"chains": 2, "iter": 120, "seed": 1, "progress": False}
# Runs this short draw the warning about convergence.
SHORT_RUNS = "ignore::phyloformula.errors.PhyloformulaWarning"


def random_tree(seed, tips=12):
    """Return an ultrametric tree that joins random pairs, with the tips s0, s1, ..."""
    rng = np.random.default_rng(seed)
    clades, now = [(f"s{tip}", 0.0) for tip in range(tips)], 0.0
    while len(clades) > 1:
        now += rng.exponential(1 / len(clades))
        pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        clades.append((f"({','.join(f'{text}:{now - height:.17g}' for text, height in pair)})", now))
    return pf.read_tree(clades[0][0] + ";")


def simulated(seed=0, tips=12, repeats=3):
    rng = np.random.default_rng(seed)
    species = np.repeat(np.arange(tips), repeats)
    x, z = rng.normal(size=(2, len(species)))
    y = 1 + x + rng.normal(size=tips)[species] + 0.5 * rng.normal(size=len(species))
    columns = {"y": y, "x": x, "z": z, "n": rng.poisson(np.exp(y / 2)), "g": np.resize(list("abcde"), len(y))}
    return pd.DataFrame({**columns, "sp": [f"s{each}" for each in species]})


def all_values(fit):
    return fit.sampled.at(np.arange(fit.sampled.count))


def assert_same_draws(first, second):
    assert len(first.parts) == len(second.parts)
    for one, other in [(first, second), *zip(first.parts, second.parts, strict=True)]:
        np.testing.assert_equal(all_values(one), all_values(other))
        for name in ("chains", "stored", "statistics", "prior", "settings", "how"):
            np.testing.assert_equal(getattr(one.sampled, name), getattr(other.sampled, name))
