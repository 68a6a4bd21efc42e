"""Chooses which solver takes which group effects, and the role of each field in sampling."""

from dataclasses import replace

from phyloformula.covariance.independent import Independent
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.latent.field import Field
from phyloformula.latent.tree_field import level_above, process_of, slots_of, tree_field
from phyloformula.ops import Values
from phyloformula.priors.simulate import starting_values
from phyloformula.terms.groups import Block

# The passes cost the cube of this at each node, so wider blocks stay in the plain form.
MOST_EFFECTS = 12


def starting_state(design: Design) -> State:
    """Return the predictors at the parameters' guesses, with no group effects."""
    return design.state(design.rows, starting_values(design.parameters, design.priors))


def plan_fields(design: Design) -> list[Field]:
    """Return the fields in the order they are drawn. Blocks that are in none keep the plain form."""
    guess = starting_state(design)
    layers = _side_by_side(design, guess)
    fields = []
    while layers:
        chain = _longest_chain(layers, design, guess.values)
        layers = [layer for layer in layers if layer not in chain]
        fields.append(tree_field(chain, design, guess.values))
    return _assign_roles(sorted(fields, key=lambda field: -field.shape[0]), design, guess)


def _side_by_side(design: Design, guess: State) -> list[tuple[Block, ...]]:
    # Predictors of one normal form, such as responses with correlated residuals, can only be integrated together.
    forms, values = [each.normal_form(guess) for each in design.likelihoods], guess.values
    coupling = {naming: next(iter(form.target)) for form in forms if form for naming in form.target}
    layers: list[tuple[Block, ...]] = []
    for block in design.blocks:
        if not block.is_tree_shaped or len(block.columns) > MOST_EFFECTS or block.covariance.process(values) is None:
            continue
        reach = {coupling.get(naming, naming) for naming, _ in block.columns}
        for position, layer in enumerate(layers):
            first = layer[0]
            is_alike = (first.spec.members, first.spec.options.get("cov")) == (
                block.spec.members,
                block.spec.options.get("cov"),
            )
            is_shared = not (first.covariance.parameters or block.covariance.parameters)
            overlaps = any(coupling.get(naming, naming) in reach for naming, _ in slots_of(layer))
            if is_alike and is_shared and overlaps and len(slots_of([*layer, block])) <= MOST_EFFECTS:
                layers[position] = (*layer, block)
                break
        else:
            layers.append((block,))
    return layers


def _longest_chain(layers: list[tuple[Block, ...]], design: Design, values: Values) -> list[tuple[Block, ...]]:
    """Return the layers with the most nodes in all, among those where each is nested in the one before."""
    sizes = {layer: len(process_of(layer[0], values).parent) for layer in layers}
    chains: list[list[tuple[Block, ...]]] = []
    for layer in sorted(layers, key=lambda each: (isinstance(each[0].covariance, Independent), len(each[0].levels))):
        options = [[layer]] + [
            [*chain, layer]
            for chain in chains
            if isinstance(layer[0].covariance, Independent)
            and process_of(chain[0][0], values).basis is None
            and {naming for naming, _ in slots_of(layer)} & {naming for naming, _ in slots_of(sum(chain, ()))}
            and len(slots_of(sum(chain, layer))) <= MOST_EFFECTS
            and level_above(layer[0], chain[-1][0], design) is not None
        ]
        chains.append(max(options, key=lambda chain: sum(map(sizes.__getitem__, chain))))
    return max(chains, key=lambda chain: sum(map(sizes.__getitem__, chain)))


def _assign_roles(largest_first: list[Field], design: Design, guess: State) -> list[Field]:
    forms = [(likelihood, likelihood.normal_form(guess)) for likelihood in design.likelihoods]
    # Sites that follow the other terms row by row would mislead where a shift of all rows says little.
    claimed = {naming for each in design.likelihoods if each.is_blind_to_shifts for naming in each.predictors}
    fields = []
    for field in largest_first:
        if claimed.isdisjoint(field.sizes):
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
