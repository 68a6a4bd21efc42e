"""Do languages with more speakers have less fusion? Data of Shcherbakova et al. (2023), from Grambank."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, tree = pd.read_csv(folder / "data.csv"), pf.read_tree(folder / "tree.nwk")
formula = """fusion ~ speakers + (1|gr(language, cov = A)) +
    (1|gr(language, cov = matern(longitude, latitude, nu = 1)))"""
fit = pf.brm(formula, data, data2={"A": pf.vcv(tree, corr=True)}, seed=1)
print(fit.report(), fit.signal(), sep="\n")
fit.conditional_effects().savefig("grambank.png", dpi=200)
