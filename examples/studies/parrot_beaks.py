"""The means and variances of parrots' beak width and depth. Data of Nakagawa and co-authors, from AVONET."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, tree = pd.read_csv(folder / "data.csv"), pf.read_tree(folder / "tree.nwk")
right = "cmass + (1|p|gr(Phylo, cov = A))"
formula = pf.bf(f"mvbind(cbeak_width, cbeak_depth) ~ {right}", f"sigma ~ {right}") + pf.set_rescor(True)
fit = pf.brm(formula, data, data2={"A": pf.vcv(tree, corr=True)}, seed=1)
print(fit.report())
fit.plot_correlations().savefig("parrot_beaks.png", dpi=200)
