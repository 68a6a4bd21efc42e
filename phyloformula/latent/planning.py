"""Chooses which solver takes which group effects, and the role of each field in sampling."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.latent.categories import category_sites
from phyloformula.latent.factor_field import FactorField
from phyloformula.latent.field import Field
from phyloformula.latent.joint import Choice
from phyloformula.latent.neighbour_field import NeighbourField
from phyloformula.latent.root_field import root_field
from phyloformula.latent.sparse_field import sparse_field
from phyloformula.latent.tree_field import level_above, process_of, slots_of, tree_field
from phyloformula.ops import Values
from phyloformula.priors.parameter import Naming
from phyloformula.priors.simulate import starting_values
from phyloformula.terms.groups import Block

# The passes hold a matrix for each node, and cost the cube of its size. Past these, effects stay in the plain form.
MOST_EFFECTS = 64
MOST_CELLS = 20_000_000
MOST_RIVALS = 4  # uncorrelated categories, past which one field for all costs more than it gains


def starting_state(design: Design) -> State:
    """Return the predictors at the parameters' guesses, with no group effects."""
    return design.state(design.rows, starting_values(design.parameters, design.priors))


def plan_fields(design: Design) -> list[Field]:
    """Return the fields in the order they are drawn. Blocks that are in none keep the plain form."""
    return _with_roles(design, design.blocks, joint_fields(design, design.blocks))


def integrated_fields(design: Design, blocks: Sequence[Block]) -> list[Field]:
    """Return fields that are exact for these blocks, which must be Gaussian given all else."""
    return _with_roles(design, blocks, joint_fields(design, blocks, must_integrate=True))


def prior_fields(design: Design, blocks: Sequence[Block]) -> list[Field]:
    """Return fields that draw these blocks from their prior, for those that have no quick plain form."""
    guess = starting_state(design)
    required = [block for block in blocks if block.covariance.is_sparse and block.covariance.root is None]
    return [
        *_separate_fields(design, blocks, guess),
        *(sparse_field([block], design, guess.values) for block in required),
    ]


def joint_fields(design: Design, blocks: Sequence[Block], must_integrate: bool = False) -> list[Field]:
    """Return the fields that take several crossed terms at once, or a term that no tree gives."""
    guess = starting_state(design)
    coupling = _coupling(design, guess)
    # Rows with noise of their own are Gaussian only given it, and take as many steps as any others.
    noisy = {
        naming
        for likelihood in design.likelihoods
        if any(parameter.kind == "noise" for parameter in likelihood.parameters)
        for naming in likelihood.predictors
    }
    fields: list[Field] = []
    for own in _acting_together(blocks, coupling):
        layers = _side_by_side(own, coupling)
        is_stepwise = all(block.is_tree_shaped and block.covariance.is_stepwise for block in own)
        if is_stepwise and len(_longest_chain(layers, design, guess.values) if layers else ()) == len(layers):
            continue
        is_gaussian = all(part.naming in coupling and part.naming not in noisy for block in own for part in block.parts)
        choice = Choice(design, own, [guess, _moved_state(design, guess)], is_gaussian)
        fields += filter(None, [choice.best(layers, must_integrate)])
    return fields


def _moved_state(design: Design, guess: State) -> State:
    """Return the predictors with each parameter and effect a little off its guess, to show what depends on them."""
    rng = np.random.default_rng(0)
    effects = {block.key: np.zeros((len(block.levels), len(block.columns))) for block in design.blocks}
    values = {
        key: value + rng.uniform(0.01, 0.02, np.shape(value)) * np.where(value, value, 1e-3)
        for key, value in (effects | dict(guess.values)).items()
    }
    return design.state(design.rows, values)


def _coupling(design: Design, guess: State) -> dict[Naming, Naming]:
    """Name each predictor of a normal form by the form's first. Those of one form can only be integrated together."""
    forms = [likelihood.normal_form(guess) for likelihood in design.likelihoods]
    return {naming: next(iter(form.target)) for form in forms if form for naming in form.target}


def _rivals(design: Design) -> dict[Naming, Naming]:
    """Likewise for the categories of a response, which are best transported together unless they are many."""
    few = [own.predictors for own in category_sites(design) if len(own.predictors) <= MOST_RIVALS]
    return {naming: predictors[0] for predictors in few for naming in predictors}


def _reach(blocks: Sequence[Block], coupling: Mapping[Naming, Naming]) -> set[Naming]:
    return {coupling.get(part.naming, part.naming) for block in blocks for part in block.parts}


def _acting_together(blocks: Sequence[Block], coupling: Mapping[Naming, Naming]) -> list[list[Block]]:
    sets: list[list[Block]] = []
    for block in blocks:
        met = [own for own in sets if _reach(own, coupling) & _reach([block], coupling)]
        sets = [own for own in sets if own not in met] + [[*itertools.chain(*met), block]]
    return sets


def _with_roles(design: Design, blocks: Sequence[Block], joint: Sequence[Field]) -> list[Field]:
    guess, taken = starting_state(design), {block.key for field in joint for block in field.blocks}
    separate = _separate_fields(design, [block for block in blocks if block.key not in taken], guess)
    return _assign_roles([*joint, *separate], design, guess)


def _separate_fields(design: Design, blocks: Sequence[Block], guess: State) -> list[Field]:
    """Return the fields of one tree or square root each, in the order of their claim to lead."""
    rooted = [block for block in blocks if block.is_tree_shaped and block.covariance.root is not None]
    fields: list[Field] = [root_field(block, design) for block in rooted]
    fields += [NeighbourField(block, design=design) for block in blocks if NeighbourField.takes(block)]
    layers = _side_by_side(
        [block for block in blocks if block.covariance.process(guess.values) is not None],
        _coupling(design, guess) | _rivals(design),
    )
    while layers:
        chain = _longest_chain(layers, design, guess.values)
        layers = [layer for layer in layers if layer not in chain]
        field = tree_field(chain, design, guess.values)
        fields.append(FactorField.of(field) if _go_by_factors(field.blocks, design) else field)
    return sorted(fields, key=_claim_to_lead, reverse=True)


def _claim_to_lead(field: Field) -> tuple[bool, int]:
    """Trees come before larger groups: their effects trade places with the intercept, which a leading field follows."""
    covariance = field.blocks[0].covariance
    return covariance.is_stepwise and covariance.is_related, field.shape[0]


def _go_by_factors(blocks: Sequence[Block], design: Design) -> bool:
    """Factors take no account of correlated residuals, so with those the whole covariance is used while it fits."""
    has_rescor = any(len(likelihood.responses) > 1 for likelihood in design.likelihoods)
    return all(block.goes_by_factors for block in blocks) and not (has_rescor and _fit_whole(blocks))


def _fit_one_field(blocks: Sequence[Block]) -> bool:
    return all(block.goes_by_factors for block in blocks) or _fit_whole(blocks)


def _fit_whole(blocks: Sequence[Block]) -> bool:
    effects = len(slots_of(blocks))
    return effects <= MOST_EFFECTS and max(len(block.levels) for block in blocks) * effects**2 <= MOST_CELLS


def _side_by_side(blocks: Sequence[Block], coupling: Mapping[Naming, Naming]) -> list[tuple[Block, ...]]:
    """Put together the blocks with one grouping and covariance that act on the same or coupled predictors."""
    layers: list[tuple[Block, ...]] = []
    for block in blocks:
        if not block.is_tree_shaped or not _fit_one_field([block]):
            continue
        for position, layer in enumerate(layers):
            first = layer[0]
            is_alike = first.spec.members == block.spec.members and first.spec.options.get(
                "cov"
            ) == block.spec.options.get("cov")
            is_shared = not (first.covariance.parameters or block.covariance.parameters)
            overlaps = _reach(layer, coupling) & _reach([block], coupling)
            is_whole = _fit_whole([*layer, block]) and not (first.goes_by_factors or block.goes_by_factors)
            if is_alike and is_shared and overlaps and is_whole:
                layers[position] = (*layer, block)
                break
        else:
            layers.append((block,))
    return layers


def _longest_chain(layers: list[tuple[Block, ...]], design: Design, values: Values) -> list[tuple[Block, ...]]:
    """Return the layers with the most nodes in all, among those where each is nested in the one before."""
    sizes = {layer: len(process_of(layer[0], values).parent) for layer in layers}
    chains: list[list[tuple[Block, ...]]] = []
    for layer in sorted(layers, key=lambda own: (not own[0].covariance.is_related, len(own[0].levels))):
        options = [[layer]] + [
            [*chain, layer]
            for chain in chains
            if not layer[0].covariance.is_related
            and process_of(chain[0][0], values).basis is None
            and {naming for naming, _ in slots_of(layer)} & {naming for naming, _ in slots_of(sum(chain, ()))}
            and _fit_one_field(sum(chain, layer))
            and level_above(layer[0], chain[-1][0], design) is not None
        ]
        chains.append(max(options, key=lambda chain: sum(map(sizes.__getitem__, chain))))
    return max(chains, key=lambda chain: sum(map(sizes.__getitem__, chain)))


def _assign_roles(in_order: list[Field], design: Design, guess: State) -> list[Field]:
    forms = [(likelihood, likelihood.normal_form(guess)) for likelihood in design.likelihoods]
    # Sites that follow the other terms row by row would mislead where a shift of all rows says little.
    claimed = {
        naming for likelihood in design.likelihoods if likelihood.is_blind_to_shifts for naming in likelihood.predictors
    }
    fields = []
    for field in in_order:
        if field.can_lead and (claimed.isdisjoint(field.sizes) or not field.can_trail):
            seen = set(field.sizes)
            exact = [
                (likelihood, form)
                for likelihood, form in forms
                if form is not None and set() < seen.intersection(likelihood.predictors) <= set(form.target)
            ]
            claimed |= seen.union(*(form.target for _, form in exact))
            field = replace(field, role="leading", exact=tuple(likelihood for likelihood, _ in exact))
            if not field.approximated and field.can_integrate:
                field = replace(field, role="integrated")
        fields.append(field)
    order = ["trailing", "leading", "integrated"]
    return sorted(fields[::-1], key=lambda field: order.index(field.role))
