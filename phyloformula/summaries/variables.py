"""A fit's variables under brms's names and in brms's order, and their draws."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.scale import SECTION
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import as_names
from phyloformula.posterior.effects import effect_names, gather_effects
from phyloformula.posterior.memory import allocate
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.summaries.prior_draws import PREFIX, brms_prior_names, prior_columns, total_log_prior, unstored_priors

COEFFICIENTS = ("b", "bs", "bcs", "bsp")
# Classes of parameter in the order that they are listed. The blank stands for any other, such as `sigma`.
CLASSES = (*COEFFICIENTS, "ar", "ma", "sd", "cor", "df", "sds", "sdgp", "lscale", "", "rescor", "delta", "simo")
LOG_PRIOR = "lprior"
COUNTERS = (".chain", ".iteration", ".draw")
_INTERCEPT = re.compile(r"b_(.*_)?Intercept(\[.*\])?")


def class_of(name: str) -> str:
    return name.partition("_")[0].partition("[")[0]


def _rank(name: str) -> int:
    return CLASSES.index(class_of(name) if class_of(name) in CLASSES else "")


def _is_own_intercept(parameter: Parameter) -> bool:
    is_coefficient = any(element.slot.class_ == "b" for element in parameter.elements)
    return not is_coefficient and all(map(_INTERCEPT.fullmatch, parameter.names))


def sections(design: Design) -> dict[str, str]:
    """Map the name of every number but the group effects to its heading in the summary, which may be blank."""
    parameters = sorted(design.parameters, key=lambda parameter: not _is_own_intercept(parameter))
    found = {name: parameter.section for parameter in parameters for name in parameter.names}
    found |= {Naming(response.name).name(name): SECTION for response in design.responses for name in response.fixed}
    return dict(sorted(found.items(), key=lambda item: (not item[1], _rank(item[0]))))


def reported_names(fit: Posterior) -> list[str]:
    return [name for name, section in sections(fit.design).items() if section and name in fit.columns]


def stacked(fit: Posterior, names: Sequence[str]) -> Floats:
    """Return the draws of numbers that are not group effects, with shape (draws, names)."""
    return np.array([fit.columns[name] for name in names]).reshape(len(names), fit.sampled.count).T


class Catalogue:
    """Finds variables by name. The names of group effects are spelled out only if one may be wanted."""

    def __init__(self, fit: Posterior) -> None:
        self.fit = fit
        self.scalars = {name: fit.columns[name] for name in sections(fit.design) if name in fit.columns}

    @cached_property
    def effects(self) -> dict[str, tuple[str, int]]:
        """Name -> block key and position. As in brms, the levels of one coefficient come before the next."""
        found: dict[str, tuple[str, int]] = {}
        for block in self.fit.design.blocks:
            names, width = effect_names(block), len(block.columns)
            for column in range(width):
                found |= {names[place]: (block.key, place) for place in range(column, len(names), width)}
        return found

    @cached_property
    def priors(self) -> dict[str, Floats]:
        """Each parameter's prior draws, by its own name; empty without `sample_prior=True`."""
        by_part = [prior_columns(part.design, part.sampled.prior) for part in self.fit.parts]
        return {name: np.concatenate([columns[name] for columns in by_part]) for name in by_part[0]}

    @cached_property
    def prior_names(self) -> dict[str, str]:
        names = brms_prior_names(self.fit.design) if self.priors else {}
        return {column: name for column, name in names.items() if name in self.priors}

    @property
    def names(self) -> list[str]:
        names = [*self.scalars, *self.effects, *self.prior_names]
        return [*names, LOG_PRIOR] if LOG_PRIOR in self else names

    def __contains__(self, name: str) -> bool:
        if name in self.scalars:
            return True
        if name == LOG_PRIOR:
            return not unstored_priors(self.fit)
        if name.startswith(PREFIX):
            return name in self.prior_names or name.removeprefix(PREFIX) in self.priors
        return "[" in name and name in self.effects

    def select(self, variable: str | Sequence[str] | None, regex: bool, default: list[str] | None = None) -> list[str]:
        """Return the names that `variable` picks; without one, `default` or else all."""
        if not isinstance(regex, bool | np.bool_):
            raise PhyloformulaError(f"`regex` is True or False. For a pattern, write variable={regex!r}, regex=True.")
        if variable is None:
            return self.names if default is None else default
        match = self._matching if regex else self._named
        wanted = [pattern for pattern in as_names("variable", variable) if pattern not in COUNTERS]
        return list(dict.fromkeys(name for pattern in wanted for name in match(pattern)))

    def _named(self, name: str) -> list[str]:
        found = [name] if name in self else [other for other in self.names if other.startswith(name + "[")]
        if not found:
            raise PhyloformulaError(f"The fit has no variable '{name}'. {self.hint(name)}")
        return found

    def _matching(self, pattern: str) -> list[str]:
        try:
            found = list(filter(re.compile(pattern).search, self.names))
        except re.error as error:
            raise PhyloformulaError(
                f"'{pattern}' is not a regular expression ({error}). Escape brackets, or use regex=False."
            ) from None
        if not found:
            raise PhyloformulaError(f"No variable matches '{pattern}'. The fit has {listing(self.names)}.")
        return found

    def hint(self, name: str) -> str:
        if name.startswith(PREFIX) and not self.priors:
            return "Draws from the prior need sample_prior=True and a proper prior."
        if name.startswith("r_") and self.effects:
            return f"Group effects are named like '{next(iter(self.effects))}'."
        return suggestion(name, [*self.scalars, *self.prior_names])

    def draws(self, names: Sequence[str]) -> Floats:
        """Return an array of shape (draws, names)."""
        found = allocate((self.fit.sampled.count, len(names)), "variables", "Name the ones that you need.")
        wanted: dict[str, dict[int, int]] = {}
        for column, name in enumerate(names):
            if name in self.scalars:
                found[:, column] = self.scalars[name]
            elif name == LOG_PRIOR:
                found[:, column] = total_log_prior(self.fit)
            elif name.startswith(PREFIX):
                found[:, column] = self.priors[self.prior_names.get(name, name.removeprefix(PREFIX))]
            else:
                key, place = self.effects[name]
                wanted.setdefault(key, {})[column] = place
        places = {key: np.array([*columns.values()]) for key, columns in wanted.items()}
        for key, effects in gather_effects(self.fit.sampled, places).items():
            found[:, [*wanted[key]]] = effects
        return found


def variables(fit: Posterior) -> list[str]:
    """Return the names of all variables, as `draws` has them."""
    return Catalogue(fit).names


def draws(fit: Posterior, variable: str | Sequence[str] | None = None, regex: bool = False) -> pd.DataFrame:
    """Return one row a draw, with the columns of brms's `as_draws_df`.

    Parameters
    ----------
    variable
        A name or several; by default all. A name without its brackets, such as `r_phylo`, stands for all its elements.
    regex
        Treat `variable` as regular expressions.

    Returns
    -------
    DataFrame
        The variables, and then `.chain`, `.iteration` and `.draw`, which count from 1.
    """
    catalogue = Catalogue(fit)
    names = catalogue.select(variable, regex)
    number = np.arange(fit.sampled.count)
    counters = np.column_stack([*np.divmod(number, len(number) // fit.sampled.chains), number]) + 1
    table = pd.DataFrame(catalogue.draws(names), columns=names, copy=False)
    return pd.concat([table, pd.DataFrame(counters, columns=list(COUNTERS))], axis=1)
