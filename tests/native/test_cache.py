import importlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from pytensor import config
from pytensor.link.numba import cache as pytensor_cache

from phyloformula.native import cache
from phyloformula.native.fingerprint import fingerprint
from phyloformula.native.kernel import NativeKernel
from tests.support import ROOT

OTHER_FILE = """
import numba, numpy as np
from numba.extending import intrinsic, overload
UNUSED, CONSTANT, ATTRIBUTE, TABLE = 10, 11, 12, np.array([13])
@numba.njit(fastmath=False)
def inlined(x, default=14): return (lambda: x + CONSTANT)() + TABLE[0] + 15
def overloaded(x): pass
@overload(overloaded)
def _(x): return lambda x: x + 16
@intrinsic
def generated(context): return 17
def unused(x): return 18
"""
KERNEL_FILE = """
import other_file
from other_file import generated, inlined, overloaded
def make(size):
    def body(out): out[size] = inlined(other_file.ATTRIBUTE) + overloaded(1) + generated()
    return body
"""


@pytest.fixture
def fingerprint_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(other_file=OTHER_FILE, size=0):
        for name, text in {"other_file": other_file, "kernel_file": KERNEL_FILE}.items():
            (tmp_path / f"{name}.py").write_text(text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return fingerprint(importlib.import_module("kernel_file").make(size))

    return load


@pytest.mark.parametrize("old", [*map(str, range(11, 18)), "False"])
def test_the_key_covers_whatever_a_kernel_reaches_in_another_file(fingerprint_of, old):
    assert fingerprint_of(OTHER_FILE.replace(old, "99")) != fingerprint_of()


def test_the_key_covers_closures_and_ignores_code_that_is_not_reached(fingerprint_of):
    assert fingerprint_of(size=1) != fingerprint_of()
    assert fingerprint_of("# a comment\n" + OTHER_FILE.replace("10", "99").replace("18", "99")) == fingerprint_of()


def test_the_key_covers_the_operators_of_a_new_type(fingerprint_of):
    text = OTHER_FILE + "class New(numba.types.Type): pass\nATTRIBUTE = New('new')\n"
    assert fingerprint_of(text) != fingerprint_of(text + "import operator\n")


def _double(out):
    out[0] *= 2


def is_read_from_cache():
    kernel, array = NativeKernel(lambda: _double, "f1"), np.array([3.0])
    kernel(array)
    assert array[0] == 6
    return bool(kernel._entry.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    NativeKernel(lambda: _double, "f1")(np.ones(1))  # so that the runner's own entry is not in the folder
    monkeypatch.setattr(pytensor_cache, "NUMBA_CACHE_PATH", tmp_path)
    assert not is_read_from_cache()
    return tmp_path


def test_a_damaged_entry_is_rebuilt(folder):
    for pattern, damage in [
        ("*.nbi", lambda data: b""),
        ("*.nbc", lambda data: data[: len(data) // 2]),
        ("*.nbc", lambda data: data[:200] + bytes(512) + data[712:]),
        ("*.nbc", lambda data: b"cphyloformula.inference.warp\nforward\n."),  # names a module that has moved
    ]:
        (path,) = folder.glob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        assert not is_read_from_cache()
        assert is_read_from_cache()


def test_another_toolchain_compiles_again(folder, monkeypatch):
    import llvmlite.binding
    import numba

    described = str(cache.toolchain())
    assert numba.__version__ in described and llvmlite.binding.get_host_cpu_name() in described
    monkeypatch.setattr(cache, "toolchain", lambda: "another")
    assert not is_read_from_cache()


def test_kernels_run_without_a_cache(folder):
    with config.change_flags(numba__cache=False):
        assert not is_read_from_cache()
    shutil.rmtree(folder)
    assert not is_read_from_cache()


def run(code, folder):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=folder, text=True)


@pytest.mark.long
def test_a_fix_to_an_inlined_function_reaches_its_kernel(tmp_path):
    shutil.copytree(ROOT / "phyloformula", tmp_path / "phyloformula")
    code = """
import pytensor.scalar
from phyloformula.native.primitives import elementwise
kernel = elementwise(pytensor.scalar.log, ("float64",), (False,))
print(kernel.address and kernel._entry.cache_hits)"""
    assert [run(code, tmp_path), run(code, tmp_path)] == ["0\n", "1\n"]
    path = tmp_path / "phyloformula" / "native" / "elementary.py"
    path.write_text(path.read_text().replace("1e-300", "1e-299"))
    assert run(code, tmp_path) == "0\n"


@pytest.mark.long
def test_a_home_folder_at_its_quota_does_not_stop_a_fit(tmp_path):
    pytest.importorskip("resource")
    code = """
import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))
import phyloformula as pf; print(pf.brm('Reaction ~ Days', pf.datasets.load('sleepstudy')).fixef().Estimate.Days)"""
    assert float(run(code, tmp_path)) == pytest.approx(10.47, abs=0.2)
