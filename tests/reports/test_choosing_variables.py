import pytest

import phyloformula as pf


@pytest.mark.parametrize("method", ["summary", "draws", "prior_sensitivity"])
def test_a_pattern_passed_as_regex_is_refused(method):
    fit = pf.brm("logtime ~ nesting", pf.datasets.load("birdextinct"), seed=1)
    with pytest.raises(pf.PhyloformulaError, match="variable='nest', regex=True"):
        getattr(fit, method)(regex="nest")
