"""Does tail length predict a thrush's lifestyle? Data of Mizuno and co-authors, from AVONET."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, tree = pd.read_csv(folder / "data.csv"), pf.read_tree(folder / "tree.nwk")
formula = "lifestyle ~ tail + (1|a|gr(species, cov = A))"
fit = pf.brm(formula, data, "categorical", data2={"A": pf.vcv(tree, corr=True)}, seed=1)
signal = fit.signal()
print(fit.report(), signal, sep="\n")
fit.conditional_effects().savefig("thrushes_tail.png", dpi=200)
fit.plot_tree(ancestral=True, layout="fan").savefig("thrushes.png", dpi=200)
