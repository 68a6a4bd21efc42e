"""Joins the group terms of all predictors into blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix, variables_of
from phyloformula.covariance.choose import build_covariance, covariance_name, covariance_variables
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import Source
from phyloformula.formula.groups import GroupSpec
from phyloformula.ops import Floats
from phyloformula.priors.parameter import Element, Naming, Parameter, Slot, correlation
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call, is_call, walk
from phyloformula.rlang.values import sort_text
from phyloformula.terms.base import KINDS, Context
from phyloformula.terms.car import is_car_term, with_car_names
from phyloformula.terms.group_scales import SECTION, Strata, Tails
from phyloformula.terms.groups import Block, BlockPart
from phyloformula.terms.levels import learn_levels, member_codes
from phyloformula.terms.low_rank import learn_factors, read_rank
from phyloformula.terms.placeholder_columns import learn_with_placeholders

type Written = tuple[GroupSpec, Context]
type Member = tuple[GroupSpec, Context, ModelMatrix]


def require_supported(spec: GroupSpec) -> GroupSpec:
    if "pw" in spec.options:
        raise spec.options["pw"].error("The argument 'pw' of a group term is not supported. Remove it.")
    if option(spec.options, "dist", "gaussian") not in ("gaussian", "student"):
        raise spec.options["dist"].error("""'dist' must be "gaussian" or "student".""")
    if len(spec.members) > 1 and covariance_variables(spec.options.get("cov")):
        raise spec.options["cov"].error("Under mm(), a covariance cannot read the data. Name a matrix in data2.")
    for variable in variables_of(spec.effects.terms):
        for node in walk(variable):
            if not isinstance(node, Call):
                continue
            if node.name in KINDS:
                raise node.error(f"{node.name}() is not supported inside a group term. Use the variable itself there.")
            if node.name == "mmc" and (len(spec.members) == 1 or len(node.operands) != len(spec.members)):
                raise node.error(
                    "mmc() needs one variable for each membership of mm(), as in (mmc(x1, x2)|mm(g1, g2))."
                )
    return spec


def learn_blocks(terms: Sequence[Written], frame: Frame, sources: Mapping[str, Source]) -> tuple[Block, ...]:
    """Return the blocks in brms's order."""
    groups = _join_by_id(terms)
    names = _group_names(groups, sources)
    rank = {name: position for position, name in enumerate(sort_text(set(names)))}
    modelled = Counter(
        name for name, members in zip(names, groups, strict=True) if isinstance(members[0][0].options.get("cov"), Call)
    )
    keys: Counter[str] = Counter()
    tails: dict[str, Tails] = {}
    blocks = []
    for name, members in sorted(zip(names, groups, strict=True), key=lambda item: rank[item[0]]):
        keys[name] += 1
        spec, context, matrix = members[0]
        levels = learn_levels(spec, frame)
        effect = (context.naming, matrix.names[0]) if modelled[name] > 1 else None
        codes = member_codes(spec, levels, frame)[0]
        grouping = Grouping(name, levels, frame, codes, sources, spec.members[0], effect=effect)
        grouping = replace(grouping, owner=context.naming) if is_car_term(spec.node) else grouping
        # As in brms, the Student terms of one group share their degrees of freedom and each level's scale.
        is_student = option(spec.options, "dist", "gaussian") == "student"
        own_tails = tails.setdefault(name, Tails.learn(name, levels)) if is_student else None
        blocks.append(_learn_block(name if keys[name] == 1 else f"{name}__{keys[name]}", members, grouping, own_tails))
    return tuple(blocks)


def _join_by_id(terms: Sequence[Written]) -> list[list[Member]]:
    joined: dict[object, list[Member]] = {}
    for position, (spec, context) in enumerate(terms):
        members = joined.setdefault(position if spec.id is None else spec.id, [])
        first = members[0][0] if members else spec
        if (first.members, first.options, first.is_correlated) != (spec.members, spec.options, spec.is_correlated):
            raise spec.node.error(
                f"The terms with the ID '{spec.id}' differ in grouping or covariance. Give them different IDs."
            )
        matrix = learn_with_placeholders(spec.effects, context.frame, lambda node: is_call(node, "mmc"))
        members.append((spec, context, matrix))
    return list(joined.values())


def _group_names(groups: list[list[Member]], sources: Mapping[str, Source]) -> list[str]:
    """Name each block's group. Where terms give one column the same effect, those with a covariance add its name."""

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
    if repeated := repeats(names):
        (name, _, coef), spec = next(iter(repeated.items()))
        raise spec.node.error(f"The effect {coef} is given to {name} twice. Remove one, as in (0 + x|{spec.name}).")
    return names


def _learn_block(stem: str, members: list[Member], grouping: Grouping, tails: Tails | None) -> Block:
    spec, name = members[0][0], grouping.name
    covariance = build_covariance(spec.options.get("cov"), grouping)
    strata = Strata.learn(spec, grouping.levels, grouping.frame) if "by" in spec.options else None
    columns = [(context, coef) for _, context, matrix in members for coef in matrix.names]
    labels = [
        [context.naming.name(coef=coef) + suffix for context, coef in columns]
        for suffix in (strata.suffixes if strata else [""])
    ]
    sizes = np.concatenate(
        [np.sqrt(np.mean(matrix.encode(context.frame) ** 2, axis=0)) for _, context, matrix in members]
    )
    guess = np.array([context.spread for context, _ in columns]) / 2 / np.where(sizes > 0, sizes, 1)
    elements = tuple(
        Element(context.naming.slot("sd", coef, name), context.scale_prior, lb=0) for context, coef in columns
    )
    sd = Parameter(
        f"sd_{stem}",
        (len(labels) * len(columns),),
        elements=elements * len(labels),
        names=tuple(f"sd_{name}__{label}" for stratum in labels for label in stratum),
        section=SECTION,
        guess=np.tile(guess / np.sqrt(covariance.typical_variance), len(labels)),
    )
    cors = tuple(
        correlation(
            f"L_{stem}_{number}" if strata else f"L_{stem}", Slot("cor", group=name), f"cor_{name}", stratum, SECTION
        )
        for number, stratum in enumerate(labels if spec.is_correlated and len(columns) > 1 else [], start=1)
    )
    factors = None
    if "rank" in spec.options:
        rank = read_rank(spec, len(columns))
        factors = learn_factors(stem, name, labels[0], rank, _rough_effects(members, grouping.levels))
        cors = (factors.implied(cors[0]),)
    parts = tuple(BlockPart(context.naming, matrix) for _, context, matrix in members)
    block = Block(f"r_{stem}", name, spec, covariance, parts, sd, cors, strata, tails, factors)
    return with_car_names(block) if is_car_term(spec.node) else block


def _rough_effects(members: list[Member], levels: tuple[str, ...]) -> Floats:
    """Return, for each level and column, the sum of the covariate times the centred response."""
    columns = []
    for spec, context, matrix in members:
        response = context.response if context.working is None else context.working
        centred = np.zeros(len(context.frame)) if response is None else np.nan_to_num(response - np.nanmean(response))
        codes = member_codes(spec, levels, context.frame)[0]
        columns += [np.bincount(codes, centred * column, len(levels)) for column in matrix.encode(context.frame).T]
    return np.column_stack(columns)
