"""The heritability of gryphons' birth weight. Simulated data of Martin and co-authors, after Wilson et al. (2010)."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, pedigree = pd.read_csv(folder / "data.csv"), pf.pedigree(pd.read_csv(folder / "pedigree.csv"))
simple = pf.brm("bwt ~ 1 + (1|gr(animal, cov = A))", data, data2={"A": pedigree}, seed=1)
fuller = simple.update(". ~ . + factor(sex) + (1|byear) + (1|mother)")
both = simple.update("mvbind(bwt, tarsus) | mi() ~ 1 + (1|p|gr(animal, cov = A))")
heritability, covariances = simple.signal(), both.var_corr()
print(heritability, fuller.signal(), covariances, both.report(), sep="\n\n")
both.plot_estimates("^(sd|cor|sigma|rescor)_", regex=True).savefig("gryphons.png", dpi=200)
