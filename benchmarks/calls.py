"""The time of each call after the fit, and of the jobs that make many fits."""

import tempfile
from pathlib import Path

import phyloformula as pf
from benchmarks import simulate
from benchmarks.cases import PHYLO, birds
from benchmarks.ours import seconds


def after_the_fit(formula, family, table, newick, folder):
    """Fit nine tips in ten, and time everything that can be asked of the fit."""
    tree, held_out, slope = pf.read_tree(newick), table.iloc[::10], formula.split()[2]
    model = pf.Model(formula, table.drop(held_out.index), family, data2={"A": pf.vcv(tree, corr=True)})
    model.fit(seed=1, iter=200, warmup=100, progress=False).loo()  # loads the kernels
    times = {"read_tree": seconds(lambda: pf.read_tree(newick))}
    calls = {
        "summary": lambda fit: fit.summary(),
        "ranef": lambda fit: fit.ranef(),
        "idata": lambda fit: fit.idata,
        "fitted": lambda fit: fit.fitted(),
        "predict": lambda fit: fit.predict(seed=1),
        "predict new species": lambda fit: fit.predict(newdata=held_out, seed=1),
        "log_lik": lambda fit: fit.log_lik(),
        "loo": lambda fit: fit.loo(),
        "bayes_r2": lambda fit: fit.bayes_r2(),
        "signal": lambda fit: fit.signal(),
        "hypothesis": lambda fit: fit.hypothesis(f"{slope} > 0"),
        "ancestral_states": lambda fit: fit.ancestral_states(),
        "save": lambda fit: fit.save(folder / "fit"),
        "load": lambda fit: pf.load(folder / "fit"),
    }
    fit = model.fit(seed=1, progress=False)
    times["fit"] = sum(fit.timings.values())
    return times | {name: seconds(lambda call=call: call(fit)) for name, call in calls.items()}


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for name, formula, family, data in [
            ("gaussian, 500", f"y ~ x + {PHYLO}", "gaussian", simulate.comparative(556, seed=7)),
            ("bernoulli, 500", f"ybin ~ x + {PHYLO}", "bernoulli", simulate.comparative(556, seed=7)),
            ("birds, wing", f"log_wing ~ log_mass + {PHYLO}", "gaussian", birds()),
        ]:
            yield {"fit of": name, **after_the_fit(formula, family, *data, Path(folder))}


def measure_many():
    table, _ = simulate.comparative(200)
    trees = [pf.read_tree(simulate.comparative(200, seed=seed)[1]) for seed in range(100)]
    model = pf.Model(f"y ~ x + {PHYLO}", table, data2={"A": trees})
    fit_all = seconds(lambda: model.fit(seed=1, chains=2, iter=1000, progress=False).summary())
    yield {"what": "100 trees of 200 tips, 1,000 draws from each", "seconds": fit_all}
