"""Reads a choice of family: a name, R text such as `cumulative(probit)`, or keywords."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.families.base import FAMILIES, Family
from phyloformula.families.mixture import Mixture
from phyloformula.rlang.evaluate import CONSTANTS, constant
from phyloformula.rlang.nodes import Call, Name, Node, Text, is_call, unwrap
from phyloformula.rlang.parser import parse

ALIASES = {"normal": "gaussian", "inverse_gaussian": "inverse.gaussian", "zi_": "zero_inflated_", "hu_": "hurdle_"}
# R's own function has the inverse link, while brms gives the family of that name the log link.
R_LINKS = {"Gamma": "inverse"}
MOST_COMPONENTS = 100


def family(name: str, link: str | None = None, **options: Any) -> Family:
    """Return a family with links other than its defaults.

    Parameters
    ----------
    name
        brms's name, in any letter case.
    link
        The link of the mean.
    options
        `link_sigma=` and the like for other parameters, and the family's own options: `threshold=` or `refcat=`.
    """
    by_folded = {known.casefold(): known for known in FAMILIES}
    folded = str(name).casefold()
    if folded not in by_folded:
        folded = ALIASES.get(folded) or ALIASES.get(folded[:3], folded[:3]) + folded[3:]
    if folded == "mixture":
        raise PhyloformulaError('A mixture needs its components, as in pf.mixture("gaussian", "gaussian").')
    if folded not in by_folded:
        raise PhyloformulaError(
            f"The family '{name}' is not supported. {suggestion(str(name), FAMILIES)} "
            "A family of your own must be defined, as a subclass of pf.Family, before it is named or loaded."
        )
    links = {} if link is None else {"mu": link}
    links |= {key.removeprefix("link_"): value for key, value in options.items() if key.startswith("link_")}
    others = {key: value for key, value in options.items() if not key.startswith("link_")}
    return FAMILIES[by_folded[folded]]().with_links(links).with_options(others)


def mixture(*families: Any, nmix: int | Sequence[int] = 1, order: str | bool | None = None) -> Family:
    """Return a mixture of families, whose parameters are numbered: `mu1`, `sigma1`, `theta1`, `mu2`, ...

    Parameters
    ----------
    families
        Anything that `family=` accepts.
    nmix
        How many times each family is repeated.
    order
        `"mu"` tells the components apart by ordering their intercepts, and `"none"` leaves that to the priors.
        By default they are ordered if they are all the same family.
    """
    repeats = np.asarray(nmix)
    if repeats.dtype.kind not in "if" or repeats.size not in (1, len(families)) or not (repeats // 1 == repeats).all():
        raise PhyloformulaError("`nmix` must be one whole number, or one for each family.")
    counts = np.broadcast_to(repeats.ravel(), len(families))
    limits.refuse_above(MOST_COMPONENTS, counts.sum(), "Components of a mixture", "Use fewer.")
    if counts.sum() < 2 or (counts < 1).any():
        raise PhyloformulaError("A mixture needs at least two components. Give several families, or nmix=2.")
    parts = tuple(as_family(choice) for choice, count in zip(families, counts, strict=True) for _ in range(int(count)))
    for part in parts:
        if part.kind in ("category", "composition") or isinstance(part, Mixture):
            raise PhyloformulaError(f"The family {part.name} is not supported in a mixture.")
    if len({(part.kind, part.required_additions) for part in parts}) > 1:
        raise PhyloformulaError(
            f"{listing(dict.fromkeys(part.name for part in parts))} are for different kinds of response. "
            "Mix only continuous families, or only counts."
        )
    if order not in (None, "mu", "none", True, False):
        raise PhyloformulaError(f"`order` must be 'mu' or 'none', not {order!r}.")
    is_ordered = len({part.name for part in parts}) == 1 if order is None else order in ("mu", True)
    return Mixture(components=parts, is_ordered=is_ordered)


def as_family(choice: Any) -> Family:
    """Read anything that `family=` accepts for one response. A syntax node is read as R would."""
    if isinstance(choice, type) and issubclass(choice, Family):
        return choice()
    if isinstance(choice, Family):
        return choice
    if not isinstance(choice, str | Node):
        raise PhyloformulaError(
            f'`family` must be a name such as "poisson", or pf.family(...), not {type(choice).__name__}.'
        )
    node = unwrap(parse(choice) if isinstance(choice, str) else choice)
    if isinstance(node, Text):
        return as_family(node.value)
    if isinstance(node, Call) and node.name != "::":
        return _from_mixture_call(node) if node.name == "mixture" else _from_call(node)
    name = node.operands[-1].text if isinstance(node, Call) else node.text
    return family(name, None if isinstance(choice, str) else R_LINKS.get(name))


def _word(node: Node) -> Any:
    """Return an argument's value. A bare name is text, since R lets a link be written as in `binomial(probit)`."""
    if node.text.replace(" ", "") == "1/mu^2":
        return "1/mu^2"
    if node.text == "NA":
        return np.nan
    return node.name if isinstance(node, Name) and node.name not in CONSTANTS else constant(node)


def _from_call(node: Call) -> Family:
    if node.name == "custom_family":
        raise node.error("custom_family() needs Stan code, which is not supported. Subclass pf.Family instead.")
    named = {name: _word(value) for name, value in node.arguments if name is not None}
    positional = [_word(value) for name, value in node.arguments if name is None]
    if node.name not in ("brmsfamily", "c"):
        positional.insert(0, node.name)
    elif "family" in named:
        positional.insert(0, named.pop("family"))
    if not 1 <= len(positional) <= (1 if "link" in named else 2) or "name" in named:
        raise node.error("A family takes its link first, and other arguments by name.")
    if len(positional) == 1:
        named.setdefault("link", R_LINKS.get(node.name))
    return family(*positional, **named)


def _from_mixture_call(node: Call) -> Family:
    arguments, components = node.bind(["...", "flist", "nmix", "order"])
    listed = arguments.pop("flist", None)
    if isinstance(listed, Call) and is_call(listed, "list"):
        components = [*components, *listed.operands]
    elif listed is not None and listed.text != "NULL":
        raise listed.error("`flist` must be list(...) of families.")
    return mixture(*components, **{name: constant(value) for name, value in arguments.items()})
