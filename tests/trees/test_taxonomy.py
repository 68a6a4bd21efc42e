import io
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import phyloformula as pf
from tests.support import outside_data

RANKS = ["order", "family", "genus", "species"]


def table(text):
    return pd.read_csv(io.StringIO(text.replace(" ", "\n")))


def shared(tree, *pairs):
    A = pf.vcv(tree).to_pandas()
    return [round(1 / (1 - A.loc[a, b]) - 1) for a, b in pairs]


@pytest.mark.parametrize("seed", range(5))
def test_correlations_count_shared_ancestors(seed):
    rng = np.random.default_rng(seed)
    parents = {node: int(rng.integers(node)) if node and rng.random() < 0.9 else None for node in range(60)}
    lineage = {}
    for node, parent in parents.items():
        lineage[node] = {node} | lineage.get(parent, set())
    tips = rng.choice(60, 25, replace=False)
    rows = pd.DataFrame({"id": parents.keys(), "parent": parents.values()}).sample(frac=1, random_state=seed)
    A = pf.vcv(pf.tree_from_taxonomy(rows, tips)).to_pandas(tips)
    expected = [1 - (a != b) / (1 + len(lineage[a] & lineage[b])) for a, b in itertools.product(tips, tips)]
    assert_allclose(A.to_numpy().ravel(), expected, atol=1e-14)


def test_phoibles_tree_is_reproduced():
    expected = pf.vcv(pf.read_tree(outside_data("phoible_africa", "tree_by_id.nwk")), corr=True).to_pandas()
    tree = pf.tree_from_taxonomy(pd.read_csv(outside_data("phoible_africa", "languoids.csv")), expected.index)
    assert_allclose(pf.vcv(tree).to_pandas(expected.index), expected, atol=1e-12)


def test_every_glottolog_entry_can_be_a_tip():
    languoids = pd.read_csv(outside_data("glottolog", "languoids.csv"))
    assert len(pf.tree_from_taxonomy(languoids, languoids["id"]).tips) == 26_879


@pytest.mark.parametrize(
    ("lengths", "newick"),
    [("unit", "((a:1,b:1)F:1,c:1);"), ("grafen", "((a:0.5,b:0.5)F:0.5,c:1);")],
)
def test_tips_are_by_default_the_entries_with_nothing_below(lengths, newick):
    assert pf.tree_from_taxonomy(table("id,parent_id F, a,F b,F c,"), lengths=lengths).to_newick() == newick


def test_ranks_with_gaps_and_homonyms():
    rows = table("order,family,genus,species O,F,G,a O,F,G,a O,,G,b O,F,,c O,,,d O,,,e P,Q,G,f ,,G,g O,F,F,F ,,,h")
    tree = pf.tree_from_taxonomy(rows, ranks=RANKS)
    assert shared(tree, "ab", "ac", "ad", "de", "af", "ag", "fg", "aF", "gh") == [3, 2, 1, 1, 0, 0, 0, 2, 0]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,parent x,a a,b b,c c,a", {}, "cycle: 'a', 'b', 'c', 'a'"),
        ("id,parent a,a", {}, "cycle: 'a', 'a'"),
        ("id,parent a,z", {}, r"'z' \(parent of 'a'\)"),
        ("id,parent a, b, c,a c,b", {}, "'c' has two parents"),
        ("id,parent abc,", {"tips": ["abd"]}, "nearest: 'abc'"),
        ("id,up a,", {}, "ranks="),
        ("genus,species G,a H,a", {"ranks": RANKS[2:]}, "'a' .* two ways"),
        ("genus,species G,a H,", {"ranks": RANKS[2:]}, "empty in rows 1"),
        ("Genus,species G,a", {"ranks": RANKS[2:]}, "Did you mean 'Genus'"),
    ],
)
def test_bad_tables_are_named(text, options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        pf.tree_from_taxonomy(table(text), **options)
