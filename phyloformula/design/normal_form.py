"""A likelihood that is Gaussian in some linear predictors, whose group effects can then be integrated out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from phyloformula import ops
from phyloformula.gaussian.row_matrices import RowMatrices
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Naming

type Pair = tuple[Naming, Naming]


class _ByPair(Mapping[Pair, Array]):
    """Reads the rows' matrices entry by entry. With many responses, that costs far more than using them whole."""

    def __init__(self, namings: Sequence[Naming], matrices: RowMatrices) -> None:
        self.places, self.matrices = {naming: place for place, naming in enumerate(namings)}, matrices

    def __getitem__(self, pair: Pair) -> Array:
        return self.matrices.of_rows(self.matrices.table[..., self.places[pair[0]], self.places[pair[1]]])

    def __iter__(self) -> Iterator[Pair]:
        return itertools.product(self.places, self.places)

    def __len__(self) -> int:
        return len(self.places) ** 2


class NormalForm(NamedTuple):
    """Says that each row's log-likelihood is `-d' precision d / 2`, for `d = target - linear predictor`.

    The precision has zeros for a response that a row lacks, and the target is then any finite number.
    """

    target: dict[Naming, Array]
    precision: Mapping[Pair, Array]

    @classmethod
    def from_matrices(cls, target: dict[Naming, Array], matrices: RowMatrices) -> "NormalForm":
        return cls(target, _ByPair(list(target), matrices))

    def matrices(self, rows: int) -> RowMatrices:
        """Return each row's whole precision, in the order of `target`."""
        if isinstance(self.precision, _ByPair):
            return self.precision.matrices
        entries = [[self.precision[one, other] for other in self.target] for one in self.target]
        return RowMatrices.from_entries(entries, rows)

    def weighted(self, weights: Floats) -> "NormalForm":
        return self.from_matrices(self.target, self.matrices(len(weights)).weighted(weights))

    def errors(self, linear: Mapping[Naming, Array]) -> Array:
        """Return `d`, with shape (*draws, rows, predictors)."""
        return ops.stack([target - linear[naming] for naming, target in self.target.items()])

    def slopes(self, linear: Mapping[Naming, Array], rows: int) -> dict[Naming, Array]:
        """Return the derivative of each row's log-likelihood in each predictor: `precision @ d`."""
        if len(self.target) == 1:
            ((naming, target),) = self.target.items()
            return {naming: self.precision[naming, naming] * (target - linear[naming])}
        stacked = self.matrices(rows).times(self.errors(linear))
        return dict(zip(self.target, ops.unstack(stacked, len(self.target)), strict=True))
