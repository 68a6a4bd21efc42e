import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import phyloformula as pf
from phyloformula.covariance.source import as_source
from tests.support import AWKWARD_TREES, CONFORMANCE, conformance_objects
from tests.trees.dense import covariance, random_tree

TREES = {name: pf.read_tree(text) for name, text in AWKWARD_TREES.items()}
TREES |= {f"random {seed}": random_tree(seed, 60, is_ultrametric=seed % 2) for seed in range(10)}


def model(source, labels="abc"):
    data = pd.DataFrame({"sp": list(labels) * 2, "y": np.arange(2.0 * len(labels))})
    return pf.Model("y ~ (1|gr(sp, cov=A))", data, data2={"A": source})


def labelled(rows, index="abc", columns=None):
    return pd.DataFrame(rows, list(index), list(columns or index))


def test_vcv_equals_apes():
    A = conformance_objects()["A"]
    assert_allclose(pf.vcv(pf.read_tree(CONFORMANCE / "tree.nwk"), corr=True).to_pandas(A.index), A, atol=1e-8)


@pytest.mark.parametrize("name", TREES)
def test_vcv_equals_its_definition(name):
    expected, A = covariance(TREES[name]).to_numpy(), pf.vcv(TREES[name])
    assert_allclose(A, expected)
    assert_allclose(A.dense(np.array([3, 0, 3, 1])), expected[np.ix_([3, 0, 3, 1], [3, 0, 3, 1])])
    assert_allclose((np.float64(2) * A / A.max()).to_numpy(), 2 * expected / expected.max())


@pytest.mark.parametrize("digits", [15, 10])
@pytest.mark.parametrize("corr", [False, True])
@pytest.mark.parametrize("name", TREES)
def test_a_shuffled_csv_gives_back_a_tree(name, corr, digits):
    exact = pf.vcv(TREES[name], corr=corr).to_pandas()
    saved = (
        exact.sample(frac=1, random_state=1).sample(frac=1, random_state=2, axis=1).to_csv(float_format=f"%.{digits}g")
    )
    source = as_source("A", pd.read_csv(io.StringIO(saved), index_col=0))
    expected = exact.loc[source.labels, source.labels]
    assert_allclose(source.vcv, expected, rtol=1e-7, atol=1e-9)
    assert_allclose(source.matrix, expected, rtol=1e-9)


def test_a_coarsely_rounded_ultrametric_matrix_is_still_a_tree():
    rounded = pf.vcv(TREES["random 1"], corr=True).to_pandas().round(3)
    assert_allclose(as_source("A", rounded).vcv.to_pandas(rounded.index), rounded, atol=1e-12)


def test_other_matrices_are_not_taken_for_trees():
    nudged = pf.vcv(TREES["balanced"]).to_pandas()
    nudged.loc["a", "e"] = nudged.loc["e", "a"] = 1e-5
    factor = np.random.default_rng(0).normal(size=(3, 2))
    for matrix in (nudged, conformance_objects()["S"], labelled(factor @ factor.T).round(9)):
        source = as_source("A", matrix)
        assert source.vcv is None
        assert_allclose(source.matrix, matrix)


def test_labels_may_come_in_several_forms():
    matrix, labels = np.array([[2.0, 1], [1, 3]]), ["1 a", "b-c"]
    for value in (
        xr.DataArray(matrix, coords={"i": labels, "j": labels}),
        pd.DataFrame(matrix, columns=labels),
        pd.DataFrame(matrix, labels, ["X1.a", "b.c"]),
        pd.DataFrame(matrix, labels, labels).convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert_allclose(as_source("A", value).vcv.to_pandas(labels), matrix)


def test_the_users_matrix_is_not_touched():
    matrix = labelled([[1, 0.5], [0.5 + 1e-9, 1]], "ab")
    as_source("A", matrix)
    assert matrix.loc["b", "a"] == 0.5 + 1e-9


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("(a:1,b:1,cc:1);", r"'c' \(nearest: 'cc'\)"),
        ("(a:1,b:1,(x:1,y:1)c:1);", "Inner nodes are labelled 'c'"),
        ("(a:1,b:1,C:1,c_:1);", "could be 'C', 'c_'"),
        ("((a:1,b:1),c);", "missing .* a clade with 'a', 'c'.*with_lengths"),
        ("(a:1,b:-1,c:1);", "negative .*'b'.*with_lengths"),
        ("(a:0,b:0,c:0);", "length zero"),
        (np.eye(3), "no labels"),
        (pd.DataFrame(np.eye(3)), "no labels"),
        (labelled(np.eye(3)).reset_index(), "index_col=0"),
        (labelled(np.eye(3), "aab"), "repeats the labels 'a'"),
        (labelled(np.eye(3), "abc", "abd"), "no column is named 'c'"),
        (labelled(np.tri(3)), "not symmetric"),
        (labelled(np.diag([1, np.nan, 1])), "no finite number for 'b'"),
        (labelled(1 - np.eye(3)), "distances"),
        (labelled(2 - np.eye(3)), "negative eigenvalue"),
        (labelled(np.diag([1, 1, -1e-9])), "negative eigenvalue"),
    ],
)
def test_bad_sources_are_named(source, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        model(source)


def test_two_spellings_of_one_tip_are_refused():
    with pytest.raises(pf.PhyloformulaError, match="all mean 'a'"):
        model("(a:1,b:2);", "aAb")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("[&U] ((a:1,b:1):1,c:2);", "is marked unrooted"),
        ("(a:1,b:2,c:3);", "looks unrooted"),
        ("((A:1,b:1):1,c:2);", "'a' = 'A'"),
        ("((a:1,b:1):1,(c:1,d:1):2);", "1 of the 4 labels"),
        ("((a:1,b:1):1,c:1);", "has length 1"),
    ],
)
def test_the_printed_model_has_its_notes(text, note):
    assert note in " ".join(" ".join(model(text).design.blocks[0].covariance.notes).split())


@pytest.mark.parametrize("text", ["(a:2,b:2,c:2);", "[&R] (a:1,b:2,c:3);", "(a:1,b:2,c:3):1;"])
def test_a_rooted_polytomy_is_not_called_unrooted(text):
    assert not pf.read_tree(text).looks_unrooted
