"""Simulation-based calibration of the sweep's models of several responses, and coverage of cells that were hidden."""

import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from benchmarks.simulate import many_traits
from phyloformula.terms import groups
from tests.sweep import many_responses  # noqa: F401 (importing registers them)
from tests.sweep.cases import FEATURES, generate

REPLICATES = 200

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")]


def ranks(name, seeds):
    found = []
    for seed in seeds:
        case = generate(seed, size="25x1", priors="true_priors", responses=name)
        fit = case.model().fit(chains=1, iter=700, warmup=200, thin=5, seed=seed, progress=False)
        below = (fit.draws(list(case.truth))[list(case.truth)] < pd.Series(case.truth)).sum()
        found.append((below + case.rng.random(len(below))).rename(lambda name: name.split("[")[0]) / 101)
    return pd.DataFrame(found)


@pytest.mark.parametrize("name", [name for name in FEATURES["responses"] if name != "one_response"])
def test_ranks_are_uniform(name, monkeypatch):
    monkeypatch.setattr(groups, "MOST_WHOLE", 2)
    for parameter, column in ranks(name, range(REPLICATES)).items():
        for statistic in (column, (2 * column - 1).abs()):
            assert stats.kstest(statistic, "uniform").pvalue > 1e-4, parameter


def test_intervals_cover_hidden_cells_and_species_without_rows():
    (whole, tree), names = many_traits(400, 3), ["y1", "y2", "y3"]
    d = many_traits(400, 3, missing=0.3)[0].set_index("phylo", drop=False).iloc[:300]
    formula = "mvbind(y1, y2, y3) | mi() ~ (1|p|gr(phylo, cov = A))"
    table = pf.brm(formula, d, data2={"A": pf.read_tree(tree)}, seed=1).impute(True, probs=(0.1, 0.9), seed=1)
    truth = whole.set_index("phylo")[names].stack().loc[list(table.index)].to_numpy()
    is_covered, is_new = (truth > table.Q10) & (truth < table.Q90), ~table.index.get_level_values("obs").isin(d.index)
    assert is_new.sum() == 300
    assert is_covered[is_new].mean() == pytest.approx(0.8, abs=0.07)
    assert is_covered[~is_new].mean() == pytest.approx(0.8, abs=0.07)
