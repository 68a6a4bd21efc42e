"""The notebooks run in a real kernel, and reproduce their reference values."""

import os
import re
from tempfile import TemporaryDirectory

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from phyloformula.datasets.sources import TABLES, TREES
from tests.support import OUTSIDE_DATA, ROOT, outside_data

DATA = {
    "african_p": [TABLES["phoible_africa"], TABLES["phoible_africa_languoids"], TREES["phoible_africa"]],
    "all_birds": [TABLES["avonet"], TREES["avonet"]],
    "beetle_spiracles": [TABLES["spiracles"], TREES["spiracles"]],
}
NAMES = sorted(path.stem for path in (ROOT / "examples").glob("*.ipynb"))


def read(name):
    return nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.long
@pytest.mark.parametrize(
    "name", [name if name == "all_birds" else pytest.param(name, marks=pytest.mark.ci) for name in NAMES]
)
def test_notebook_reproduces_its_reference(name, tmp_path, monkeypatch):
    for source in DATA.get(name, []):
        outside_data(source.file)
    monkeypatch.setenv("PHYLOFORMULA_DATA", str(OUTSIDE_DATA.resolve()))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = read(name)
    pictures = sum("image/png" in output.get("data", {}) for output in outputs(notebook))
    notebook.cells.append(nbformat.v4.new_code_cell(f"from tests.studies import checks\nchecks.{name}(**globals())"))
    with TemporaryDirectory() as sockets:
        # Another process can take a TCP port between its choice and the kernel's start.
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {})
        NotebookClient(notebook, config=config, resources={"metadata": {"path": tmp_path}}).execute()
    assert sum("image/png" in output.get("data", {}) for output in outputs(notebook)) == pictures > 0
    assert not [output.text for output in outputs(notebook) if "Warning" in output.get("text", "")]


@pytest.mark.parametrize("name", NAMES)
def test_kept_outputs_are_clean(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert not re.search(r"(?<![\w/])/\w+/\w+/", output.get("text") or output.data["text/plain"])
    assert len(nbformat.writes(notebook)) < 1_500_000
