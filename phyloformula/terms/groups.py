"""Group-level effects. A block is the effects that share a grouping and may be correlated.

Blocks belong to the model and not to a predictor, because `|ID|` joins terms across predictors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import Coding, ModelMatrix, variables_of
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import covariance_variables
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import Source
from phyloformula.families.additions import one_column
from phyloformula.formula.groups import GroupSpec
from phyloformula.gaussian import passes
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Naming, Parameter
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call, Node
from phyloformula.terms.group_scales import Strata, Tails, strata_variables
from phyloformula.terms.levels import level_labels, member_codes
from phyloformula.terms.low_rank import MOST_WHOLE, Factors
from phyloformula.terms.placeholder_columns import Placeholder, recode


class Membership(Coding):
    """One of the variables in `mmc()`."""

    def encode(self, frame: Frame) -> Floats:
        return one_column(self.node, frame)[:, None]


class BlockPart(NamedTuple):
    """One group term's columns in a block."""

    naming: Naming
    matrix: ModelMatrix

    def of_member(self, member: int) -> ModelMatrix:
        """Return the columns for one membership, in which each `mmc()` is its variable for that membership."""

        def own(coding: Coding) -> Coding:
            if isinstance(coding, Placeholder) and isinstance(coding.node, Call):
                return Membership(coding.node.operands[member], coding.suffixes)
            return coding

        return recode(self.matrix, own)


class Loading(NamedTuple):
    """Adds `matrix[row] @ effects[codes[row], columns]` to a predictor."""

    naming: Naming
    columns: range
    codes: Indices
    matrix: Floats

    def contribute(self, effects: Array) -> Array:
        return self.from_columns({column: effects[..., column] for column in self.columns})

    def from_columns(self, effects: Sequence[Array] | Mapping[int, Array]) -> Array:
        parts = [ops.take(effects[column], self.codes) * self.matrix[:, i] for i, column in enumerate(self.columns)]
        return sum(parts[1:], parts[0])


@dataclass(frozen=True, eq=False)
class Block:
    """Effects that share a grouping and may be correlated: `values[key]`, of shape (*draws, levels, columns)."""

    key: str
    name: str  # the group in draws and priors
    spec: GroupSpec
    covariance: Covariance
    parts: tuple[BlockPart, ...]
    sd: Parameter
    cors: tuple[Parameter, ...]  # none, or one for each stratum
    strata: Strata | None = None  # under by=; `sd` then lists the columns of one stratum after another
    tails: Tails | None = None  # under dist = "student"
    factors: Factors | None = None  # under rank=; the correlations then follow from them
    numbered_as: str = ""  # the name of effects that brms numbers, as `rcar[1]`, and does not label

    @property
    def levels(self) -> tuple[str, ...]:
        return self.covariance.levels

    @property
    def columns(self) -> list[tuple[Naming, str]]:
        return [(part.naming, coef) for part in self.parts for coef in part.matrix.names]

    @property
    def cor(self) -> Parameter | None:
        """The correlations among the columns, where all levels share them."""
        return self.cors[0] if self.cors and self.strata is None else None

    @property
    def parameters(self) -> list[Parameter]:
        factors, tails = (owner.parameters if owner else () for owner in (self.factors, self.tails))
        return [self.sd, *factors, *self.cors, *tails, *self.covariance.parameters]

    @property
    def goes_by_factors(self) -> bool:
        """Whether it has so many effects that the sampler should use its factors, and not their whole covariance."""
        return self.factors is not None and len(self.columns) > MOST_WHOLE

    @property
    def effect_count(self) -> int:
        return len(self.levels) * len(self.columns)

    @property
    def has_one_factor(self) -> bool:
        """Whether the effects are `factor` times the covariance's process, the same for every level."""
        return self.strata is None and self.tails is None

    @property
    def is_tree_shaped(self) -> bool:
        """Whether it has one factor, and each row sees one level."""
        return self.has_one_factor and len(self.spec.members) == 1

    def factor(self, values: Values, stratum: int | None = None) -> Array:
        """Return the Cholesky factor of the covariance among one level's effects: (*draws, columns, columns).

        Under `by=`, it needs a stratum. For Student effects, it is their scale.
        """
        size = len(self.columns)
        if stratum is None and self.strata is not None:
            raise self.spec.node.error("This needs one standard deviation for the term, but `by` gives it several.")
        start = size * (stratum or 0)
        sd = values[self.sd.key][..., start : start + size, None]
        return sd * (values[self.cors[stratum or 0].key] if self.cors else np.eye(size))

    def factors_at(self, values: Values, levels: Indices) -> Array:
        """Return these levels' factors, with shape (*draws, levels or 1, columns, columns)."""
        strata = self.sd.shape[0] // len(self.columns)
        factors = ops.stack([self.factor(values, stratum) for stratum in range(strata)], axis=-3)
        if self.strata is not None:
            factors = ops.take(factors, self.strata.codes[levels], -3)
        return factors if self.tails is None else factors * ops.take(values[self.tails.key], levels)[..., None, None]

    def level_factors(self, values: Values, rng: np.random.Generator) -> Floats:
        """Return each level's factor, (draws, levels or 1, columns, columns), drawing any new level's Student scale."""
        factors = replace(self, tails=None).factors_at(values, np.arange(len(self.levels)))
        if self.tails is None:
            return factors
        if self.tails.key not in values and self.covariance.is_related:
            raise self.spec.node.error(
                f"New levels need the draws {self.tails.key}[...], which are absent. Refit here."
            )
        return factors * self.tails.extended_scales(values, len(self.levels), rng)[..., None, None]

    def scaled(self, values: Values, standard: Array) -> Array:
        """Return the effects from columns that are independent, each with the block's covariance among levels."""
        if self.strata is None:
            effects = standard @ self.factor(values).mT
        else:
            masks = self.strata.codes == np.arange(len(self.strata.suffixes))[:, None]
            effects = sum(
                standard @ self.factor(values, i).mT * mask[:, None] for i, mask in enumerate(masks.astype(float))
            )
        return effects if self.tails is None else effects * values[self.tails.key][..., None]

    def effects_from(self, values: Values, noise: Array) -> Array:
        """Return the effects for standard normal noise of their shape: the plain, non-centred form."""
        return self.scaled(values, self.covariance.colour(values, noise))

    def step_shape(self, values: Values) -> tuple[int, int]:
        """Return the shape of the noise that `effects_from_steps` takes."""
        if self.covariance.root is not None:
            return self.covariance.root.size, len(self.columns)
        process = self.covariance.process(values) if self.covariance.is_related else None
        return len(self.levels) if process is None else len(process.parent), len(self.columns)

    def effects_from_steps(self, values: Values, noise: Array) -> Array:
        """Like `effects_from`, but with noise for each branch of a tree, so that the time is linear in its size."""
        if self.covariance.root is not None:
            return self.scaled(values, self.covariance.root.apply(noise))
        process = self.covariance.process(values) if self.covariance.is_related else None
        if process is None:
            return self.effects_from(values, noise)
        nothing = np.zeros((len(process.parent), 1))
        tree = passes.TreeGaussian(
            process.parent, process.scale[..., None, None], process.carry, nothing[..., None], nothing
        )
        nodes = [passes.transport(tree, noise[..., column, None])[0] for column in range(len(self.columns))]
        standard = ops.take(ops.concatenate(nodes), process.levels, -2)
        return self.scaled(
            values, standard if process.basis is None else ops.apply_matrix(process.basis, standard.mT).mT
        )

    def labels(self, frame: Frame) -> np.ndarray:
        """Return the label of each row's level; under mm(), those of one membership after another."""
        return np.concatenate([level_labels(member, frame) for member in self.spec.members])

    def codes(self, frame: Frame) -> Indices:
        """Return each row's position in `levels`, for its first membership; -1 where it is not there."""
        return member_codes(self.spec, self.levels, frame)[0]

    def grouping(self, levels: tuple[str, ...], frame: Frame, sources: Mapping[str, Source]) -> Grouping:
        codes = member_codes(self.spec, levels, frame)[0]
        return Grouping(self.name, levels, frame, codes, sources, self.spec.members[0])

    def extended(self, levels: tuple[str, ...], frame: Frame, sources: Mapping[str, Source]) -> "Block":
        """Return this block over `levels`: its own, then new ones that `frame` has."""
        covariance = self.covariance.extended(self.grouping(levels, frame, sources))
        return replace(self, covariance=covariance, strata=self.strata and self.strata.extended(levels, frame))

    def encode(self, frames: Mapping[str, Frame]) -> list[Loading]:
        """Return the loadings in `frames`, which has the rows of each response that is wanted."""
        loadings, start = [], 0
        for part in self.parts:
            columns = range(start, start + len(part.matrix.names))
            start = columns.stop
            if (frame := frames.get(part.naming.resp)) is None:
                continue
            weights = _membership_weights(self.spec, frame)
            for member, codes in enumerate(member_codes(self.spec, self.levels, frame)):
                matrix = part.of_member(member).encode(frame) * weights[:, member, None]
                loadings.append(Loading(part.naming, columns, codes, matrix))
        return loadings


def group_variables(spec: GroupSpec) -> list[Node]:
    """Return the expressions whose missing values drop a row."""
    nodes = [
        operand
        for node in variables_of(spec.effects.terms + spec.members)
        for operand in (node.operands if isinstance(node, Call) and node.name == "mmc" else [node])
    ]
    nodes += [*filter(None, [spec.options.get("weights")]), *strata_variables(spec)]
    return nodes + covariance_variables(spec.options.get("cov"))


def _membership_weights(spec: GroupSpec, frame: Frame) -> Floats:
    count, node = len(spec.members), spec.options.get("weights")
    if node is None:
        return np.full((len(frame), count), 1 / count)
    weights = frame.numbers(node)
    if weights.shape[1:] != (count,):
        raise node.error(f"mm() needs a column of weights for each of its {count} memberships, as in cbind(w1, w2).")
    if not option(spec.options, "scale", True):
        return weights
    if (wrong := (weights < 0).any(axis=1) | (weights.sum(axis=1) == 0)).any():
        raise node.error(
            f"Negative or all-zero weights cannot be scaled. Correct {frame.describe(wrong)}, or add scale = FALSE."
        )
    return weights / weights.sum(axis=1, keepdims=True)
