"""The formulas of a model, as `bf()`, `lf()` and `+` put them together.

A `Spec` is always a tuple of responses, each with a formula for any of its parameters. Its text is R that
parses back to the same `Spec`.
"""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, call, is_call, split, unwrap
from phyloformula.rlang.parser import parse

MAIN = "mu"
# Arguments of bf() and lf() that only choose how Stan computes the same model.
STAN_ONLY = ("sparse", "decomp", "loop")


@dataclass(frozen=True)
class Formula:
    """The right side of the formula for one parameter."""

    right: Node
    is_nonlinear: bool = False
    is_centered: bool = True


@dataclass(frozen=True)
class ResponseSpec:
    left: Node  # the response with its additions, as in `y | se(s)`
    formulas: dict[str, Formula]  # by parameter; the response's own formula is under MAIN
    fixed: dict[str, float] = field(default_factory=dict)
    family: Any = None  # R text as a node, or a Family

    @property
    def variable(self) -> Node:
        return self.left.operands[0] if isinstance(self.left, Call) and self.left.name == "|" else self.left

    @property
    def additions(self) -> list[Node]:
        return [] if self.variable is self.left else split(unwrap(self.left.operands[1]), "+")  # type: ignore[attr-defined]

    def __str__(self) -> str:
        main = self.formulas[MAIN]
        parts = [f"{self.left} ~ {main.right}", *(f"{name} = {value!r}" for name, value in self.fixed.items())]
        parts += ["nl = TRUE"] * main.is_nonlinear + ["center = FALSE"] * (not main.is_centered)
        parts += [f"family = {self.family}"] * (self.family is not None)
        others = [
            f"{'nlf' if each.is_nonlinear else 'lf'}({Name(name)} ~ {each.right}"
            f"{', center = FALSE' * (not each.is_centered)})"
            for name, each in self.formulas.items()
            if name != MAIN
        ]
        return " + ".join([f"bf({', '.join(parts)})", *others])


@dataclass(frozen=True)
class Spec:
    """What `bf` returns. Join several with `+`."""

    responses: tuple[ResponseSpec, ...] = ()
    rescor: bool | None = None
    # What lf(), set_nl() or a family add, while there is no response yet to add it to.
    pending: tuple[Any, ...] = ()

    def __add__(self, other: Any) -> "Spec":
        other = as_spec(other)
        rescor = self.rescor if other.rescor is None else other.rescor
        if not self.responses:
            return _settle(Spec(other.responses, rescor, self.pending + other.pending), 0)
        joined = _settle(Spec(self.responses, rescor, other.pending), len(self.responses) - 1)
        return replace(joined, responses=joined.responses + other.responses)

    def __str__(self) -> str:
        rescor = [] if self.rescor is None else [f"set_rescor({str(self.rescor).upper()})"]
        return " + ".join([*map(str, self.responses), *rescor])

    __repr__ = __str__


@dataclass(frozen=True)
class _Change:
    """A change to a response that is named by `resp`, or else stands to the left of the `+`."""

    formulas: tuple[tuple[str, Formula], ...] = ()
    family: Any = None
    nonlinear: bool | None = None
    resp: str | None = None

    def apply(self, response: ResponseSpec) -> ResponseSpec:
        formulas = dict(response.formulas)
        for name, formula in self.formulas:
            if name in formulas or name in response.fixed:
                raise formula.right.error(f"'{name}' is given more than one formula or value. Keep one.")
            formulas[name] = formula
        if self.nonlinear is not None:
            formulas[MAIN] = replace(formulas[MAIN], is_nonlinear=self.nonlinear)
        return replace(response, formulas=formulas, family=response.family if self.family is None else self.family)


def response_name(variable: Node) -> str:
    """Return the name that brms gives a response in a multivariate model."""
    return "".join(character for character in variable.text if character.isalnum())


def _settle(spec: Spec, last: int) -> Spec:
    if not spec.responses:
        return spec
    responses = list(spec.responses)
    for change in spec.pending:
        # The responses of one mvbind() share their formula, and so share what is added to it.
        shared = responses[last].formulas[MAIN].right
        targets = [
            position
            for position, each in enumerate(responses)
            if (response_name(each.variable) == change.resp if change.resp else each.formulas[MAIN].right is shared)
        ]
        if not targets:
            raise PhyloformulaError(f"resp = '{change.resp}' names no response before it. Correct the name.")
        for position in targets:
            responses[position] = change.apply(responses[position])
    return Spec(tuple(responses), spec.rescor)


def as_spec(formula: Any) -> Spec:
    """Read formula text, a syntax node, a family or the result of `bf`."""
    if isinstance(formula, Spec):
        return formula
    if isinstance(formula, str | Node):
        return _read(parse(formula) if isinstance(formula, str) else formula)
    if hasattr(formula, "log_density"):
        return Spec(pending=(_Change(family=formula),))
    raise PhyloformulaError(f"A formula must be text or come from bf(), not {type(formula).__name__}.")


def _sides(node: Node) -> tuple[Node, Node]:
    node = unwrap(parse(node.value) if isinstance(node, Text) else node)
    if isinstance(node, Call) and node.name in ("formula", "as.formula") and len(node.operands) == 1:
        return _sides(node.operands[0])
    if not (isinstance(node, Call) and node.name == "~" and node.is_binary):
        raise node.error("A formula needs a left and a right side, as in `y ~ x`.")
    if is_call(node.operands[0], "~"):
        raise node.error("A formula has one '~'. Pass further formulas to bf().")
    return node.operands[0], node.operands[1]


def _parameter_formulas(nodes: list[Node], **settings: bool) -> tuple[tuple[str, Formula], ...]:
    found = []
    for node in nodes:
        left, right = _sides(node)
        for name in split(left, "+"):
            if not isinstance(name, Name):
                raise name.error(
                    "A parameter's name is needed here, as in `sigma ~ x`. Join responses with bf() + bf()."
                )
            found.append((name.name, Formula(right, **settings)))
    return tuple(found)


def _read(node: Node) -> Spec:
    node = unwrap(node)
    if isinstance(node, Text):
        return as_spec(node.value)
    if (
        not isinstance(node, Call)
        or (node.is_binary and node.name != "+")
        or node.name in ("~", "formula", "as.formula")
    ):
        return _read_bf(call("bf", node))
    if node.is_binary:
        parts = split(node, "+")
        return reduce(Spec.__add__, [_read(parts[0]), *map(_read_added, parts[1:])])
    if node.name not in READERS:
        return _read_bf(call("bf", node))
    return READERS[node.name](node)


def _read_added(node: Node) -> Spec:
    if is_call(node, *READERS, "(", "~"):
        return _read(node)
    return Spec(pending=(_Change(family=node),))


def _read_bf(node: Call) -> Spec:
    options = ("formula", "family", "nl", "center", "cmc", "autocor", "flist", "unused", *STAN_ONLY)
    fixed = {name: value for name, value in node.arguments if name is not None and name not in options}
    rest = replace(node, arguments=tuple(each for each in node.arguments if each.name not in fixed))
    arguments, others = rest.bind(["formula", "...", *options[1:]], required=1)
    for name in ("autocor", "flist", "unused"):
        if name in arguments and arguments[name].text != "NULL":
            raise arguments[name].error(f"The argument '{name}' of bf() is not supported. Write it in the formula.")
    if not option(arguments, "cmc", True):
        raise arguments["cmc"].error("cmc = FALSE is not supported. Add the dummy columns you want to the data.")
    others += [value for value in fixed.values() if is_call(value, "~")]
    values = {name: option(fixed, name, 0.0) for name, value in fixed.items() if not is_call(value, "~")}
    if is_call(arguments["formula"], "bf", "brmsformula"):
        responses = _read(arguments["formula"]).responses
    else:
        left, right = _sides(arguments["formula"])
        responses = tuple(ResponseSpec(each, {MAIN: Formula(right)}) for each in _each_response(left))
    is_centered = option(arguments, "center", True)
    change = _Change(
        _parameter_formulas([each for each in others if not is_call(each, *READERS)]),
        arguments.get("family") if str(arguments.get("family")) != "NULL" else None,
        option(arguments, "nl", None, bool),
    )
    updated = []
    for each in responses:
        main = replace(each.formulas[MAIN], is_centered=is_centered and each.formulas[MAIN].is_centered)
        updated.append(change.apply(replace(each, formulas={**each.formulas, MAIN: main}, fixed=each.fixed | values)))
    return reduce(Spec.__add__, [_read(each) for each in others if is_call(each, *READERS)], Spec(tuple(updated)))


def _each_response(left: Node) -> list[Node]:
    variable, *additions = split(left, "|")
    if len(additions) > 1:
        raise additions[1].error("Join the additions to a response with '+', as in `y | se(s) + weights(w)`.")
    variables = variable.operands if isinstance(variable, Call) and variable.name == "mvbind" else [variable]
    return [call("|", each, *additions) if additions else each for each in variables]


def _read_lf(node: Call) -> Spec:
    arguments, formulas = node.bind(["...", "resp", "center", *STAN_ONLY])
    settings = {"is_nonlinear": node.name == "nlf", "is_centered": option(arguments, "center", True)}
    return Spec(
        pending=(_Change(_parameter_formulas(formulas, **settings), resp=option(arguments, "resp", None, str)),)
    )


def _read_mvbf(node: Call) -> Spec:
    arguments, formulas = node.bind(["...", "rescor"])
    return reduce(Spec.__add__, map(_read, formulas), Spec(rescor=option(arguments, "rescor", None, bool)))


def _read_set_nl(node: Call) -> Spec:
    arguments, _ = node.bind(["nl", "...", "resp"])
    return Spec(pending=(_Change(nonlinear=option(arguments, "nl", True), resp=option(arguments, "resp", None, str)),))


READERS = {
    **dict.fromkeys(["bf", "brmsformula"], _read_bf),
    **dict.fromkeys(["lf", "nlf"], _read_lf),
    **dict.fromkeys(["mvbf", "mvbrmsformula"], _read_mvbf),
    "set_rescor": lambda node: Spec(rescor=option(node.bind(["rescor"])[0], "rescor", True)),
    "set_nl": _read_set_nl,
}


def _as_call(name: str, formulas: tuple[Any, ...], options: dict[str, Any]) -> Call:
    def literal(value: Any) -> Node:
        if isinstance(value, bool):
            return Name(str(value).upper())
        return Number(float(value)) if isinstance(value, int | float) else Text(str(value))

    arguments = [Argument(None, parse(str(each))) for each in formulas]
    arguments += [Argument(key, literal(value)) for key, value in options.items() if value is not None]
    return Call(Name(name), tuple(arguments))


def bf(formula: str | Spec, *formulas: str | Spec, family: Any = None, nl: bool | None = None, **options: Any) -> Spec:
    """Describe one response: its formula, formulas for its other parameters, and its family.

    Parameters
    ----------
    formula
        The response's formula, such as `"y ~ x + (1|g)"`.
    formulas
        Formulas for distributional or non-linear parameters, such as `"sigma ~ x"`.
    family
        This response's family, if it differs from the model's.
    nl
        Read `formula` as arithmetic on the parameters that `formulas` define.
    options
        `center=False` puts the intercept in class `b`. Any other keyword fixes a parameter, as in `nu=4`.
    """
    texts = tuple(each for each in formulas if not isinstance(each, Spec))
    spec = _read_bf(_as_call("bf", (formula, *texts), {"nl": nl, **options}))
    family = parse(family) if isinstance(family, str) else family
    added = [each for each in formulas if isinstance(each, Spec)]
    return reduce(Spec.__add__, [*added, Spec(pending=(_Change(family=family),))], spec)


def lf(*formulas: str, resp: str | None = None, center: bool | None = None) -> Spec:
    """Linear formulas for parameters, to be added to `bf(...)` with `+`."""
    return _read_lf(_as_call("lf", formulas, {"resp": resp, "center": center}))


def nlf(*formulas: str, resp: str | None = None) -> Spec:
    """Non-linear formulas for parameters, to be added to `bf(...)` with `+`."""
    return _read_lf(_as_call("nlf", formulas, {"resp": resp}))


def set_rescor(rescor: bool = True) -> Spec:
    """Say whether the residuals of several responses are correlated. Add it to the formulas with `+`."""
    return Spec(rescor=bool(rescor))
