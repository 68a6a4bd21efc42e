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


@pytest.mark.parametrize("page", [name for name, code in CODE.items() if code])
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text(CODE[page], encoding="utf-8")
    assert runpy.run_path(str(script))["pf"] is pf


def test_the_quickstart_prints_a_converged_fit():
    run = subprocess.run([sys.executable, ROOT / "examples" / "quickstart.py"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert re.search(r"logF\.Mass +0\.6[67]", run.stdout)


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: \S+\.(\w+)$", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(pf.__all__)
