"""R's contrasts: how a factor's levels become one column fewer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.ops import Floats
from phyloformula.rlang.evaluate import Scope, constant
from phyloformula.rlang.factors import level_position
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, call, is_call
from phyloformula.rlang.values import as_text

MOST_ORDERED_LEVELS = 95  # as in R
CODED = "coded"


class Contrasts(NamedTuple):
    suffixes: tuple[str, ...]  # of the columns' names
    matrix: Floats | None = None  # (levels, columns); None if each column marks the level that it is named for


def _numbered(matrix: Floats) -> Contrasts:
    return Contrasts(tuple(str(column + 1) for column in range(matrix.shape[1])), matrix)


def _treatment(levels: tuple[str, ...], base: int = 0) -> Contrasts:
    return Contrasts(levels[:base] + levels[base + 1 :])


def _sum(levels: tuple[str, ...]) -> Contrasts:
    return _numbered(np.vstack([np.eye(len(levels) - 1), -np.ones(len(levels) - 1)]))


def _helmert(levels: tuple[str, ...]) -> Contrasts:
    return _numbered((np.diag(np.arange(len(levels))) - np.tri(len(levels), k=-1).T)[:, 1:])


def _polynomial(levels: tuple[str, ...]) -> Contrasts:
    size = len(levels)
    limits.refuse_above(MOST_ORDERED_LEVELS, size, "Levels of an ordered factor", "Use it as a number.")
    # Orthogonalising each power against the lower ones stays accurate where a Vandermonde matrix does not.
    basis = np.full((size, size), size**-0.5)
    for degree in range(1, size):
        column = np.linspace(-1, 1, size) * basis[:, degree - 1]
        column -= basis[:, :degree] @ (column @ basis[:, :degree])
        basis[:, degree] = column / np.linalg.norm(column)
    return Contrasts((".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, size)))[: size - 1], basis[:, 1:])


KINDS: dict[str, Callable[[tuple[str, ...]], Contrasts]] = {
    "treatment": _treatment,
    "sum": _sum,
    "helmert": _helmert,
    "poly": _polynomial,
    "sas": lambda levels: _treatment(levels, len(levels) - 1),
}


def with_coding(factor: Node, levels: list[str], contrasts: Contrasts) -> Call:
    """Write the contrasts that R attached to a factor into a formula: `C(f, coded(c("a", "b"), `1` = c(1, -1)))`."""
    assert contrasts.matrix is not None
    columns = [call("c", *map(Number, column)) for column in contrasts.matrix.T.tolist()]
    arguments = Argument(None, call("c", *map(Text, levels))), *map(Argument, contrasts.suffixes, columns)
    return call("C", factor, Call(Name(CODED), arguments))


def variable_label(node: Node) -> str:
    """Return what the names of a variable's columns start with. As in R, attached contrasts do not show in it."""
    is_coded = isinstance(node, Call) and node.name == "C" and any(is_call(operand, CODED) for operand in node.operands)
    return node.operands[0].text if isinstance(node, Call) and is_coded else node.text


def _coded(node: Call, levels: tuple[str, ...]) -> Contrasts:
    columns = {name: constant(value) for name, value in node.arguments}
    written = columns.pop(None, None)
    if not isinstance(written, list) or sorted(written) != sorted(levels):
        raise node.error(f"These contrasts are for other levels than {listing(levels)}. Use contr.sum or the like.")
    if not columns or any(
        np.shape(column) != (len(levels),) or np.array(column).dtype != float for column in columns.values()
    ):
        raise node.error("Each contrast needs a name, and one number for each level.")
    return Contrasts(tuple(map(str, columns)), np.array(list(columns.values())).T[list(map(written.index, levels))])


def contrasts_of(node: Node, levels: tuple[str, ...], is_ordered: bool) -> Contrasts:
    """Return the contrasts that `C(f, contr.sum)` or formulae's `C(f, Treatment("b"))` names, or else R's default."""
    arguments = node.bind(["x", "contr", "base", "levels"])[0] if isinstance(node, Call) and is_call(node, "C") else {}
    chosen, base = arguments.get("contr"), arguments.get("base")
    if isinstance(chosen, Call) and chosen.name == CODED:
        return _coded(chosen, levels)
    name = "poly" if is_ordered and base is None else "treatment"
    if chosen is not None:
        name = (chosen.name if isinstance(chosen, Call) else chosen.text).strip('"').removeprefix("contr.").lower()
        if name not in KINDS:
            raise chosen.error(
                f"These contrasts are not known. {suggestion(name, (f'contr.{kind}' for kind in KINDS))}"
            )
        if isinstance(chosen, Call):
            base = chosen.bind(["reference"] if chosen.name == "Treatment" else [])[0].get("reference", base)
    if base is None:
        return KINDS[name](levels)
    if name != "treatment":
        raise base.error("Only treatment contrasts have a reference level. Remove it.")
    reference = Scope().evaluate(base)
    if reference is not None and chosen is not None and is_call(chosen, "Treatment"):
        reference = as_text(reference)  # To formulae a number is a level, and to R a position.
    try:
        return _treatment(levels, level_position(np.array([np.nan]) if reference is None else reference, list(levels)))
    except PhyloformulaError as error:
        raise base.error(str(error)) from None
