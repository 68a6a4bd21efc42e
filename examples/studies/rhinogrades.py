"""Which causal graph fits the rhinogrades? Simulated data of Gonzalez-Voyer & von Hardenberg (2014)."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data, tree = pd.read_csv(folder / "data.csv"), pf.read_tree(folder / "tree.nwk")
graphs = {
    "one": ["RS ~ DD"],
    "two": ["RS ~ LS + DD"],
    "three": ["RS ~ NL"],
    "four": ["RS ~ BM + NL"],
    "five": ["RS ~ BM + NL + DD"],
    "six": ["NL ~ RS", "RS ~ BM"],
    "seven": ["NL ~ RS", "RS ~ LS + BM"],
    "eight": ["NL ~ RS"],
    "nine": ["NL ~ RS", "RS ~ LS"],
}
ranking = pf.compare_paths(
    graphs,
    data,
    prior=pf.prior("normal(0, 1)", "b"),
    data2={"A": pf.vcv(tree, corr=True)},
    common=["LS ~ BM", "NL ~ BM", "DD ~ NL"],
    terms="fcor(pagel(A), gr = SP)",
    criterion="marginal_likelihood",
    seed=1,
)
paths = ranking.paths(standardize=True)
print(ranking, paths, sep="\n\n")
ranking.plot_paths().savefig("rhinogrades.png", dpi=200)
