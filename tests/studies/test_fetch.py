"""Fetching, against a server on this machine."""

import hashlib
import json
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pooch
import pytest

import phyloformula as pf
from phyloformula.datasets import sources
from tests.support import outside_data

TABLE = "species,mass (g)\nGoliathus é,16\n"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture(autouse=True)
def serve(tmp_path, monkeypatch):
    """Stand in for the sources' host, and return a function that publishes a file at a source's address."""
    root = tmp_path / "served"
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(sources, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("PHYLOFORMULA_DATA", raising=False)

    def publish(source, content):
        path = root / source.origin.repository / source.origin.commit / source.origin.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    yield publish
    server.shutdown()
    server.server_close()


@pytest.fixture
def small(monkeypatch):
    """Make `spiracles` expect `TABLE`."""
    source = sources.TABLES["spiracles"]
    source = replace(source, origin=replace(source.origin, sha256=sha256(TABLE)))
    monkeypatch.setitem(sources.TABLES, "spiracles", source)
    return source


@pytest.mark.parametrize("text", [TABLE, "\ufeff" + TABLE.replace("\n", "\r\n")])
def test_a_download_is_made_once(serve, small, text):
    published = serve(small, text.encode())
    table = pf.datasets.fetch("spiracles")
    assert table.to_dict("list") == {"species": ["Goliathus é"], "mass (g)": [16]}
    published.unlink()
    assert pf.datasets.fetch("spiracles").equals(table)


def test_a_damaged_cache_is_replaced(serve, small, tmp_path):
    serve(small, TABLE.encode())
    table = pf.datasets.fetch("spiracles")
    (tmp_path / "cache" / "data" / small.file).write_text("x\n1\n")
    assert pf.datasets.fetch("spiracles").equals(table)


@pytest.mark.parametrize("content", [TABLE.encode(), b"\xff\xfe", b""])
@pytest.mark.parametrize(
    ("fetch", "source", "name"),
    [
        (pf.datasets.fetch, sources.TABLES["spiracles"], "spiracles"),
        (pf.datasets.fetch, sources.TABLES["avonet"], "avonet"),
        (pf.datasets.fetch_tree, sources.TREES["spiracles"], "spiracles"),
    ],
)
def test_another_file_is_discarded(serve, tmp_path, fetch, source, name, content):
    serve(source, content)
    with pytest.raises(pf.PhyloformulaError, match="not the expected file"):
        fetch(name)
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_a_missing_file_names_the_cure():
    with pytest.raises(pf.PhyloformulaError, match=r"404.*PHYLOFORMULA_DATA.*birds_tree.nwk"):
        pf.datasets.fetch_tree("avonet")


def test_the_folder_comes_first_and_needs_no_pooch(serve, small, tmp_path, monkeypatch):
    serve(small, TABLE.encode())
    monkeypatch.setenv("PHYLOFORMULA_DATA", str(tmp_path))
    assert list(pf.datasets.fetch("spiracles")) == ["species", "mass (g)"]
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(pf.PhyloformulaError, match=r"phyloformula\[studies\]"):
        pf.datasets.fetch("avonet")
    (tmp_path / "spiracles").mkdir()
    (tmp_path / small.file).write_text("own\n1\n")
    assert list(pf.datasets.fetch("spiracles")) == ["own"]


def test_derived_and_unknown_sets_are_refused():
    with pytest.raises(pf.PhyloformulaError, match=r"cannot be downloaded.*derived.*languages.csv"):
        pf.datasets.fetch("phoible_africa")
    with pytest.raises(pf.PhyloformulaError, match="'avonet', 'phoible_africa', 'spiracles'"):
        pf.datasets.fetch_tree("shorebird")


def test_avonet_is_renamed_and_keeps_its_digits():
    columns = sorted([*sources.AVONET_COLUMNS, "Habitat"])
    row = dict.fromkeys(columns, "1.50") | {"Species3": "Avis ficta", "Migration": "NA", "Mass": "7"}
    header, line = sources.avonet_traits(f"{','.join(row)}\n{','.join(row.values())}\n").splitlines()
    assert header.startswith("species,family,order,mass_g,beak_length_mm,")
    assert line == "Avis_ficta,1.50,1.50,7,1.50,1.50,1.50,,1.50,1.50,1.50,1.50"


@pytest.mark.parametrize("kind", ["TABLES", "TREES"])
@pytest.mark.parametrize("name", ["avonet", "spiracles"])
def test_checksums_are_those_of_the_real_files(kind, name):
    source = getattr(sources, kind)[name]
    assert sha256(outside_data(source.file).read_text(encoding="utf-8-sig")) == source.origin.sha256


def test_the_beetles_tree_is_recovered_from_the_revised_one(serve):
    revised = outside_data("spiracles", "tree_revised.nwk").read_text().strip()
    serve(sources.TREES["spiracles"], json.dumps({"source": [f'read.tree(text="{revised}")\n']}).encode())
    original = pf.read_tree(outside_data("spiracles", "tree.nwk"))
    assert pf.datasets.fetch_tree("spiracles").to_newick() == original.to_newick()
