"""How do eight life-history traits of mammals evolve together? Data of Hassler and co-authors, from PanTHERIA."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, tree = pd.read_csv(folder / "data.csv"), pf.read_tree(folder / "tree.nwk")
traits = data.columns.drop("species")
data[traits] = (data[traits] - data[traits].mean()) / data[traits].std()
formula = pf.bf(f"mvbind({', '.join(traits)}) | mi() ~ 1 + (1|p|gr(species, cov = A))") + pf.set_rescor(True)
fit = pf.brm(formula, data, data2={"A": pf.vcv(tree, corr=True)}, seed=1)
correlations = fit.var_corr().loc["species", "cor"]
print(correlations, fit.signal().head(2 * len(traits)), sep="\n\n")
fit.plot_correlations().savefig("mammals.png", dpi=200)
