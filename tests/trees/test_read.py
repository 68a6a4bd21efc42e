import gzip
import io
import json
import pickle
import random

import dendropy
import numpy as np
import pytest

import phyloformula as pf
from phyloformula import limits
from tests.support import AWKWARD_TREES, outside_data
from tests.trees.dense import covariance, ladder, random_tree

NEXUS = """#NEXUS
[written by hand; it's [nested]]
begin taxa; dimensions ntax=3; taxlabels Écureuil 'Homo sapiens' 'O''Brien;'; end;
begin trees;
  translate 3 'O''Brien;', 1 Écureuil,
    2 'Homo sapiens';
  tree * STATE_0 [&lnP=-1.5] = [&R] ((1[&rate={1,2}]:[&x=1]1,2:2E0)3:.5,3:3);
end;
"""


def sample_file(folder, count=10):
    path = folder / "sample.trees"
    path.write_text("".join(f"(a:{number},b:1);\n" for number in range(count)))
    return path


def numbers(trees):
    return [int(tree.length[1]) for tree in trees]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("(a,A);", ["a", "A"]),
        ("(Homo sapiens:1, Pan_paniscus :1)", ["Homo sapiens", "Pan_paniscus"]),
        ("('O''Brien','a (b), c:[d];',\"x y\");", ["O'Brien", "a (b), c:[d];", "x y"]),
        ("(Hawai'i:1,Ma'di:1);", ["Hawai'i", "Ma'di"]),
        ("\ufeff[&U]\r\n(\r\n a:1e-3[it's],\r\n\r\n [c]'b':[&r=1]1\r\n)95/100:0;\r\n", ["a", "b"]),
        ("(1:1,2:1);", ["1", "2"]),
        ("(<b>$x$</b>,!Xóõ);", ["<b>$x$</b>", "!Xóõ"]),
        ("#nexus begin taxa; taxlabels x y; end; begin trees; tree t=(2,1); end;", ["y", "x"]),
        ("#NEXUS\nbegin trees; translate 2 1, 1 2,; tree t=(1,2); end;", ["2", "1"]),
    ],
)
def test_labels_are_kept_as_written(text, labels):
    tree = pf.read_tree(text)
    assert tree.tip_labels == labels
    assert pf.read_tree(tree.to_newick()).tip_labels == labels


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_nexus_follows_its_keys_however_it_was_saved(tmp_path, newline, encoding):
    path = tmp_path / "my tree (1).nex"
    path.write_text(NEXUS, encoding=encoding, newline=newline)
    for source in (path, str(path), io.BytesIO(path.read_bytes())):
        tree = pf.read_tree(source)
        assert tree.labels == ("", "3", "Écureuil", "Homo sapiens", "O'Brien;")
        np.testing.assert_array_equal(pf.vcv(tree), [[1.5, 0.5, 0], [0.5, 2.5, 0], [0, 0, 3]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "no tree"),
        ("absent.nwk", "No such file"),
        (3, "not int"),
        ("((a,b),c;", "never closed"),
        ("(a,b));", "outside all parentheses"),
        ("(a,b)\n(c,d)", "semicolon is missing"),
        ("(a:1 b:2);", "a:1 b:2"),
        ("(a:x,b);", "a:x"),
        ("('a,b);", "not a label"),
        ("(a[,b);", "comment"),
        ("(a,b,a);", "labelled 'a'"),
        ("(a,,b);", "1 of 3 tips have no label"),
        ("(a,b);(a,b);", "read_trees"),
        ("(a,b); the end", "after its last tree"),
        ("#NEXUS begin data; end;", "no tree"),
        ("#NEXUS begin trees; translate 1 a, 2 b; tree t=(1,3);", "number '3'"),
        ("#NEXUS begin trees; translate 1 a, 1 b; tree t=(1,2);", "repeats '1'"),
        (NEXUS.encode("latin-1"), "UTF-8"),
        (NEXUS.encode("utf-16"), "UTF-16"),
        ("(a,b);\n".encode("utf-16"), "UTF-16"),
        (gzip.compress(NEXUS.encode(), mtime=0)[:-20], "Cannot unpack"),
    ],
)
def test_bad_input_is_named(source, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.read_tree(source)


def test_damaged_files_raise_only_our_error():
    rng, outcomes = random.Random(0), set()
    for _ in range(3000):
        text = rng.choice([NEXUS, *AWKWARD_TREES.values()])
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *"(),:;[]'\" \n-=e1²"]) + text[at + rng.randint(0, 2) :]
        try:
            outcomes.add(np.isfinite(pf.vcv(pf.read_tree(text)).to_numpy()).all())
        except pf.PhyloformulaError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_real_files_agree_with_ape_and_dendropy():
    for name, expected in json.loads(outside_data("tree_files", "expected.json").read_text()).items():
        path = outside_data("tree_files", name)
        trees = pf.read_trees(path)
        assert (len(trees), len(trees[0].tips)) == (expected["n_trees"], expected["n_tips"])
        assert set(expected["three_tip_labels"]) <= set(trees[0].tip_labels)
        if expected["vcv_sum"] is not None:
            assert pf.vcv(trees[0]).to_numpy().sum() == pytest.approx(expected["vcv_sum"], rel=1e-10)
        theirs = dendropy.TreeList.get(path=path, schema=expected["format"], preserve_underscores=True)
        for tree, other in zip(trees, pf.read_trees(theirs), strict=True):
            assert tree.tip_labels == other.tip_labels
            np.testing.assert_array_equal(tree.parent, other.parent)
            np.testing.assert_array_equal(tree.length[1:], other.length[1:])


def test_glottolog_families_join_into_one_tree():
    families = pf.read_trees(outside_data("glottolog", "classification.nex"))
    assert families.names[0] == "mixe1284"
    assert len(pf.join_trees(families).tips) == sum(len(tree.tips) for tree in families) > 8000


@pytest.mark.parametrize("seed", range(5))
def test_other_packages_trees_keep_every_digit(seed):
    from Bio import Phylo

    tree = random_tree(seed)
    text = tree.to_newick()
    others = [
        text,
        tree.to_ete3(),
        dendropy.Tree.get(data=text, schema="newick"),
        Phylo.read(io.StringIO(text), "newick"),
    ]
    for other in others:
        assert covariance(pf.read_tree(other)).equals(covariance(tree))
        assert len(pf.read_trees(other)) == 1


def test_missing_lengths_survive_ete3():
    assert pf.read_tree(pf.read_tree("(a,b:2);").to_ete3()).to_newick() == "(a,b:2);"


def test_a_deep_ladder_never_recurses():
    tree = pf.read_tree(ladder(10_000))
    assert pf.vcv(tree).to_pandas(["t0", "t1"]).to_numpy().tolist() == [[9999, 9998], [9998, 9999]]
    assert tree.to_newick() == ladder(10_000)
    for other in (
        tree.to_ete3(),
        tree.reroot("t0"),
        tree.midpoint(),
        tree.with_lengths(),
        pickle.loads(pickle.dumps(tree)),
    ):
        assert len(pf.read_tree(other).tips) == 10_000


def test_a_sample_is_a_sequence(tmp_path):
    trees = pf.read_trees(sample_file(tmp_path), burnin=0.3)
    assert numbers(trees) == numbers(trees) == numbers(pickle.loads(pickle.dumps(trees))) == [*range(3, 10)]
    assert (len(trees), numbers(trees[::3]), trees[-1].length[1]) == (7, [3, 6, 9], 9)


def test_each_file_has_its_own_burnin(tmp_path):
    assert numbers(pf.read_trees([sample_file(tmp_path)] * 2, burnin=8)) == [8, 9, 8, 9]
    assert numbers(pf.read_trees(["(a:0,b:1);", "(a:1,b:1);"], burnin=1)) == [1]


def test_the_seed_fixes_the_sample(tmp_path):
    first, again, other = (numbers(pf.read_trees(sample_file(tmp_path, 100), 50, 10, seed)) for seed in (1, 1, 2))
    assert first == again == sorted(set(first)) != other
    assert len(first) == 10 and min(first) >= 50


@pytest.mark.parametrize(
    "options",
    [{"burnin": 10}, {"burnin": -1}, {"burnin": 1.0}, {"burnin": "a"}, {"sample": 11}, {"sample": 0}, {"seed": -1}],
)
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(pf.PhyloformulaError, match=next(iter(options))):
        pf.read_trees(sample_file(tmp_path), **options)


def test_a_changed_or_unfinished_file_is_refused(tmp_path):
    trees = pf.read_trees(path := sample_file(tmp_path))
    path.write_text("(a:5,b:1);\n(a:1,b")
    with pytest.raises(pf.PhyloformulaError, match="has changed"):
        trees[0]
    with pytest.raises(pf.PhyloformulaError, match=r"Tree 2 .* cut short"):
        pf.read_trees(path)


def test_weights_are_not_ignored_in_silence():
    with pytest.warns(pf.PhyloformulaWarning, match="weights"):
        pf.read_trees("[&R] [&W 0.9] (a,b); [&R] [&W 0.1] (b,a);")


def test_a_file_past_the_limit_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 50)
    with pytest.raises(pf.PhyloformulaError, match="above the limit of 50"):
        pf.read_trees(sample_file(tmp_path))
