"""Does egg mass scale with body mass in shorebirds, once their ancestry is accounted for?"""

import phyloformula as pf

birds = pf.datasets.load("shorebird")
tree = pf.datasets.load_tree("shorebird")

fit = pf.brm(
    "log(Egg.Mass) ~ log(F.Mass) + (1|gr(Species, cov=A))",
    data=birds,
    data2={"A": pf.vcv(tree, corr=True)},
    seed=1,
)
print(fit)
print(fit.signal().round(2))
