"""Reads a choice of family: a name, R text such as `cumulative(probit)`, or keywords."""

from typing import Any

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.base import FAMILIES, Family
from phyloformula.rlang.evaluate import CONSTANTS, constant
from phyloformula.rlang.nodes import Call, Name, Node, Text, unwrap
from phyloformula.rlang.parser import parse

ALIASES = {"normal": "gaussian", "zi_": "zero_inflated_", "hu_": "hurdle_"}


def family(name: str, link: str | None = None, **options: Any) -> Family:
    """Return a family with links other than its defaults.

    Parameters
    ----------
    name
        brms's name, in any letter case.
    link
        The link of the mean.
    options
        `link_sigma=` and the like for other parameters, and the family's own options.
    """
    by_folded = {known.casefold(): known for known in FAMILIES}
    folded = str(name).casefold()
    folded = ALIASES.get(folded) or ALIASES.get(folded[:3], folded[:3]) + folded[3:]
    if folded not in by_folded:
        raise PhyloformulaError(f"The family '{name}' is not supported. {suggestion(str(name), FAMILIES)}")
    chosen = FAMILIES[by_folded[folded]]()
    links = {key.removeprefix("link_"): value for key, value in options.items() if key.startswith("link_")}
    links |= {} if link is None else {"mu": link}
    allowed = {dpar.name: dpar.links for dpar in chosen.dpars}
    for dpar, each in links.items():
        if dpar not in allowed:
            raise PhyloformulaError(f"The family {chosen.name} has no parameter '{dpar}'. {suggestion(dpar, allowed)}")
        if each not in allowed[dpar]:
            raise PhyloformulaError(
                f"'{each}' is not a link for {dpar} in {chosen.name}. Use {listing(allowed[dpar])}."
            )
    return chosen.with_links(links).with_options(
        {key: value for key, value in options.items() if not key.startswith("link_")}
    )


def _word(node: Node) -> Any:
    """R lets a link be written bare, as in `binomial(probit)`."""
    if node.text in ("1 / mu^2",):
        return "1/mu^2"
    return node.name if isinstance(node, Name) and node.name not in CONSTANTS else constant(node)


def as_family(choice: Any) -> Family:
    if isinstance(choice, Family):
        return choice
    if not isinstance(choice, str | Node):
        raise PhyloformulaError(
            f'`family` must be a name such as "poisson", or pf.family(...), not {type(choice).__name__}.'
        )
    node = unwrap(parse(choice) if isinstance(choice, str) else choice)
    if isinstance(node, Text):
        return as_family(node.value)
    if not isinstance(node, Call) or node.name == "::":
        return family(node.operands[-1].text if isinstance(node, Call) else node.text)
    named = {name: _word(value) for name, value in node.arguments if name is not None}
    positional = [_word(value) for name, value in node.arguments if name is None]
    if node.name not in ("brmsfamily", "c"):
        positional.insert(0, node.name)
    elif "family" in named:
        positional.insert(0, named.pop("family"))
    if not 1 <= len(positional) <= 2 - ("link" in named) or "name" in named:
        raise node.error("A family takes its link first, and other arguments by name.")
    return family(*positional, **named)
