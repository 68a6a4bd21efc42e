import os
import subprocess
import sys
import tempfile

import pytest

from phyloformula.environment import provide_cache_folders
from tests.support import ROOT

VARIABLES = ("PYTENSOR_FLAGS", "PYTENSORRC", "MPLCONFIGDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME")
QUICKSTART = """
import phyloformula as pf

data, tree = pf.datasets.load("shorebird"), pf.datasets.load_tree("shorebird")
fit = pf.brm("log(`Egg.Mass`) ~ log(`F.Mass`) + (1|gr(Species, cov=A))", data, data2={"A": tree}, seed=1, iter=4000)
print(repr(fit.summary().Estimate.iloc[1]))
"""


@pytest.fixture
def read_only_home(tmp_path, monkeypatch):
    """Not even root can make a folder inside a file."""
    (tmp_path / "file").touch()
    kept = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    monkeypatch.setattr(os, "environ", kept | {"HOME": str(tmp_path / "file" / "home"), "TMPDIR": str(tmp_path)})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_writable_home_changes_nothing(read_only_home, tmp_path):
    os.environ["HOME"] = str(tmp_path)
    provide_cache_folders()
    assert not set(VARIABLES) & set(os.environ)
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


def test_a_read_only_home_moves_the_caches_and_keeps_other_flags(read_only_home, tmp_path):
    os.environ["PYTENSOR_FLAGS"] = "cxx="
    provide_cache_folders()
    provide_cache_folders()
    folder = tmp_path / f"phyloformula-{os.getuid()}"
    assert os.environ["PYTENSOR_FLAGS"] == f"base_compiledir={folder / 'pytensor'},cxx="
    assert os.environ["MPLCONFIGDIR"] == str(folder / "matplotlib")


def test_a_chosen_place_is_kept(read_only_home, tmp_path):
    (tmp_path / "rc").write_text("[global]\nbase_compiledir = elsewhere\n")
    os.environ.update(PYTENSORRC=str(tmp_path / "rc"), MPLCONFIGDIR="elsewhere")
    provide_cache_folders()
    assert "PYTENSOR_FLAGS" not in os.environ and os.environ["MPLCONFIGDIR"] == "elsewhere"


def test_a_folder_that_others_can_write_to_is_not_used(read_only_home, tmp_path):
    shared = tmp_path / f"phyloformula-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    provide_cache_folders()
    assert str(shared / "pytensor") not in os.environ["PYTENSOR_FLAGS"]


@pytest.mark.long
def test_two_processes_share_a_cold_cache_with_no_compiler_and_a_read_only_home(read_only_home, tmp_path):
    environment = os.environ | {"PATH": str(tmp_path), "PYTHONPATH": str(ROOT)}

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", QUICKSTART], env=environment, cwd=tmp_path, **pipes)

    outputs = [process.communicate() for process in [start(), start()]]
    outputs.append(start().communicate())
    assert [errors for _, errors in outputs] == [""] * 3
    assert len({printed for printed, _ in outputs}) == 1 and outputs[0][0]
    assert list(tmp_path.glob("phyloformula-*/pytensor/numba/*.nbc"))


SEVERAL_FITS = """
import phyloformula as pf
from benchmarks.simulate import comparative

data, tree = comparative(60, 2, seed=6)
for formula, family in [
    ("y ~ x + (x|gr(phylo, cov=A))", "gaussian"),
    ("cntnb ~ x + (1|site) + (1|gr(phylo, cov=A))", "negbinomial"),
    ("yskew ~ s(z) + (1|gr(phylo, cov=ou(A)))", "skew_normal"),
    ("yprop ~ x + (1|site)", "Beta"),
]:
    print(pf.brm(formula, data, family, data2={"A": pf.read_tree(tree)}, seed=1, iter=300).draws().iloc[-1].sum())
"""


@pytest.mark.long
def test_a_seed_gives_the_same_draws_from_an_empty_cache_as_from_a_full_one(tmp_path):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    first, second = (subprocess.check_output([sys.executable, "-c", SEVERAL_FITS], env=environment) for _ in range(2))
    assert first == second and len(first.split()) == 4
