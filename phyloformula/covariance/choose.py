"""Reads the `cov` argument of a group term."""

from collections.abc import Callable, Mapping

from phyloformula.covariance.base import Covariance
from phyloformula.covariance.brownian import Brownian
from phyloformula.covariance.dense import Dense
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.independent import Independent
from phyloformula.covariance.matched import MatchedCovariance, read_members
from phyloformula.covariance.source import Source
from phyloformula.covariance.sparse import Sparse
from phyloformula.errors import suggestion
from phyloformula.rlang.nodes import Call, Name, Node, walk

__all__ = ["STRUCTURES", "VARIABLES", "Grouping", "build_covariance", "covariance_name", "covariance_variables"]

# Function name, as in `cov = pagel(A)` -> what builds the covariance from that call.
STRUCTURES: dict[str, Callable[[Call, Grouping], Covariance]] = {}
# Function name -> the expressions that its call reads from the data, if there are any.
VARIABLES: dict[str, Callable[[Call], list[Node]]] = {}


def covariance_variables(node: Node | None) -> list[Node]:
    """Return the expressions that a covariance reads from the data, whose missing values drop a row."""
    return VARIABLES[node.name](node) if isinstance(node, Call) and node.name in VARIABLES else []


def covariance_name(node: Node, sources: Mapping[str, Source]) -> str:
    """Return a name that tells this term from others on the same column: its matrices', or else its function's."""
    names = [part.name if isinstance(part, Name) else getattr(part, "value", None) for part in walk(node)]
    found = [str(name) for name in names if name in sources]
    return "_".join(found) or (node.name if isinstance(node, Call) else node.text)


def build_covariance(node: Node | None, grouping: Grouping) -> Covariance:
    if node is None:
        return Independent(grouping.levels)
    if isinstance(node, Call):
        if node.name not in STRUCTURES:
            raise node.error(
                f"The covariance {node.name}() is not supported. {suggestion(node.name, STRUCTURES)} "
                "Or compute the matrix, and name it in data2."
            )
        return STRUCTURES[node.name](node, grouping)
    return named_covariance(node, grouping)


def named_covariance(node: Node, grouping: Grouping) -> MatchedCovariance:
    source = grouping.source(node)
    structure = Sparse if source.graph is not None else Dense if source.vcv is None else Brownian
    return structure(grouping.levels, source, read_members(grouping, source), grouping.name)
