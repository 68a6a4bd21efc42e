"""Did political and religious authority coevolve in Austronesia? Data of Sheehan et al. (2023)."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, trees = pd.read_csv(folder / "data.csv"), pf.read_trees(folder / "trees.nwk")
formula = "mvbind(political, religious) ~ 1 + (1|a|gr(language, cov = A)) + (1|b|language)"
priors = [pf.prior("lkj(3)", "cor")]
for name in ("political", "religious"):
    priors += [pf.prior("normal(0, 2)", "Intercept", resp=name), pf.prior("exponential(2)", "sd", resp=name)]
correlations = [pf.vcv(tree, corr=True) for tree in trees]
fit = pf.brm(formula, data, "cumulative", priors, {"A": correlations}, chains=2, seed=1)
signal = fit.signal(robust=True, hdi=True)
print(fit.report(robust=True, hdi=True), signal, sep="\n")
fit.plot_estimates("^(sd|cor)_", regex=True, robust=True, hdi=True).savefig("authority.png", dpi=200)
