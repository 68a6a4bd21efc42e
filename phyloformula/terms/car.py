"""`car(W, gr, type)`: a group term on neighbouring areas, under the names that brms gives its parameters."""

from dataclasses import replace

from phyloformula.covariance.car import SECTION, SIGNATURE
from phyloformula.formula.algebra import Terms, expand
from phyloformula.formula.groups import GroupSpec
from phyloformula.rlang.nodes import Call, Node, is_call
from phyloformula.terms.groups import Block


def is_car_term(node: Node) -> bool:
    return is_call(node, "car")


def read_car_term(node: Node) -> GroupSpec:
    assert isinstance(node, Call)
    column = node.bind(SIGNATURE, 1)[0].get("gr")
    groupings = () if column is None or column.text == "NA" else expand(column).terms
    if len(groupings) != 1 or len(groupings[0]) != 1:
        raise node.error("car() matches areas by label. Name the column that has them, as in car(W, gr = district).")
    return GroupSpec(node, Terms(True, ()), groupings, False, None, {"cov": node})


def with_car_names(block: Block) -> Block:
    naming, (element,) = block.parts[0].naming, block.sd.elements
    name, element = naming.name("sdcar"), replace(element, slot=naming.slot("sdcar"))
    sd = replace(block.sd, key=name, names=(name,), elements=(element,), section=SECTION)
    return replace(block, sd=sd, numbered_as=naming.name("rcar"))
