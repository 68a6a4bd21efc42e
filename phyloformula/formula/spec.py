"""The formulas of a model, as `bf()`, `lf()` and `+` put them together.

A `Spec` is always a tuple of responses, each with a formula for any of its parameters. Its text is R that
parses back to the same `Spec`.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.rlang.nodes import Name, Node, Text, call, split, unwrap
from phyloformula.rlang.parser import parse

MAIN = "mu"
SETTINGS = ("rescor", "mecor")


@dataclass(frozen=True)
class Formula:
    """The right side of the formula for one parameter."""

    right: Node
    is_nonlinear: bool = False
    is_centered: bool | None = None  # None centres every predictor but those of non-linear parameters

    @property
    def options(self) -> str:
        return "" if self.is_centered is None else f", center = {str(self.is_centered).upper()}"


@dataclass(frozen=True)
class ResponseSpec:
    left: Node  # the response with its additions, as in `y | se(s)`
    formulas: dict[str, Formula]  # by parameter; the response's own formula is under MAIN
    fixed: dict[str, float] = field(default_factory=dict)
    family: Any = None  # R text as a node, or a Family
    equated: dict[str, str] = field(default_factory=dict)  # parameter -> the one that it repeats

    @property
    def variable(self) -> Node:
        return split(self.left, "|")[0]

    @property
    def additions(self) -> list[Node]:
        return [addition for added in split(self.left, "|")[1:] for addition in split(unwrap(added), "+")]

    def __str__(self) -> str:
        main = self.formulas[MAIN]
        parts = [f"{self.left} ~ {main.right}", *(f"{name} = {value!r}" for name, value in self.fixed.items())]
        parts += [f"{name} = {Text(other)}" for name, other in self.equated.items()]
        if main.is_nonlinear:
            parts.append("nl = TRUE")
        if self.family is not None:
            parts.append(f"family = {self.family}")
        others = [
            f"{'nlf' if formula.is_nonlinear else 'lf'}({Name(name)} ~ {formula.right}{formula.options})"
            for name, formula in self.formulas.items()
            if name != MAIN
        ]
        return " + ".join([f"bf({', '.join(parts)}{main.options})", *others])


@dataclass(frozen=True)
class Spec:
    """What `bf` returns. Join several with `+`."""

    responses: tuple[ResponseSpec, ...] = ()
    rescor: bool | None = None
    # What lf(), set_nl() or a family add, while there is no response yet to add it to.
    pending: tuple["Change", ...] = ()
    mecor: bool | None = None

    def __add__(self, other: Any) -> "Spec":
        other = as_spec(other)
        settings = {name: getattr(other, name) for name in SETTINGS if getattr(other, name) is not None}
        if not self.responses:
            return _apply_pending(
                replace(self, responses=other.responses, pending=self.pending + other.pending, **settings), 0
            )
        joined = _apply_pending(replace(self, pending=other.pending, **settings), len(self.responses) - 1)
        return replace(joined, responses=joined.responses + other.responses)

    def __radd__(self, other: Any) -> "Spec":
        return as_spec(other) + self

    def __str__(self) -> str:
        settings = [(name, getattr(self, name)) for name in SETTINGS]
        chosen = [f"set_{name}({str(value).upper()})" for name, value in settings if value is not None]
        return " + ".join([*map(str, self.responses), *(change.text for change in self.pending), *chosen])

    __repr__ = __str__


@dataclass(frozen=True)
class Change:
    """What `lf()`, `set_nl()` or a family adds to a response: the one named `resp`, or the one before the `+`."""

    text: str
    formulas: tuple[tuple[str, Formula], ...] = ()
    family: Any = None
    nonlinear: tuple[str, bool] | None = None  # a parameter, and whether its formula is non-linear
    autocor: Node | None = None
    resp: str | None = None

    def apply(self, response: ResponseSpec) -> ResponseSpec:
        formulas = dict(response.formulas)
        for name, formula in self.formulas:
            if name in (*formulas, *response.fixed, *response.equated):
                raise formula.right.error(f"'{name}' is given more than one formula or value. Keep one.")
            formulas[name] = formula
        if self.nonlinear is not None:
            name, is_nonlinear = self.nonlinear
            if name not in formulas:
                raise PhyloformulaError(f"'{name}' has no formula to make non-linear. {suggestion(name, formulas)}")
            formulas[name] = replace(formulas[name], is_nonlinear=is_nonlinear)
        if self.autocor is not None:
            formulas[MAIN] = replace(formulas[MAIN], right=call("+", formulas[MAIN].right, self.autocor))
        return replace(response, formulas=formulas, family=response.family if self.family is None else self.family)


def response_name(variable: Node | str) -> str:
    """Return the name that brms gives a response in a multivariate model."""
    return "".join(character for character in str(variable) if character.isalnum())


def _apply_pending(spec: Spec, last: int) -> Spec:
    """Apply the pending changes. `last` is the position of the response to the left of the `+`."""
    if not spec.responses:
        return spec
    responses = list(spec.responses)
    for change in spec.pending:
        for position in _targets(change, responses, last):
            responses[position] = change.apply(responses[position])
    return replace(spec, responses=tuple(responses), pending=())


def _targets(change: Change, responses: list[ResponseSpec], last: int) -> list[int]:
    """Return the positions of the responses that a change applies to."""
    if change.resp:
        names = [response_name(response.variable) for response in responses]
        if response_name(change.resp) not in names:
            raise PhyloformulaError(
                f"resp = '{change.resp}' names no response before it. {suggestion(change.resp, names)}"
            )
        return [names.index(response_name(change.resp))]
    # The responses of one mvbind() share their formula, and so share what is added to it.
    written = [split(response.formulas[MAIN].right, "+")[0] for response in responses]
    targets = [position for position, first_term in enumerate(written) if first_term is written[last]]
    if change.family is None or len(targets) == len(responses):
        return targets
    if any(response.family is not None and str(response.family) != str(change.family) for response in responses):
        raise PhyloformulaError(
            f"As in brms, `+ {change.family}` would replace the family of every response before it. "
            "Give each response its own, as in bf(y ~ x, family = poisson)."
        )
    return list(range(len(responses)))


def as_spec(formula: Any) -> Spec:
    """Read formula text, a syntax node, a family or the result of `bf`."""
    from phyloformula.formula.reading import read_spec  # which builds on this module

    if isinstance(formula, Spec):
        return formula
    if isinstance(formula, str | Node):
        return read_spec(parse(formula) if isinstance(formula, str) else formula)
    if hasattr(formula, "log_density"):
        return Spec(pending=(Change(str(formula), family=formula),))
    raise PhyloformulaError(f"A formula must be text or come from bf(), not {type(formula).__name__}.")
