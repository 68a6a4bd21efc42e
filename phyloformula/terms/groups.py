"""Group-level effects. A block is the effects that share a grouping and may be correlated.

Blocks belong to the model and not to a predictor, because `|ID|` joins terms across predictors.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix, learn_matrix, variables_of
from phyloformula.covariance.base import Covariance
from phyloformula.covariance.choose import Grouping, build_covariance, covariance_name, covariance_variables
from phyloformula.covariance.source import Source
from phyloformula.errors import listing
from phyloformula.formula import algebra
from phyloformula.formula.groups import GroupSpec
from phyloformula.ops import Array, Floats, Indices, Values
from phyloformula.priors.parameter import Element, Naming, Parameter, Slot, correlation
from phyloformula.rlang.nodes import Node
from phyloformula.rlang.values import as_factor, as_text, sort_text
from phyloformula.terms.base import Context

SECTION = "Multilevel Hyperparameters"


class Part(NamedTuple):
    """One group term's columns in a block."""

    naming: Naming
    matrix: ModelMatrix


class Loading(NamedTuple):
    """Adds `matrix[row] @ effects[codes[row], columns]` to a predictor."""

    naming: Naming
    columns: range
    codes: Indices
    matrix: Floats

    def contribute(self, effects: Array) -> Array:
        parts = [
            ops.take(effects[..., column], self.codes) * self.matrix[:, i] for i, column in enumerate(self.columns)
        ]
        return sum(parts[1:], parts[0])


@dataclass(frozen=True, eq=False)
class Block:
    """Its effects are `values[key]`, of shape (*draws, levels, columns)."""

    key: str
    name: str  # the group in draws and priors
    spec: GroupSpec
    covariance: Covariance
    parts: tuple[Part, ...]
    sd: Parameter
    cor: Parameter | None

    @property
    def levels(self) -> tuple[str, ...]:
        return self.covariance.levels

    @property
    def columns(self) -> list[tuple[Naming, str]]:
        return [(part.naming, coef) for part in self.parts for coef in part.matrix.names]

    @property
    def parameters(self) -> list[Parameter]:
        return [self.sd, *filter(None, [self.cor]), *self.covariance.parameters]

    @property
    def is_tree_shaped(self) -> bool:
        """Whether each row sees one level, and the effects are `factor` times the covariance's process."""
        return True

    def factor(self, values: Values) -> Array:
        """Return the Cholesky factor of the covariance among one level's effects: (*draws, columns, columns)."""
        return values[self.sd.key][..., None] * (values[self.cor.key] if self.cor else np.eye(len(self.columns)))

    def effects_from(self, values: Values, noise: Array) -> Array:
        """Return the effects for standard normal noise of their shape: the plain, non-centred form."""
        return self.covariance.colour(values, noise) @ self.factor(values).mT

    def codes(self, frame: Frame) -> Indices:
        """Return each row's position in `levels`; -1 where it is not there."""
        return pd.Index(self.levels, dtype=object).get_indexer(level_labels(self.spec.members[0], frame))

    def encode(self, frames: Mapping[str, Frame]) -> list[Loading]:
        """`frames` has the rows of each response that is wanted."""
        loadings, start = [], 0
        for naming, matrix in self.parts:
            columns = range(start, start := start + len(matrix.names))
            if naming.resp in frames:
                frame = frames[naming.resp]
                loadings.append(Loading(naming, columns, self.codes(frame), matrix.encode(frame)))
        return loadings


def group_variables(spec: GroupSpec) -> list[Node]:
    """Return the expressions whose missing values drop a row."""
    return variables_of(spec.effects.terms + spec.members) + covariance_variables(spec.options.get("cov"))


def level_labels(member: algebra.Term, frame: Frame) -> np.ndarray:
    labels = as_text(frame[member[0]])
    for variable in member[1:]:
        labels = labels + "_" + as_text(frame[variable])
    return labels


def _learn_levels(spec: GroupSpec, frame: Frame) -> tuple[str, ...]:
    member = spec.members[0]
    if len(member) == 1:
        return tuple(as_factor(frame[member[0]]).categories)
    combinations = pd.DataFrame({i: as_text(frame[variable]) for i, variable in enumerate(member)}).drop_duplicates()
    labels = Counter(level_labels(member, frame)[combinations.index])
    if clashes := [label for label, count in labels.items() if count > 1]:
        raise spec.node.error(
            f"Different combinations in {spec.name} would all be named {listing(clashes)}. Rename a level."
        )
    return tuple(sort_text(labels))


type Written = tuple[GroupSpec, Context]


def learn_blocks(terms: Sequence[Written], frame: Frame, sources: Mapping[str, Source]) -> tuple[Block, ...]:
    """Join the group terms of all predictors into blocks, in brms's order."""
    joined: dict[object, list[tuple[GroupSpec, Context, ModelMatrix]]] = {}
    for position, (spec, context) in enumerate(terms):
        _refuse_unsupported(spec)
        members = joined.setdefault(position if spec.id is None else spec.id, [])
        if members and (members[0][0].members, members[0][0].options, members[0][0].is_correlated) != (
            spec.members,
            spec.options,
            spec.is_correlated,
        ):
            raise spec.node.error(
                f"The terms with the ID '{spec.id}' differ in grouping or covariance. Give them different IDs."
            )
        members.append((spec, context, learn_matrix(spec.effects, context.frame)))
    groups = list(joined.values())
    names = _group_names(groups, sources)
    rank = {name: position for position, name in enumerate(sort_text(set(names)))}
    keys: Counter[str] = Counter()
    blocks = []
    for name, members in sorted(zip(names, groups, strict=True), key=lambda item: rank[item[0]]):
        keys[name] += 1
        blocks.append(_learn_block(name, name if keys[name] == 1 else f"{name}__{keys[name]}", members, frame, sources))
    return tuple(blocks)


def _refuse_unsupported(spec: GroupSpec) -> None:
    for name, node in spec.options.items():
        if name != "cov" and (name, node.text) != ("dist", '"gaussian"'):
            raise node.error(f"The argument '{name}' of a group term is not supported.")
    if len(spec.members) > 1:
        raise spec.node.error("mm() is not supported.")


def _group_names(
    groups: list[list[tuple[GroupSpec, Context, ModelMatrix]]], sources: Mapping[str, Source]
) -> list[str]:
    """Where terms give the same effect to one column, those with a covariance take its name."""

    def repeats(names: list[str]) -> dict[tuple[str, Naming, str], GroupSpec]:
        effects = [
            ((name, context.naming, coef), spec)
            for name, members in zip(names, groups, strict=True)
            for spec, context, matrix in members
            for coef in matrix.names
        ]
        counts = Counter(effect for effect, _ in effects)
        return {effect: spec for effect, spec in effects if counts[effect] > 1}

    specs = [members[0][0] for members in groups]
    shared = {name for name, _, _ in repeats([spec.name for spec in specs])}
    names = [
        f"{spec.name}_{covariance_name(spec.options['cov'], sources)}"
        if spec.name in shared and "cov" in spec.options
        else spec.name
        for spec in specs
    ]
    for (name, _, coef), spec in repeats(names).items():
        raise spec.node.error(f"The effect {coef} is given to {name} twice. Remove one, as in (0 + x|{spec.name}).")
    return names


def _learn_block(
    name: str,
    stem: str,
    members: list[tuple[GroupSpec, Context, ModelMatrix]],
    frame: Frame,
    sources: Mapping[str, Source],
) -> Block:
    spec = members[0][0]
    levels = _learn_levels(spec, frame)
    codes = pd.Index(levels, dtype=object).get_indexer(level_labels(spec.members[0], frame))
    covariance = build_covariance(
        spec.options.get("cov"), Grouping(name, levels, frame, codes, sources, spec.members[0])
    )
    columns = [(context, coef) for _, context, matrix in members for coef in matrix.names]
    labels = [context.naming.name(coef=coef) for context, coef in columns]
    sizes = np.concatenate(
        [np.sqrt(np.mean(matrix.encode(context.frame) ** 2, axis=0)) for _, context, matrix in members]
    )
    spreads = np.array([context.spread for context, _ in columns])
    sd = Parameter(
        f"sd_{stem}",
        (len(columns),),
        elements=tuple(
            Element(context.naming.slot("sd", coef, name), context.scale_prior, lb=0) for context, coef in columns
        ),
        names=tuple(f"sd_{name}__{label}" for label in labels),
        section=SECTION,
        guess=spreads / 2 / np.where(sizes > 0, sizes, 1) / np.sqrt(covariance.typical_variance),
    )
    is_correlated = spec.is_correlated and len(columns) > 1
    cor = correlation(f"L_{stem}", Slot("cor", group=name), f"cor_{name}", labels, SECTION) if is_correlated else None
    return Block(
        f"r_{stem}",
        name,
        spec,
        covariance,
        tuple(Part(context.naming, matrix) for _, context, matrix in members),
        sd,
        cor,
    )
