"""Saves small fits of simulated data in today's format, with the answers that they must give for ever.

Run `python -m tests.storage.make_saved_fits` after adding a case or a format version. Existing files are never remade.
To keep fits from a release, run it under that release, with a folder's name and the cases as arguments.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import phyloformula as pf
from phyloformula.storage.archive import VERSION
from tests.many.cases import PHYLOGENETIC, random_tree, simulated

SAVED = Path(__file__).parent / "saved"
TREE = {"A": random_tree(0)}
DATA = simulated().assign(
    grade=lambda d: pd.qcut(d.y, 3, labels=["low", "mid", "high"]),
    dose=lambda d: pd.qcut(d.z, 4),
    n=lambda d: d.n.astype("Int64").mask(d.index == 3),
    day=pd.date_range("2020-01-01", periods=36, tz="UTC"),
    error=0.2,
    lon=np.repeat(np.linspace(-20, 30, 12), 3),
    lat=np.repeat(np.tile([-10.0, 5.0, 20.0], 4), 3),
)
SHARED = {"formula": PHYLOGENETIC, "data": DATA, "data2": TREE, "chains": 2, "iter": 105, "warmup": 100, "seed": 1}
CASES = {
    "gaussian": {"prior": pf.prior("normal(0, 1)", lb=0), "sample_prior": True},
    "slopes": {"formula": "n ~ scale(x) + g + (x|gr(sp, cov=A)) + (1|sp)", "family": "negbinomial"},
    "matrix": {"data2": {"A": pf.vcv(TREE["A"]).to_pandas() + np.outer(np.arange(12), np.arange(12)) / 100}},
    "pooled": {"data": [DATA, DATA.assign(x=DATA.x + 0.1 * DATA.z)], "data2": {"A": [TREE["A"], random_tree(1)]}},
    "ordinal": {"formula": "grade ~ mo(dose) + poly(x, 2)", "family": "cumulative(probit)"},
    "responses": {"formula": "bf(mvbind(y, z) ~ x + (1|p|gr(sp, cov=A))) + set_rescor(TRUE)"},
    "nonlinear": {
        "formula": "bf(y ~ a * exp(b * x), a + b ~ 1, nl=TRUE)",
        "prior": [pf.prior("normal(0, 1)", nlpar=name) for name in "ab"],
    },
    "pgls": {"formula": "y ~ x + fcor(pagel(A), gr=sp)", "data": DATA.iloc[::3]},
    "space": {"formula": "y ~ (1|gr(sp, cov=ou(A))) + (1|gr(sp, cov=matern(lon, lat)))"},
    "smooths": {"formula": "y ~ s(x, k=5) + s(z, bs='cr', k=4) + s(lon, bs='cc', k=4) + s(lat, bs='re')"},
    "smooths_by": {"formula": "y ~ grade + s(x, by=grade, bs='ps', k=5) + s(z, lon, k=6)"},
    "tensor": {"formula": "y ~ t2(x, z, k=c(3, 4))"},
    "exact_gp": {"formula": "y ~ gp(x) + gp(lon, lat, iso=FALSE, cov='matern32')", "data": DATA.iloc[::2]},
    "approximate_gp": {"formula": "y ~ gp(x, k=5, by=grade) + gp(z, lon, k=3, c=1.5)"},
    "bases": {"formula": "y ~ bs(x, df=4) + ns(z, df=3) + poly(lon, 3) + dose"},
    "monotonic": {"formula": "y ~ mo(dose) * x + mo(grade)"},
    "latent": {"formula": "y ~ me(x, error) + ar(gr=sp) + (1|gr(g, dist='student'))"},
    "missing": {
        "formula": "bf(y | mi() ~ mi(z) + (1|gr(sp, cov=A))) + bf(z | mi() ~ x) + set_rescor(FALSE)",
        "data": DATA.assign(y=(100 * DATA.y).mask(DATA.index == 20), z=DATA.z.mask(DATA.index == 30)),
    },
    "mixture": {
        "formula": "y ~ x",
        "family": "mixture(gaussian, gaussian)",
        "prior": pf.prior("dirichlet(2)", "theta"),
    },
    "categories": {"formula": "grade ~ x + (1|a|gr(sp, cov=A))", "family": "categorical"},
    "stopping": {"formula": "grade ~ cs(x) + (1|g)", "family": "cratio"},
    "weighted": {"formula": "y | weights(w) + cens(w > 1) ~ x + (1|g)", "data": DATA.assign(w=DATA.index % 3)},
    "crossed": {"formula": "y | se(error, sigma=TRUE) ~ x + (1|gr(sp, cov=A)) + (1|g)"},
    "corrected": {
        "formula": "y ~ s(x, by=flag, k=4) + as.numeric(as.factor(dose))",
        "data": DATA.assign(flag=DATA.z > 0),
    },
}
# These draw their values in new rows at random.
RANDOM_IN_NEW_ROWS = {"exact_gp", "latent", "missing", "corrected"}
NEW_ROWS = DATA.iloc[4:9].assign(x=lambda d: 0.9 * d.x, z=lambda d: 0.9 * d.z)
ANSWERS = {
    "means": lambda fit: fit.draws("^(b_|sd_|cor_|r_|sigma)", regex=True).filter(regex=r"^\w").mean().to_dict(),
    "log_lik": lambda fit: _averaged(fit.log_lik()),
    "new_rows": lambda fit: _averaged(fit.posterior_linpred(NEW_ROWS)),
    "new_rows_without_groups": lambda fit: _averaged(fit.posterior_linpred(NEW_ROWS, re_formula="NA")),
}


def _averaged(draws):
    return draws.mean(["chain", "draw"]).to_numpy().ravel().tolist()


def main(folder_name=f"version{VERSION}", *names):
    warnings.simplefilter("ignore", pf.PhyloformulaWarning)
    folder = SAVED / folder_name
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or CASES:
        if not (path := folder / f"{name}.pfit").exists():
            fit = pf.brm(**SHARED | CASES[name])
            asked = [each for each in ANSWERS if "new_rows" not in each or name not in RANDOM_IN_NEW_ROWS]
            path.with_suffix(".json").write_text(json.dumps({each: ANSWERS[each](fit) for each in asked}) + "\n")
            fit.save(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
