"""Fetching, against a server on this machine."""

import hashlib
import json
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pooch
import pytest

import phyloformula as pf
from phyloformula.datasets import phoible, sources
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


def test_unknown_sets_are_refused():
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


SEGMENTS = """"InventoryID","Glottocode","Phoneme","Marginal"
1,"aaaa1234","p",TRUE
1,"aaaa1234","a",NA
2,"dial1234","pʰ",FALSE
3,"isol1234","p",NA
4,"euro1234","p",NA
5,NA,"p",NA
6,"fami1234","p",NA
"""
LANGUAGES = """ID,Name,Macroarea,Latitude,Longitude,Level,Family_ID,Language_ID
fami1234,Family,Africa,,,family,,
aaaa1234,Nan,Africa,1,2,language,fami1234,
bbbb1234,Bé,Africa,3,4,language,fami1234,
dial1234,Dialect,Africa,3,4,dialect,fami1234,bbbb1234
isol1234,NA,Africa,5,6,language,,
euro1234,Other,Eurasia,7,8,language,,
"""
CLASSIFICATION = "#NEXUS\nBEGIN TREES; tree fami1234 = [&R] (aaaa1234:1,bbbb1234:1)fami1234:1; END;"


@pytest.fixture
def serve_raw(serve, monkeypatch):
    """Publish files in place of PHOIBLE's and Glottolog's, and expect their hashes."""

    def publish(**texts):
        for name, text in texts.items():
            source, content = sources.RAW_FILES[name], text.encode()
            blob = hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
            monkeypatch.setitem(sources.RAW_FILES, name, replace(source, origin=replace(source.origin, id=blob)))
            serve(source, content)

    return publish


def test_phoibles_tables_are_derived_from_downloads(serve_raw, tmp_path):
    serve_raw(segments=SEGMENTS, languages=LANGUAGES, classification=CLASSIFICATION)
    languages = pf.datasets.fetch("phoible_africa")
    assert languages[["Glottocode", "p", "inventory_size", "name"]].to_numpy().tolist() == [
        ["aaaa1234", 1, 2, "Nan"],
        ["dial1234", 0, 1, "Dialect"],
        ["isol1234", 1, 1, "NA"],
    ]
    tree = pf.tree_from_taxonomy(pf.datasets.fetch("phoible_africa_languoids"), languages["Glottocode"])
    for found in (tree, pf.datasets.fetch_tree("phoible_africa")):
        correlations = pf.vcv(found, corr=True).to_pandas(languages["Glottocode"])
        np.testing.assert_allclose(correlations, [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    (tmp_path / "cache" / "data" / "phoible" / "phoible.csv").write_text("damaged")
    assert pf.datasets.fetch("phoible_africa").equals(languages)


def test_another_phoible_is_discarded(serve, tmp_path):
    serve(sources.RAW_FILES["segments"], SEGMENTS.encode())
    with pytest.raises(pf.PhyloformulaError, match=r"not the expected file.*phoible/phoible.csv"):
        pf.datasets.fetch("phoible_africa")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_inventories_are_drawn_as_in_r():
    """In R, set.seed(1234); c(sample(10, 1), sample(10, 1), sample(10, 1)) is 10, 6, 5."""
    segments = pd.DataFrame({"Glottocode": np.repeat(list("abc"), 10), "InventoryID": np.tile(np.arange(1, 11), 3)})
    assert phoible.one_inventory_each(segments[::-1]).tolist() == [10, 6, 5]


def test_the_real_glottolog_gives_the_tutorials_table_and_tree(serve, serve_raw):
    """The segments are made up to have each inventory's size, and its /p/."""
    expected = pd.read_csv(outside_data("phoible_africa", "languages.csv"))
    for name in ("languages", "classification"):
        serve(sources.RAW_FILES[name], outside_data(sources.RAW_FILES[name].file).read_bytes())
    segments = expected.loc[expected.index.repeat(expected["inventory_size"])]
    segments["Phoneme"] = np.where(segments.index.duplicated() | (segments["p"] == 0), range(len(segments)), "p")
    serve_raw(segments=segments.to_csv())
    pd.testing.assert_frame_equal(pf.datasets.fetch("phoible_africa"), expected)
    found, tutorial = pf.datasets.fetch_tree("phoible_africa"), outside_data("phoible_africa", "tree.nwk")
    np.testing.assert_allclose(pf.vcv(found), pf.vcv(tutorial).to_pandas(found.tip_labels), atol=1e-12)
