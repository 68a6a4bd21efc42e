"""Is lip cancer commoner where more people work outdoors? Scottish districts, from Clayton & Kaldor (1987)."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, neighbours = pd.read_csv(folder / "data.csv"), pd.read_csv(folder / "neighbours.csv")
formula = "observed ~ scale(outdoor) + offset(log(expected)) + car(W, gr = district)"
fit = pf.brm(formula, data, "poisson", data2={"W": neighbours}, seed=1)
print(fit.report(), fit.check_residuals(), sep="\n")
fit.plot_effects().savefig("lip_cancer.png", dpi=200)
