"""What a translated script needs around its models."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from phyloformula.errors import PhyloformulaError
from phyloformula.formula.spec import Spec, as_spec
from phyloformula.priors.user import Prior, prior
from phyloformula.rlang.nodes import Name
from phyloformula.translation.arguments import with_cov_ranef, with_families
from phyloformula.translation.r.convert import single, texts
from phyloformula.translation.r.frames import data_frame
from phyloformula.translation.r.registry import stands_for


def provided(name: str, variables: Mapping[str, Any]) -> Any:
    """Return a variable that the R script uses but never makes, such as a package's data set."""
    if name not in variables:
        raise PhyloformulaError(f"A model needs '{name}', which the R script never defines. Define it above this line.")
    return variables[name]


def priors(dist: Any, **address: Any) -> list[Prior]:
    """Return one prior for each element of the vectors given, as `set_prior` does."""
    table = data_frame({"dist": dist, **address}, check_names=False)
    return [prior(**row) for row in table.to_dict("records")]


def cov_ranef(formula: Any, matrices: dict[str, str]) -> Spec:
    """Give each group the covariance in `data2` that `matrices` names for it, as brms's `cov_ranef` did."""
    return with_cov_ranef(as_spec(formula), matrices, Name("cov_ranef"))


def families(formula: Any, choices: list[Any]) -> Spec:
    """Give each response its family, in order."""
    return with_families(as_spec(formula), choices, Name("family"))


@stands_for("reformulate", "unknown")
def reformulate(termlabels: Any, response: Any = "") -> str:
    return f"{single(response)} ~ {' + '.join(texts(termlabels))}"


def fit_file(path: Any) -> str:
    """Return where to keep a fit that R would keep at `path`, so that neither replaces the other's file."""
    return re.sub(r"\.(rds|rda|rdata)$", "", str(single(path)), flags=re.IGNORECASE) + ".nc"


def show(picture: Any) -> None:
    """Display a picture in a notebook. As with Rscript, a script that is run from a terminal does not wait for it."""
    if (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
        ipython.display.display(picture)
