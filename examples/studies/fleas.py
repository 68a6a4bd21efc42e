"""Did fleas and their hosts coevolve? Data of Hadfield, Krasnov, Poulin & Nakagawa (2014)."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data = pd.read_csv(folder / "data.csv")
hosts, fleas = (pf.vcv(pf.read_tree(folder / name), corr=True) for name in ("hosts.nwk", "fleas.nwk"))
formula = """present ~ log(hosts_sampled) + log(fleas_sampled) + (1|region) + (1|host) + (1|flea) + (1|host:flea) +
    (1|gr(host, cov = H)) + (1|gr(flea, cov = P)) +
    (1|gr(host:flea, cov = H)) + (1|gr(host:flea, cov = P)) + (1|gr(host:flea, cov = H %x% P))"""
fit = pf.brm(formula, data, "bernoulli", data2={"H": hosts, "P": fleas}, seed=1)
shares = fit.signal(hdi=True)
print(shares, fit.report(), sep="\n\n")
fit.plot_estimates("^sd_", regex=True).savefig("fleas.png", dpi=200)
