"""The table and methods paragraph for a paper, and the advice on brms's other methods."""

import re
from functools import cache
from html.parser import HTMLParser
from importlib.metadata import version

import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.absent import ADVICE
from tests.reports.fits import PHYLO, changed, slopes_fit, tips_table
from tests.support import AWKWARD_TREES, ROOT, conformance_cases, conformance_model, conformance_objects

HOSTILE = r"z<b>a&b</b>_$x$|*y*%{\input#~^[--]"


def test_the_table_has_the_summarys_numbers_and_the_paragraph_what_was_done():
    fit = slopes_fit()
    text, row = fit.report(), fit.summary().loc["b_x"]
    (line,) = (line for line in text.splitlines() if line.startswith("| x "))
    numbers = [float(each) for each in re.findall(r"-?[\d.]+", line.replace("\N{MINUS SIGN}", "-"))]
    assert numbers[:5] == pytest.approx(list(row.iloc[:5]), abs=0.0051)
    dropped = len(fit.model.data) - fit.model.nobs
    for fact in [
        "`ym ~ x * z + (1 + x | gr(phylo, cov = A)) + (1 | site)`",
        f"{fit.model.nobs} rows, after we dropped {dropped} with",
        "`normal(0, 1)` for `b_x`, `b_z` and `b_x:z`",
        "4 chains of the No-U-Turn sampler, with 200 warm-up and 1,000 further",
        "target acceptance 0.95, seed 1",
        f"R-hat was {fit.summary()['Rhat'].max():.3f}",
        f"PyMC {version('pymc')}",
    ]:
        assert fact in text
    assert "Brownian" not in text  # it was given a matrix
    assert "Median" in fit.report(robust=True) and "80% HDI" in fit.report(prob=0.8, hdi=True)


def test_nothing_is_claimed_that_was_not_done(tmp_path):
    case = conformance_cases()["m001"]
    model = pf.from_r(case["call"], **conformance_objects())
    imported = model.from_draws(pd.DataFrame([case["one_draw"]["values"]] * 25)).report()
    assert "other software" in imported and not re.search("U-Turn|nutpie|diverged", imported)
    prior = conformance_model("y ~ 1").fit(sample_prior="only", seed=1).report()
    assert "prior alone" in prior and not re.search("U-Turn|Posterior|R-hat was", prior)
    assert "We used phyloformula, which" in pf.load(ROOT / "tests/storage/saved/version1/gaussian.pfit").report()
    changed(slopes_fit(), versions={"phyloformula": "0.0.1", "PyMC": "4.0"}).save(tmp_path / "fit")
    assert (
        "phyloformula 0.0.1, which follows the model language of brms, with PyMC 4.0"
        in pf.load(tmp_path / "fit").report()
    )


@cache
def hostile_fit():
    data = tips_table().assign(f=lambda d: d["g"].replace({"v": HOSTILE}), **{"$<i>": lambda d: d["x"]})
    trees = [pf.read_tree(AWKWARD_TREES[name]) for name in ("balanced", "ladder")]
    with pytest.warns(pf.PhyloformulaWarning):
        return pf.brm(f"y ~ f + `$<i>` + {PHYLO.replace('phylo', 'sp')}", data, data2={"A": trees}, iter=30, seed=1)


def test_a_poor_pooled_fit_says_so_first():
    text = hostile_fit().report()
    assert text.startswith("Warning:")
    assert "each of 2 trees" in text and "Brownian motion" in text and "outside their recommended limits" in text


def test_labels_stay_text():
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(hostile_fit().report("html"))
    assert tags == {"p", "code", "table", "caption", "thead", "tbody", "tr", "th", "td"}
    latex = hostile_fit().report("latex")
    assert r"\input" not in latex and "fz" in latex
    bare = re.sub(r"\\[#$%&_{}]|\$-\$", "", latex)
    assert not set(bare) & set("#$%_^~<>|") and bare.count("{") == bare.count("}")
    assert {line.count("&") for line in bare.splitlines()} == {0, 6}
    table = [re.sub(r"\\.", "", line) for line in hostile_fit().report().splitlines() if line.startswith("|")]
    assert {line.count("|") for line in table} == {8} and not set("".join(table)) & set("<>$[")
    with pytest.raises(pf.PhyloformulaError, match="markdown"):
        hostile_fit().report("word")


def test_a_brms_method_that_is_absent_gets_advice_that_exists():
    fit = slopes_fit()
    with pytest.raises(pf.PhyloformulaError, match=r"fit\.var_corr\(\)"):
        fit.VarCorr()
    for name, advice in ADVICE.items():
        assert not hasattr(fit, name)
        for owner, attribute in re.findall(r"\b(fit\.model|fit|pf)\.(\w+)", advice):
            assert hasattr({"fit": fit, "fit.model": fit.model, "pf": pf}[owner], attribute), advice
    with pytest.raises(AttributeError, match="no attribute 'nonsense'"):
        fit.nonsense  # noqa: B018
