"""Arithmetic on unknowns, such as `a * exp(b * x)`, with the functions that brms's formulas take from Stan."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.columns.matrix import ModelMatrix, learn_matrix
from phyloformula.errors import suggestion
from phyloformula.families.links import LINKS
from phyloformula.formula.algebra import Terms
from phyloformula.ops import Array, Floats
from phyloformula.rlang.nodes import Call, Node, Number, chain, names_in, walk
from phyloformula.rlang.registry import FUNCTIONS as DATA_FUNCTIONS

NOT_AFFINE = 2


def _indicator(condition: Array) -> Array:
    return ops.where(condition, 1.0, 0.0)


def _unary(eager: Callable[..., Array], symbolic: str) -> Callable[[Array], Array]:
    function = ops.either(eager, symbolic)
    return lambda x: function(x)


def _logit(p: Array) -> Array:
    return ops.log(p) - ops.log1p(-p)


_power = ops.either(np.power, "pow")
_erfinv = _unary(special.erfinv, "erfinv")
FUNCTIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(["(", "{", "I"], lambda x: x),
    "+": lambda a, b=None: a if b is None else a + b,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    **dict.fromkeys(["^", "pow"], lambda a, b: _power(a, b)),
    "<": lambda a, b: _indicator(a < b),
    "<=": lambda a, b: _indicator(a <= b),
    ">": lambda a, b: _indicator(a > b),
    ">=": lambda a, b: _indicator(a >= b),
    **{name: _unary(getattr(np, name), name) for name in ["exp", "expm1", "log", "log1p", "log2", "log10", "sqrt"]},
    **{name: _unary(getattr(np, name), name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{
        f"a{name}": _unary(getattr(np, f"arc{name}"), f"arc{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
    **{name: _unary(getattr(special, name), name) for name in ["erf", "erfc"]},
    **dict.fromkeys(["abs", "fabs"], lambda x: ops.absolute(x)),
    **dict.fromkeys(["inv_logit", "plogis", "inv_logit_scaled"], lambda x: ops.sigmoid(x)),
    **dict.fromkeys(["logit", "qlogis", "logit_scaled"], _logit),
    **dict.fromkeys(["Phi", "pnorm"], lambda x: ops.ndtr(x)),
    **dict.fromkeys(["inv_Phi", "qnorm"], lambda p: np.sqrt(2) * _erfinv(2 * p - 1)),
    **dict.fromkeys(["fmax", "pmax"], lambda a, b: ops.maximum(a, b)),
    **dict.fromkeys(["fmin", "pmin"], lambda a, b: ops.minimum(a, b)),
    **dict.fromkeys(["ifelse", "if_else"], lambda test, yes, no: ops.where(ops.absolute(test) > 0, yes, no)),
    "Phi_approx": LINKS["probit_approx"].inverse,
    "cbrt": lambda x: ops.where(x < 0, -1.0, 1.0) * _power(ops.absolute(x), 1 / 3),
    "cloglog": lambda p: ops.log(-ops.log1p(-p)),
    "e": lambda: np.e,
    "exp2": lambda x: ops.exp(np.log(2) * x),
    "fdim": lambda a, b: ops.maximum(a - b, 0.0),
    "hypot": lambda a, b: ops.sqrt(a * a + b * b),
    "int_step": lambda x: _indicator(x > 0),
    "inv": lambda x: 1 / x,
    "inv_cloglog": LINKS["cloglog"].inverse,
    "inv_sqrt": lambda x: 1 / ops.sqrt(x),
    "inv_square": lambda x: 1 / ops.square(x),
    "lgamma": lambda x: ops.gammaln(x),
    "log1m": lambda x: ops.log1p(-x),
    "log1m_exp": lambda x: ops.log1mexp(x),
    "log1m_inv_logit": lambda x: -ops.softplus(x),
    "log1p_exp": lambda x: ops.softplus(x),
    "log_inv_logit": lambda x: -ops.softplus(-x),
    "log_sum_exp": ops.logaddexp,
    "pi": lambda: np.pi,
    "square": lambda x: ops.square(x),
    "step": lambda x: _indicator(x >= 0),
    "tgamma": _unary(special.gamma, "gamma"),
}


@dataclass(frozen=True)
class Arithmetic:
    """An expression, cut into its `unknowns` and the `covariates` that can be computed from the data alone."""

    node: Node
    unknowns: tuple[Node, ...]
    covariates: tuple[Node, ...]

    @classmethod
    def read(cls, node: Node, is_unknown: Callable[[Node], bool]) -> "Arithmetic":
        leaves = list(dict.fromkeys(_leaves(node, is_unknown)))
        covariates = [leaf for leaf in leaves if not is_unknown(leaf) and not isinstance(leaf, Number)]
        return cls(node, tuple(filter(is_unknown, leaves)), tuple(covariates))

    @property
    def variables(self) -> list[Node]:
        return [node for node in self.covariates if names_in(node)]

    def evaluate(self, leaves: Mapping[Node, Array]) -> Array:
        def apply(node: Call, operands: list[Array]) -> Array:
            return FUNCTIONS[node.name](*operands)

        with np.errstate(all="ignore"):
            return _fold(self.node, leaves, np.float64, apply)

    def degree(self, degrees: Mapping[Node, int]) -> int:
        """Given the degrees of some unknowns, return 0 if it is free of them, 1 if affine, else NOT_AFFINE."""
        leaves = {leaf: degrees.get(leaf, 0) for leaf in (*self.unknowns, *self.covariates)}
        return _fold(self.node, leaves, lambda _: 0, _degree)


def _degree(node: Call, degrees: list[int]) -> int:
    if node.name in ("(", "{", "I", "+", "-") or not any(degrees):
        return max(degrees, default=0)
    if node.name == "*" or (node.name == "/" and not degrees[1]):
        return min(sum(degrees), NOT_AFFINE)
    return NOT_AFFINE


def _fold[T](node: Node, leaves: Mapping[Node, T], number: Callable[[float], T], apply: Callable[..., T]) -> T:
    if node in leaves:
        return leaves[node]
    if isinstance(node, Number):
        return number(node.value)
    assert isinstance(node, Call)
    if not node.is_binary:
        return apply(node, [_fold(operand, leaves, number, apply) for operand in node.operands])
    # A long sum is walked in a loop, from the last link that is itself a leaf.
    first, links = chain(node)
    start = max((position + 1 for position, link in enumerate(links) if link in leaves), default=0)
    result = _fold(links[start - 1] if start else first, leaves, number, apply)
    for link in links[start:]:
        result = apply(link, [result, _fold(link.operands[1], leaves, number, apply)])
    return result


def _leaves(root: Node, is_unknown: Callable[[Node], bool]) -> Iterator[Node]:
    def needs_arithmetic(node: Node) -> bool:
        return is_unknown(node) or (isinstance(node, Call) and node.name in FUNCTIONS.keys() - DATA_FUNCTIONS.keys())

    pending = [root]
    while pending:
        node = pending.pop()
        if is_unknown(node) or not any(map(needs_arithmetic, walk(node))):
            yield node
            continue
        assert isinstance(node, Call)
        _check_call(node)
        pending += reversed(node.operands)


def _check_call(node: Call) -> None:
    if node.name not in FUNCTIONS:
        raise node.error(f"{node.name}() cannot be applied to a parameter. {suggestion(node.name, FUNCTIONS)}")
    signature = inspect.signature(FUNCTIONS[node.name])
    required = sum(parameter.default is parameter.empty for parameter in signature.parameters.values())
    if any(name for name, _ in node.arguments) or not required <= len(node.operands) <= len(signature.parameters):
        noun = "argument" if required == 1 else "arguments"
        raise node.error(f"{node.name}() takes {required} unnamed {noun} here.")


@dataclass(frozen=True)
class NumericCovariates:
    """The covariates of an expression as numbers. As in brms, a factor with two levels counts as 0 and 1."""

    matrices: dict[Node, ModelMatrix]

    @classmethod
    def learn(cls, nodes: tuple[Node, ...], frame: Frame) -> "NumericCovariates":
        matrices = {node: learn_matrix(Terms(True, ((node,),)), frame) for node in nodes}
        for node, matrix in matrices.items():
            if len(matrix.names) != 2:
                raise node.error(
                    f"{node} is not one column of numbers. Put it in a parameter's own formula, as in `a ~ {node}`."
                )
        return cls(matrices)

    def encode(self, frame: Frame) -> dict[Node, Floats]:
        return {node: matrix.encode(frame)[:, 1].copy() for node, matrix in self.matrices.items()}
