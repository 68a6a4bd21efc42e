"""A field: group effects that one solver handles together, given Gaussian information about the rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.normal_form import Pair
from phyloformula.gaussian.process import TreeProcess
from phyloformula.latent.categories import CategorySites, category_sites
from phyloformula.latent.pseudo_observations import Sites, from_origin
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

# integrated: its rows are Gaussian, and it is integrated out.
# leading: the largest tree, or else field, of its predictors; it is transported given everything else.
# trailing: a crossed field, transported with information that the pilot fixed.
type Role = Literal["integrated", "leading", "trailing"]
type Effects = dict[str, Array]  # by block key: (*draws, levels, columns)


class RowInformation(NamedTuple):
    """For each row, `exp(information' f - f' precision f / 2)` in a field's share `f` of its predictors."""

    precision: dict[Pair, Array]
    information: dict[Naming, Array]


class FieldMoments(NamedTuple):
    effects: Effects  # their means
    covariances: dict[Pair, Floats]  # of the field's shares of two predictors, in each row of the frame


@dataclass(frozen=True, eq=False, kw_only=True)
class Field:
    """In all methods, `state` has every other term, but not this field's effects."""

    can_lead: ClassVar[bool] = True
    can_trail: ClassVar[bool] = True

    design: Design
    role: Role = "trailing"
    exact: tuple[Likelihood, ...] = ()  # those whose normal form takes the place of pseudo-observations

    @property
    def blocks(self) -> list[Block]:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the noise that `transport` takes."""
        raise NotImplementedError

    @property
    def key(self) -> str:
        return self.blocks[0].key

    @property
    def sizes(self) -> dict[Naming, int]:
        """The number of rows of each predictor that the field enters."""
        observed = self.design.rows.observed
        return {part.naming: len(observed[part.naming.resp].frame) for block in self.blocks for part in block.parts}

    @property
    def approximated(self) -> list[Naming]:
        """The predictors that need pseudo-observations."""
        exact = {naming for likelihood in self.exact for naming in likelihood.predictors}
        return [naming for naming in self.sizes if naming not in exact]

    @property
    def is_curved(self) -> bool:
        """Whether it leaves the parameters a curved posterior, which the pilot's mode describes poorly.

        With one of several categories in each row, the sds have long upper tails, and the mode lies well below them.
        """
        single = [own for own in category_sites(self.design) if own.family.kind == "category"]
        return any(not set(own.predictors).isdisjoint(self.sizes) for own in single)

    @property
    def categories(self) -> list[CategorySites]:
        """The responses whose categories it treats together."""
        own = set(self.approximated) if self.role == "leading" and self.can_integrate else set()
        return [sites for sites in category_sites(self.design) if set(sites.predictors) <= own]

    @property
    def site_namings(self) -> list[Naming]:
        """Those of a leading field's pseudo-observations."""
        return list(dict.fromkeys([*self.approximated, *(naming for own in self.categories for naming in own.namings)]))

    @property
    def can_integrate(self) -> bool:
        """Whether the solver is exact for the rows of `exact`, and not only a guide."""
        return True

    @property
    def has_dense_basis(self) -> bool:
        """Whether a dense matrix turns its nodes into the levels' effects."""
        return False

    @property
    def nanoseconds(self) -> float:
        """The rough time of the factorisation that each evaluation needs, if it needs one."""
        return 0.0

    @property
    def integrated_part(self) -> "Field | None":
        """The field, or a part of it, that is exactly Gaussian given everything else."""
        return self if self.role == "integrated" else None

    def rotated(self, weights: Mapping[Naming, Floats]) -> "Field":
        """Turn any dense basis so that rows with these precisions inform its nodes independently."""
        return self

    def load_kernels(self) -> None:
        """Have `moments` ready, so that compiling it is not timed as sampling."""

    def along_tree(self, values: Values) -> tuple[TreeProcess, Floats] | None:
        """If it is one effect on a tree, return its steps to each row's node, and what the rows multiply it by."""
        return None

    def no_sites(self) -> Sites:
        return Sites(np.zeros(0), np.zeros(0), {})

    def row_information(self, state: State, sites: Sites) -> RowInformation:
        categories = self.categories if sites.rows else []
        together = {naming for own in categories for naming in own.namings}
        apart = {naming: site for naming, site in sites.rows.items() if naming not in together}
        precision = {(naming, naming): site.precision for naming, site in apart.items()}
        information = {
            naming: site.information - site.precision * from_origin(self.design, state, naming)
            for naming, site in apart.items()
        }
        for pairs, slopes in (own.joined(state, sites.rows) for own in categories):
            precision, information = precision | pairs, information | slopes
        for likelihood in self.exact:
            form = likelihood.normal_form(state)
            assert form is not None
            precision |= form.precision
            information |= form.slopes(state.linear, len(state.observed[likelihood.responses[0].name].frame))
        return RowInformation(precision, information)

    def transport(self, state: State, sites: Sites, noise: Array) -> tuple[Effects, Array]:
        """Turn standard normal noise into effects, distributed as they are given the rows' Gaussian information.

        Also returns their log prior density plus the log Jacobian, without the noise's constant.
        """
        raise NotImplementedError

    def integrate(self, state: State) -> tuple[Effects, Array]:
        """Return effects, and what turns the rows' log-likelihood at them into the log marginal likelihood."""
        return self.transport(state, self.no_sites(), np.zeros(self.shape))

    def moments(self, state: State, sites: Sites) -> FieldMoments:
        """Return the moments given the rows' Gaussian information. Takes NumPy arrays only."""
        raise NotImplementedError

    def representable(self, weights: Mapping[Naming, Floats]) -> Mapping[Naming, Floats]:
        """Return the nearest precisions of the rows for which `transport` gives the right means."""
        return weights

    def fixed_sites(self, weights: Mapping[Naming, Floats], slopes: Mapping[Naming, Floats], values: Values) -> Sites:
        """Return the sites of a trailing field, whose rows have these precisions and slopes of the log-likelihood.

        They keep its mean at its effects in `values`, if those are at their mode. Without slopes, it is 0.
        """
        raise NotImplementedError

    def from_prior(self, values: Values, noise: Array) -> Effects:
        """Turn standard normal noise into effects, distributed as they are before any data."""
        raise NotImplementedError
