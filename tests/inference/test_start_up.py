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


def test_a_fit_does_without_arviz_and_leaves_nutpie_usable():
    script = """
import sys
import phyloformula as pf
pf.brm("Reaction ~ Days", pf.datasets.load("sleepstudy"), seed=1).summary()
assert "arviz" not in sys.modules
import nutpie, numpy as np
from nutpie.compiled_pyfunc import from_pyfunc
density, keep = lambda x: (-x @ x / 2, -x), lambda x: {"x": x}
normal = from_pyfunc(1, lambda: density, lambda *_: keep, [np.dtype(float)], [(1,)], ["x"])
assert 0.8 < nutpie.sample(normal, chains=1, seed=1, progress_bar=False).posterior["x"].std() < 1.2
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
