"""Runs the Python in the manual: each page's blocks in order, in one namespace."""

import re
import runpy
import subprocess
import sys

import pytest

import phyloformula as pf
from tests.support import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = {page.name: "\n".join(BLOCK.findall(page.read_text(encoding="utf-8"))) for page in PAGES}
# The site's build runs these pages too.
SLOW = {"hosts-and-parasites.md"}


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def near(value, tolerance):
    return pytest.approx(value, abs=tolerance)


def tutorial(fit, no_tree, size_only, **_):
    assert list(fit.fixef()["Estimate"])[1:] == near([0.65, -0.18], 0.01)
    assert no_tree.fixef().loc["polyandrousyes", "Estimate"] < 2 * -0.18
    assert list(pf.loo_compare(fit, size_only, no_tree)["elpd_diff"]) == near([0, -4, -43], 1)
    assert list(fit.signal().iloc[0][["Estimate", "Q2.5"]]) == near([0.96, 0.89], 0.015)
    assert fit.check_residuals()["ok"].all()


def animal_model(heritability, **_):
    assert heritability["with (1|dam)"].mean() == near(0.3, 0.03)
    assert heritability["without"].quantile(0.025) > 0.4


def meta_analysis(fit, **_):
    assert list(fit.marginal_means("design")["Estimate"]) == near([0.2, 0.5], 0.05)
    assert fit.heterogeneity().loc["total", "Estimate"] == near(0.7, 0.03)
    assert fit.prediction_interval("design").loc["field", "P(<0)"] == near(0.2, 0.03)


def many_traits(fit, covered, **_):
    assert fit.correlations("species", "Q2.5").loc["size", "lifespan"] > 0
    assert fit.correlations("species", "Q97.5").loc["size", "growth"] < 0
    assert covered.mean() > 0.9


def hosts_and_parasites(fit, **_):
    assert fit.signal().loc["host:louse", "Q2.5"] > 0.45


def paths(fit, **_):
    _, indirect, total = fit.paths().loc["polyandry", "egg"]["Estimate"]
    assert indirect / total == near(1 / 3, 0.05)


# What a page's prose says of its results. Each check is given the page's variables.
CLAIMS = {
    "tutorial.md": tutorial,
    "animal-model.md": animal_model,
    "meta-analysis.md": meta_analysis,
    "many-traits.md": many_traits,
    "hosts-and-parasites.md": hosts_and_parasites,
    "paths.md": paths,
}


@pytest.mark.parametrize(
    "page", [pytest.param(name, marks=[pytest.mark.long] if name in SLOW else []) for name in CODE if CODE[name]]
)
def test_the_code_on_a_page_runs_and_gives_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text(CODE[page], encoding="utf-8")
    variables = runpy.run_path(str(script))
    assert variables["pf"] is pf
    if page in CLAIMS:
        CLAIMS[page](**variables)


def test_the_quickstart_prints_a_converged_fit():
    run = subprocess.run([sys.executable, ROOT / "examples" / "quickstart.py"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert re.search(r"logF\.Mass +0\.6[67]", run.stdout)


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: \S+\.(\w+)$", text_of("api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(pf.__all__)


def test_the_words_that_the_manual_quotes_are_in_the_warnings():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "phyloformula").rglob("*.py")]
    quoted = re.findall(r'"([^"`]+ [^"`]+)"', re.sub(r"`.*?`", "", text_of("warnings.md")))
    phrases = {part.strip() for quote in quoted for part in quote.split("...")}
    joined = re.sub(r'"\n +f?"', "", "".join(sources))  # a long message is several literals
    assert len(phrases) > 30
    assert [phrase for phrase in phrases if phrase not in joined] == []


def test_the_files_that_hold_the_methods_exist():
    named = re.findall(r"`([\w/]+\.py)`", text_of("inference.md"))
    assert len(named) > 30
    assert [name for name in named if not any((ROOT / "phyloformula").rglob(name))] == []
