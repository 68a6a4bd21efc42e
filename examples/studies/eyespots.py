"""Do eyespots deter birds more than other conspicuous patterns? A meta-analysis by Mizuno and co-authors."""

import sys
from pathlib import Path

import pandas as pd

import phyloformula as pf

folder = Path(sys.argv[1])
data = pd.read_csv(folder / "data.csv")
left = "lnRR | se(sqrt(variance), sigma = TRUE, cluster = cohort, rho = 0.5)"
fit = pf.brm(f"{left} ~ 1 + (1|study) + (1|control) + (1|cohort)", data, seed=1)
by_stimulus = fit.update(". ~ . + stimulus")
heterogeneity, interval = fit.heterogeneity(), fit.prediction_interval()
print(fit.report(), heterogeneity, interval, by_stimulus.contrasts("stimulus"), sep="\n\n")
by_stimulus.plot_orchard("stimulus").savefig("eyespots.png", dpi=200)
