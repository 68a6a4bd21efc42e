import subprocess
import sys

import phyloformula as pf
from benchmarks.simulate import comparative
from phyloformula.native import kernel

FORMULA = "cnt ~ x + (1|gr(phylo, cov=A))"


def test_building_a_model_imports_nothing_heavy_and_prints_nothing():
    script = """
import sys
import phyloformula as pf
tree = pf.datasets.load_tree("shorebird")
repr(pf.Model("Egg.Mass ~ F.Mass + (1|gr(Species, cov=A))", pf.datasets.load("shorebird"), data2={"A": pf.vcv(tree)}))
print(*{"pymc", "pytensor", "arviz", "numba", "matplotlib"} & set(sys.modules), end="")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_a_second_fit_on_other_data_compiles_nothing(monkeypatch):
    def fit(tips):
        table, newick = comparative(tips)
        return pf.brm(FORMULA, table, "poisson", data2={"A": pf.read_tree(newick)}, seed=1)

    fit(40)
    monkeypatch.setattr(kernel, "compile_entry", None)
    assert fit(57).summary()["Rhat"].max() < 1.01
