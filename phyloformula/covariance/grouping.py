"""The levels that a covariance is wanted for, and the names of the parameters it may bring."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.covariance.adjacency import NO_COVARIANCE, Adjacency
from phyloformula.covariance.source import Source
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.ops import Indices
from phyloformula.priors.parameter import Element, Naming, Parameter, scalar
from phyloformula.rlang.nodes import Name, Node, Text

SECTION = "Covariance Parameters"


@dataclass(frozen=True)
class Grouping:
    name: str  # as in draws and priors
    levels: tuple[str, ...]
    frame: Frame
    codes: Indices  # each row's level; negative where it has none
    sources: Mapping[str, Source]
    variables: tuple[Node, ...]  # whose combinations are the levels
    # The term's first effect, which tells its parameters from those of other terms on the same group.
    effect: tuple[Naming, str] | None = field(default=None, kw_only=True)
    # The predictor that names the parameters, in fcor() and car().
    owner: Naming | None = field(default=None, kw_only=True)

    def source(self, node: Node) -> Source:
        """Return the covariance that a node names."""
        source = self.any_source(node)
        if isinstance(source.graph, Adjacency):
            raise node.error(f"data2['{source.name}'] {NO_COVARIANCE}")
        return source

    def any_source(self, node: Node) -> Source:
        name = node.name if isinstance(node, Name) else node.value if isinstance(node, Text) else node.text
        if name not in self.sources:
            hint = suggestion(name, self.sources) if self.sources else f'Pass data2={{"{name}": pf.vcv(tree)}}.'
            raise node.error(f"'{name}' is not in data2. {hint}")
        return self.sources[name]

    def first_rows(self, start: int = 0) -> Indices:
        """Return the first row of each level from `start` on."""
        codes, rows = np.unique(self.codes, return_index=True)
        if (codes >= start).sum() < len(self.levels) - start:
            raise PhyloformulaError(
                f"This covariance reads each level of {self.name} from its rows, which mm() does not allow. "
                "Compute the matrix, and name it in data2."
            )
        return rows[codes >= start]

    def parameter(self, class_: str, prior: str, lb: float, ub: float, guess: float) -> Parameter:
        """Return a number named as `lambda_sp` in a group term, and as `lambda` in fcor()."""
        if self.owner is not None:
            name, slot = self.owner.name(class_), self.owner.slot(class_)
        elif self.effect is not None:
            naming, coef = self.effect
            name, slot = f"{class_}_{self.name}__{naming.name(coef=coef)}", naming.slot(class_, coef, self.name)
        else:
            name, slot = f"{class_}_{self.name}", Naming().slot(class_, group=self.name)
        return scalar(name, Element(slot, prior, lb, ub, has_own_default=not slot.coef), SECTION, guess)
