"""brms's `bf()`, `lf()`, `nlf()` and `set_rescor()`, as Python functions."""

from dataclasses import replace
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.formula.reading import read_spec
from phyloformula.formula.spec import Spec
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text
from phyloformula.rlang.parser import parse


def _read(name: str, formulas: tuple[Any, ...], options: dict[str, Any]) -> Spec:
    """Read the R call that has these arguments."""

    def literal(value: Any) -> Node:
        if isinstance(value, bool | np.bool_):
            return Name(str(value).upper())
        return Number(float(value)) if isinstance(value, Real) else Text(str(value))

    for formula in formulas:
        if not isinstance(formula, str | Spec):
            raise PhyloformulaError(f'{name}() takes formulas as text, such as "y ~ x", not {type(formula).__name__}.')
    arguments = [Argument(None, parse(str(formula))) for formula in formulas]
    arguments += [Argument(key, literal(value)) for key, value in options.items() if value is not None]
    return read_spec(Call(Name(name), tuple(arguments)))


def bf(formula: str | Spec, *formulas: str | Spec, family: Any = None, nl: bool | None = None, **options: Any) -> Spec:
    """Describe one response: its formula, formulas for its other parameters, and its family.

    Parameters
    ----------
    formula
        The response's formula, such as `"y ~ x + (1|g)"`.
    formulas
        Formulas for distributional or non-linear parameters, such as `"sigma ~ x"`.
    family
        This response's family, if it differs from the model's.
    nl
        Read `formula` as arithmetic on the parameters that `formulas` define.
    options
        `center=False` puts the intercept in class `b`. Any other keyword fixes a parameter, as in `nu=4`.
    """
    texts = tuple(formula for formula in formulas if not isinstance(formula, Spec))
    spec = _read("bf", (formula, *texts), {"nl": nl, **options})
    if family is not None:
        # As in R, the text "Gamma" and the bare function Gamma have different default links.
        family = Text(family) if isinstance(family, str) else family
        spec = replace(spec, responses=tuple(replace(response, family=family) for response in spec.responses))
    return reduce(Spec.__add__, [formula for formula in formulas if isinstance(formula, Spec)], spec)


def lf(*formulas: str, resp: str | None = None, center: bool | None = None) -> Spec:
    """Linear formulas for parameters, to be added to `bf(...)` with `+`."""
    return _read("lf", formulas, {"resp": resp, "center": center})


def nlf(*formulas: str, resp: str | None = None) -> Spec:
    """A non-linear formula for a parameter, then any linear ones that it uses. Add it to `bf(...)` with `+`."""
    return _read("nlf", formulas, {"resp": resp})


def set_rescor(rescor: bool = True) -> Spec:
    """Say whether the residuals of several responses are correlated. Add it to the formulas with `+`."""
    return _read("set_rescor", (), {"rescor": rescor})
