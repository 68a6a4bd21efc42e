"""Non-linear formulas: parameters that are arithmetic on other predictors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.formula.spec import MAIN, Formula
from phyloformula.ops import Array, Floats
from phyloformula.priors.distributions import FORMS, Distribution
from phyloformula.priors.matching import Priors
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Call, Name, Node, walk
from phyloformula.terms.arithmetic import Arithmetic, NumericCovariates
from phyloformula.terms.base import KINDS


def read_nonlinear(formulas: Mapping[str, Formula]) -> dict[str, Arithmetic]:
    """Return the non-linear formulas, each after those that it uses."""
    parameters = {Name(name) for name in formulas if name != MAIN}
    found = {}
    for name, formula in formulas.items():
        if not formula.is_nonlinear:
            continue
        for node in walk(formula.right):
            if isinstance(node, Call) and (node.name in KINDS or node.name in ("|", "||")):
                raise node.error(
                    f"{node} cannot be part of a non-linear formula. Put it in the formula of one of its parameters."
                )
        found[name] = Arithmetic.read(formula.right, parameters.__contains__)
    if MAIN in found and not parameters:
        raise formulas[MAIN].right.error("A non-linear formula needs a formula for each parameter, such as `a ~ 1`.")
    try:
        order = list(TopologicalSorter({name: uses(arithmetic) for name, arithmetic in found.items()}).static_order())
    except CycleError as error:
        raise PhyloformulaError(f"The formulas for {listing(error.args[1][1:])} depend on themselves.") from None
    return {name: found[name] for name in order if name in found}


def uses(arithmetic: Arithmetic) -> list[str]:
    return [node.name for node in arithmetic.unknowns if isinstance(node, Name)]


@dataclass(frozen=True)
class Nonlinear:
    """A response's non-linear formulas, by parameter, each after those that it uses."""

    formulas: dict[str, Arithmetic]
    covariates: NumericCovariates

    def evaluate(self, linear: Mapping[str, Array], covariates: Mapping[Node, Floats], rows: int) -> dict[str, Array]:
        """Return the linear predictors and the non-linear ones, all on the link scale."""
        found = dict(linear)
        for name, arithmetic in self.formulas.items():
            leaves = {**covariates, **dict(zip(arithmetic.unknowns, map(found.get, uses(arithmetic)), strict=True))}
            found[name] = arithmetic.evaluate(leaves) + np.zeros(rows)
        return found

    def is_affine(self, unknowns: Collection[str], dpars: Collection[str]) -> bool:
        """Tell whether `mu` is affine in these parameters together, and no other of the `dpars` depends on them."""
        degrees: dict[Node, int] = {Name(name): 1 for name in unknowns}
        for name, arithmetic in self.formulas.items():
            degrees[Name(name)] = arithmetic.degree(degrees)
        return degrees.get(Name(MAIN)) == 1 and not any(degrees.get(Name(name)) for name in dpars if name != MAIN)


def guided_by_priors(priors: Priors) -> Priors:
    """Start non-linear parameters where their priors lie, since the response says nothing of their scale."""
    return replace(
        priors, parameters=tuple(_guided(parameter, priors.by_key[parameter.key]) for parameter in priors.parameters)
    )


def _guided(parameter: Parameter, priors: tuple[Distribution, ...]) -> Parameter:
    slots = [element.slot for element in parameter.elements]
    if parameter.kind != "real" or not all(slot.nlpar and slot.class_ in ("b", "Intercept") for slot in slots):
        return parameter
    guess, spread = (
        np.broadcast_to(array, parameter.shape).astype(float) for array in (parameter.guess, parameter.spread)
    )
    for i, prior in enumerate(priors):
        if prior.name in FORMS and prior.is_proper:
            frozen = prior.frozen()
            low, middle, high = frozen.ppf(np.quantile(frozen.cdf([prior.lb, prior.ub]), [0.16, 0.5, 0.84]))
            if np.isfinite(middle) and low < high:
                guess[i], spread[i] = middle, min((high - low) / 2, max(abs(middle), spread[i]))
    return replace(parameter, guess=guess, spread=spread)
