import pytest

import phyloformula as pf


def run(script):
    names = {}
    exec(pf.translate(script), names)
    return names


def test_one_index_into_a_bound_matrix_is_never_taken_for_a_column():
    start = "m <- cbind(a = c(1, 2), b = c(3, 4))\n"
    with pytest.raises(pf.PhyloformulaError, match="row and a column"):
        run(start + "cell <- m[2]")
    assert run(start + "column <- as.data.frame(m)[2]")["column"].to_dict("list") == {"b": [3, 4]}
