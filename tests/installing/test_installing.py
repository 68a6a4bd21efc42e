"""Installs the package as users do, in a clean environment outside the checkout. These tests need PyPI and uv."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.installing.test_environment import QUICKSTART
from tests.support import ROOT

pytestmark = [pytest.mark.long, pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")]
CHECKS = """
import importlib.resources, sys
import phyloformula as pf

assert pf.__file__.startswith(sys.prefix)
assert importlib.resources.files(pf).joinpath("py.typed").is_file()
assert all(getattr(pf, name) for name in pf.__all__)
"""
TOUR = """
import arviz, distributed, matplotlib, pooch, rdata

matplotlib.use("Agg")
fit.save("fit.pfit")
fit.idata.to_netcdf("fit.nc")
pf.load("fit.pfit").loo(), fit.predict(), arviz.loo(arviz.from_netcdf("fit.nc")), tree.to_ete3(), pf.translate("x <- 1")
for figure in (fit.plot(), fit.plot_tree(), fit.conditional_effects(), fit.pp_check()):
    figure.savefig("figure.png")
pf.brm("Reaction ~ (1|Days) + (1|Subject)", pf.datasets.load("sleepstudy"), seed=1)
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}

    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize(("installer", "source"), [("uv", "wheel"), ("uv", "git"), ("pip", "wheel"), ("pip", "git")])
def test_the_installed_package_works(installer, source, run, tmp_path):
    target, python = f"git+{ROOT.as_uri()}", tmp_path / "venv" / "bin" / "python"
    if source == "wheel":
        run("uv", "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
        (target,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run(
        *(("uv", "pip", "install", "--python", python) if installer == "uv" else (python, "-m", "pip", "install")),
        target,
    )
    assert run(python, "-c", CHECKS) == ""
    assert len(run(python, "-c", QUICKSTART + "fit.save('fit.pfit'); pf.load('fit.pfit')").splitlines()) == 1
    assert "translate" in run(python.with_name("phyloformula"), "--help")


def test_the_lowest_declared_versions_work(run, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", "venv")
    install = ("uv", "pip", "install", "--python", python)
    lowest = ("--resolution", "lowest-direct", "--only-binary", ":all:", "--no-binary", "ete3")
    run(*install, *lowest, "--all-extras", "--requirements", ROOT / "pyproject.toml")
    run(*install, "--no-deps", ROOT)
    run(python, "-c", QUICKSTART + TOUR)
