"""A `Model` from the text of an R call."""

from collections.abc import Mapping
from typing import Any

from phyloformula.errors import PhyloformulaError
from phyloformula.formula.spec import Spec
from phyloformula.inference.settings import Settings
from phyloformula.model import Model
from phyloformula.rlang.nodes import Call, Name, Node
from phyloformula.rlang.parser import parse
from phyloformula.translation.arguments import (
    ORDER,
    SETTINGS,
    STAN_CONTROLS,
    brm_arguments,
    with_cov_ranef,
    with_families,
)
from phyloformula.translation.objects import Objects
from phyloformula.translation.syntax import assignment_sides, plain


def from_r(call: str, /, **objects: Any) -> Model:
    """Build the model that an R call of `brm` or `brm_multiple` describes. No R is needed.

    The call's sampler settings become the defaults of `Model.fit`. Arguments that only concern Stan, such as
    `backend` and `save_pars`, are accepted. Those that change the model and have no counterpart are refused.

    Parameters
    ----------
    call
        The text of one call, with or without `fit <-` before it.
    objects
        The R variables that the call names: data frames, trees, matrices, formulas, priors, families, numbers.
        For a name with dots, such as `my.data`, write `my_data=`.

    Examples
    --------
    >>> model = pf.from_r("brm(y ~ x + (1|gr(sp, cov = A)), d, data2 = list(A = A))", d=table, A=pf.vcv(tree))
    """
    arguments, held = brm_arguments(_find_call(call)), Objects(objects)
    formula = held.formula(arguments["formula"])
    data2 = _data2(held, arguments["data2"]) if "data2" in arguments else {}
    if "cov_ranef" in arguments:
        formula, data2 = _with_old_covariances(formula, data2, held, arguments["cov_ranef"])
    family = held.family(arguments["family"]) if "family" in arguments else "gaussian"
    if isinstance(family, list):
        formula, family = with_families(formula, family, arguments["family"]), "gaussian"
    priors = held.priors(arguments["prior"]) if "prior" in arguments else None
    settings = _settings(held, arguments)
    model = Model(formula, held.value(arguments["data"]), family, priors, data2)
    model.fit_defaults = settings
    return model


def _find_call(text: str) -> Call:
    if not isinstance(text, str):
        raise PhyloformulaError(f"from_r() needs the text of an R call, not {type(text).__name__}.")
    node = plain(parse(text.lstrip("\ufeff").rstrip().removesuffix(";")))
    while assigned := assignment_sides(node):
        node = plain(assigned[1])
    if not (isinstance(node, Call) and node.name in ORDER):
        raise node.error("from_r() needs one call of brm() or brm_multiple(). For a whole script, use translate().")
    return node


def _data2(held: Objects, node: Node) -> dict[str, Any]:
    """Return `data2` as a dict. brm_multiple()'s one list for each data set becomes one list for each name."""
    value = held.value(node)
    if isinstance(value, list | tuple) and value and all(isinstance(item, Mapping) for item in value):
        if any(item.keys() != value[0].keys() for item in value):
            raise node.error("The lists in data2 hold different names. Give each the same ones.")
        return {name: [item[name] for item in value] for name in value[0]}
    if not isinstance(value, Mapping | None):
        raise node.error("A list with names is needed here, as in list(A = A).")
    return dict(value or {})


def _with_old_covariances(
    formula: Spec, data2: dict[str, Any], held: Objects, node: Node
) -> tuple[Spec, dict[str, Any]]:
    written = dict(node.arguments) if isinstance(node, Call) else {}
    names, data2 = {}, dict(data2)
    for group, matrix in _data2(held, node).items():
        variable = written.get(group)
        name = variable.name if isinstance(variable, Name) else group
        while data2.setdefault(name, matrix) is not matrix:
            name += "_"
        names[group] = name
    return with_cov_ranef(formula, names, node), data2


def _settings(held: Objects, arguments: dict[str, Node]) -> dict[str, Any]:
    given = {name: held.value(arguments[name]) for name in SETTINGS if name in arguments}
    if isinstance(given.get("control"), Mapping):
        given["control"] = {key: value for key, value in given["control"].items() if key not in STAN_CONTROLS.split()}
    checked = Settings(**given)
    return {name: getattr(checked, name) for name in given if getattr(checked, name) is not None}
