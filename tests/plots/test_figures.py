"""What holds for every picture: how it shows, what it leaves alone, and that text stays text."""

import subprocess
import sys
from functools import cache
from io import BytesIO

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

import phyloformula as pf

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
TIPS = ["_a", r"$\bad$", "<b>c</b>", "d_$^$", r"e\$", "f"]
X = "$x_$"
TREE = pf.read_tree("((a:1,b:1):1,((c:0.5,d:0.5):0.5,(e:0.2,f:0.2):0.8):1);").rename(
    dict(zip("abcdef", TIPS, strict=True))
)


@cache
def odd_fit():
    """Pooled over two trees, with labels that matplotlib would read as mathematics or hide."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sp": TIPS * 6, X: rng.normal(size=36), "f": np.repeat(["_u", r"$\v$"], 18)})
    data = data.assign(y=rng.normal(size=36), size=np.tile(rng.normal(size=6), 6))
    trees, prior = [TREE, TREE.with_lengths("unit")], pf.prior("normal(0, 1)", "b")
    formula = f"y ~ `{X}` * f + size + (1|gr(sp, cov = A))"
    return pf.brm(formula, data, prior=prior, data2={"A": trees}, seed=1, iter=400)


PICTURES = {
    "plot": (lambda fit: fit.plot("sigma"), ["sigma"]),
    "estimates": (lambda fit: fit.plot_estimates(), ["sd_sp__Intercept"]),
    "prior": (lambda fit: fit.plot_prior_posterior("sigma"), ["Prior"]),
    "check": (lambda fit: fit.pp_check(), ["y"]),
    "conditional": (lambda fit: fit.conditional_effects([f"{X}:f", "f"]), [X, "_u", r"$\v$"]),
    "by": (lambda fit: fit.conditional_effects(X, by="sp"), [f"sp = {tip}" for tip in TIPS]),
    "effects": (lambda fit: fit.plot_effects(), TIPS),
    "against": (lambda fit: fit.plot_effects(against="size"), ["size"]),
    "shrinkage": (lambda fit: fit.plot_shrinkage(), TIPS),
    "ancestors": (lambda fit: fit.plot_tree(ancestral=True), TIPS),
    "fan": (lambda fit: fit.plot_tree(True, layout="fan", traits=[X, "f"]), [*TIPS, X, r"f: $\v$"]),
    "contrasts": (lambda fit: fit.plot_contrasts("f"), [r"_u - $\v$"]),
    "pairs": (lambda fit: fit.plot_pairs(TIPS[:2]), [f"{tip}\ny" for tip in TIPS[:2]]),
    "tree": (lambda _: pf.plot_tree(TREE), TIPS),
    "covariance": (lambda _: pf.plot_covariance(TREE), TIPS),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_saves_with_its_labels_as_typed_and_leaves_no_trace(name):
    (draw, labels), fit, before = PICTURES[name], odd_fit(), dict(matplotlib.rcParams.copy())
    figure, file = draw(fit), BytesIO()
    figure.savefig(file, format="png", dpi=30)
    assert file.getvalue().startswith(b"\x89PNG")
    texts = figure.findobj(Text)
    assert set(labels) <= {each.get_text() for each in texts}
    assert not [each for each in texts if "$" in each.get_text() and each.get_parse_math()]
    assert not pyplot.get_fignums()
    assert {
        key for key, value in matplotlib.rcParams.copy().items() if key != "backend" and before[key] != value
    } == set()


@pytest.mark.parametrize("method", ["plot_estimates", "pp_check", "plot_effects", "plot_shrinkage"])
def test_a_picture_goes_into_the_users_axes(method):
    figure = Figure((3, 2))
    left, right = figure.subplots(1, 2)
    assert getattr(odd_fit(), method)(ax=right) is figure
    assert right.has_data() and not left.has_data()
    assert figure.axes == [left, right] and tuple(figure.get_size_inches()) == (3, 2)


def test_too_few_axes_are_refused():
    with pytest.raises(pf.PhyloformulaError, match="4 panels, but `ax` has 1"):
        odd_fit().conditional_effects(ax=Figure().subplots())


def test_a_notebook_shows_a_picture_without_pyplot_which_is_not_imported_before():
    pytest.importorskip("IPython")
    script = """
import sys
import phyloformula as pf
pf.Fit, pf.plot_tree
assert "matplotlib" not in sys.modules
from IPython.core.formatters import DisplayFormatter
assert set(DisplayFormatter().format(pf.plot_tree("(a:1,b:1);"))[0]) == {"text/plain", "image/png"}
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
