import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_allclose

import phyloformula as pf
from tests.trees.dense import covariance, distances, random_tree

TREE = pf.read_tree("(((a:1,b:2)ab:3,c:4):5,(d:6,e:7):8);")


@pytest.mark.parametrize("seed", range(20))
def test_pruning_keeps_distances_and_roots_at_the_common_ancestor(seed):
    tree, rng = random_tree(seed), np.random.default_rng(seed)
    kept = sorted(rng.choice(tree.tip_labels, rng.integers(2, 6), replace=False))
    pruned, before = tree.prune(kept), covariance(tree).loc[kept, kept]
    assert_allclose(covariance(pruned).loc[kept, kept], before - before.min(axis=None), atol=1e-12)
    assert 1 not in pruned.child_counts
    assert tree.drop(set(tree.tip_labels) - set(kept)).to_newick() == pruned.to_newick()


@pytest.mark.parametrize("seed", range(20))
def test_rerooting_keeps_distances(seed):
    tree = random_tree(seed)
    outgroup = tree.tip_labels[seed % len(tree.tips)]
    rooted, halved = tree.reroot(outgroup), tree.midpoint()
    for each in (rooted, halved):
        assert_allclose(distances(each), distances(tree), atol=1e-12)
        assert each.child_counts[0] == 2
    assert not covariance(rooted)[outgroup].drop(outgroup).any()
    assert halved.depth.max() == pytest.approx(distances(tree).max(axis=None) / 2)


@pytest.mark.parametrize(
    ("edited", "newick"),
    [
        (TREE.prune("b"), "(b:10);"),
        (TREE.prune(pd.Series(["a", "C", "a", None])), "(a:4,c:4);"),
        (TREE.drop("e"), "(((a:1,b:2)ab:3,c:4):5,d:14);"),
        (TREE.reroot(["a", "b"]), "((c:4,(d:6,e:7):13):1.5,(a:1,b:2)ab:1.5);"),
        (TREE.reroot(["c", "d", "e"], position=1), "((c:4,(d:6,e:7):13):3,(a:1,b:2)ab:0);"),
        (TREE.reroot(["d", "e"]), "((d:6,e:7):6.5,((a:1,b:2)ab:3,c:4):6.5);"),
        (TREE.rename({"a": "b", "b": "a x"}).prune(["b", "a_x"]), "(b:1,'a x':2)ab;"),
        (TREE.rename(str.upper).with_lengths("unit"), "(((A:1,B:1)ab:1,C:1):1,(D:1,E:1):1);"),
        # ape::compute.brlen
        (TREE.with_lengths("grafen"), "(((a:0.25,b:0.25)ab:0.25,c:0.5):0.5,(d:0.25,e:0.25):0.75);"),
    ],
)
def test_edits_worked_by_hand(edited, newick):
    expected = covariance(pf.read_tree(newick))
    assert_allclose(covariance(edited).loc[expected.index, expected.index], expected)
    assert sorted(edited.labels) == sorted(pf.read_tree(newick).labels)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: TREE.prune(["a", "bb"]), r"'bb' \(nearest: 'b'\)"),
        (lambda: TREE.drop(TREE.tip_labels), "No tip would be left"),
        (lambda: TREE.rename({"a": "b"}), "labelled 'b'"),
        (lambda: TREE.rename({"z": "y"}), "'z'"),
        (lambda: TREE.reroot(["a", "c"]), "No branch separates 'a', 'c'"),
        (lambda: TREE.reroot([]), "No branch"),
        (lambda: TREE.with_lengths("graffen"), "'grafen'"),
        (lambda: pf.read_tree("(a,b,c);").midpoint(), "with_lengths"),
        (lambda: pf.join_trees([TREE], isolates=["a"]), "labelled 'a'"),
    ],
)
def test_bad_edits_are_named(edit, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        edit()


@pytest.mark.parametrize("stem", [0, 2])
def test_joined_trees_are_independent(stem):
    joined = pf.join_trees({"one": TREE, "two": "(x:1,y:1):9;"}, isolates="z", stem=stem)
    expected = np.zeros((8, 8))
    expected[:5, :5], expected[5:7, 5:7], expected[7, 7] = covariance(TREE) + stem, np.eye(2) + stem, 59 / 7 + stem
    assert_allclose(pf.vcv(joined), expected)
    assert not joined.looks_unrooted


def test_the_drawing_has_a_line_for_each_tip():
    assert [line[-1] for line in TREE.to_text().splitlines() if line[-1].isalpha()] == list("abcde")


def test_match_tips_reports_each_label():
    tree = pf.read_tree("(Homo_sapiens,Pan_paniscus,Gorilla_gorilla,Pongo_abelii,x_y,X_Y);")
    labels = ["Homo_sapiens", " pan paniscus", "Gorilla savagei", "Pongo abeli", "x y", None, "Homo_sapiens"]
    data = pd.DataFrame({"sp": labels, "y": range(7)}, index=list("aabbccd"))
    rows, report = matched = pf.match_tips(data, tree, "sp", synonyms={"Gorilla_savagei": "Gorilla gorilla"})
    assert rows["sp"].tolist() == ["Homo_sapiens", "Pan_paniscus", "Gorilla_gorilla", "Homo_sapiens"]
    assert rows["y"].tolist() == [0, 1, 2, 6] and list(rows.index) == list("aabd")
    assert report["match"].tolist() == ["exact", "spelling", "synonym", "absent", "ambiguous", "missing"]
    assert report["nearest"].dropna().tolist() == ["Pongo_abelii", "x_y, X_Y"]
    assert "4 of 7 rows have a tip" in repr(matched)
    assert data["sp"].iloc[1] == " pan paniscus"


def test_match_tips_takes_whatever_data2_does():
    matrix = pf.vcv(TREE).to_pandas()
    data = pd.DataFrame({"espe\u0300ce": ["A", "nothing", "c"]})
    for source in ([TREE, TREE], pf.vcv(TREE), [pf.vcv(TREE)], matrix, xarray.DataArray(matrix)):
        assert pf.match_tips(data, source, "espèce").data.to_numpy().tolist() == [["a"], ["c"]]
