"""Group terms: `(1 + x | ID | gr(g, cov = A))` and its shorter forms."""

from dataclasses import dataclass, field

from phyloformula.formula.algebra import Term, Terms, expand, term_label
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Call, Name, Node, chain, is_call, unwrap

GROUP_OPTIONS = {
    "gr": ["...", "by", "cor", "id", "pw", "cov", "dist", "rank"],
    "mm": ["...", "weights", "scale", "by", "cor", "id", "pw", "cov", "dist"],
}


@dataclass(frozen=True)
class GroupSpec:
    """One group term, for one grouping."""

    node: Node
    effects: Terms
    # The variables whose combinations are the levels: one tuple, or under mm() one for each membership.
    members: tuple[Term, ...]
    is_correlated: bool
    id: str | None
    options: dict[str, Node] = field(default_factory=dict)  # by, cov, dist, weights, ...

    @property
    def name(self) -> str:
        labels = [
            ":".join(variable.name if isinstance(variable, Name) else variable.text for variable in term)
            for term in self.members
        ]
        return labels[0] if len(labels) == 1 else "mm" + "".join(labels)


def is_group_term(node: Node) -> bool:
    return is_call(node, "|", "||")


def read_group_term(node: Node) -> list[GroupSpec]:
    """Return one spec for each grouping that the term names: two for `(1|g/h)`."""
    left, bars = chain(node, "|", "||")
    if not bars or len(bars) > 2 or (len(bars) == 2 and any(bar.name == "||" for bar in bars)):
        raise node.error("Write a group term in parentheses, as (x|g), (x||g) or (x|ID|g).")
    effects = expand(left)
    if not effects.terms and not effects.has_intercept:
        raise left.error("This group term has no effects. Write 1 for an intercept.")
    shared_id = bars[0].operands[1].text.strip('"') if len(bars) == 2 else None
    specs = []
    groupings = expand(bars[-1].operands[1]).terms
    if shared_id is not None and len(groupings) > 1:
        raise node.error("An ID joins effects of one grouping. Write a term with its own ID for each.")
    for grouping in groupings:
        members, options = _read_grouping(grouping)
        own_id = options.pop("id", None)
        id = shared_id if own_id is None or own_id.text == "NA" else own_id.text.strip('"')
        is_correlated = option(options, "cor", True) and bars[-1].name == "|"
        options.pop("cor", None)
        specs.append(GroupSpec(node, effects, members, is_correlated, id, options))
    if not specs:
        raise node.error("A grouping variable is needed after the bar, as in (1|g).")
    return specs


def _read_grouping(grouping: Term) -> tuple[tuple[Term, ...], dict[str, Node]]:
    wrappers = [variable for variable in grouping if isinstance(variable, Call) and variable.name in GROUP_OPTIONS]
    if not wrappers:
        return (grouping,), {}
    wrapper = wrappers[0]
    if len(grouping) > 1:
        raise wrapper.error(f"{wrapper.name}() cannot be part of {term_label(grouping)}. Put the ':' inside it.")
    options, variables = wrapper.bind(GROUP_OPTIONS[wrapper.name])
    if wrapper.name == "gr" and len(variables) != 1:
        raise wrapper.error("gr() takes one grouping variable. Name its other arguments, as in gr(g, cov = A).")
    if wrapper.name == "mm" and len(variables) < 2:
        raise wrapper.error("mm() needs at least two grouping variables.")
    members = []
    for variable in variables:
        terms = expand(variable).terms
        if len(terms) != 1:
            raise variable.error(f"{wrapper.name}() takes a variable or an interaction such as g:h. Split this term.")
        members.append(terms[0])
    defaults = ("NULL", '"gaussian"')
    return tuple(members), {name: unwrap(value) for name, value in options.items() if value.text not in defaults}
