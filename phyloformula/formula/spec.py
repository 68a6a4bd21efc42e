"""The formulas of a model, as `bf()`, `lf()` and `+` put them together.

A `Spec` is always a tuple of responses, each with a formula for any of its parameters. Its text is R that
parses back to the same `Spec`.
"""

from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Real
from typing import Any

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.rlang.evaluate import constant, option
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, Text, call, is_call, split, unwrap
from phyloformula.rlang.parser import parse

MAIN = "mu"
# Arguments of bf() and lf() that only choose how Stan computes the same model.
STAN_ONLY = ("sparse", "decomp", "loop")
SETTINGS = ("rescor", "mecor")


@dataclass(frozen=True)
class Formula:
    """The right side of the formula for one parameter."""

    right: Node
    is_nonlinear: bool = False
    is_centered: bool | None = None  # by default, all but non-linear parameters are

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
        return self.left.operands[0] if isinstance(self.left, Call) and self.left.name == "|" else self.left

    @property
    def additions(self) -> list[Node]:
        return [] if self.variable is self.left else split(unwrap(self.left.operands[1]), "+")  # type: ignore[attr-defined]

    def __str__(self) -> str:
        main = self.formulas[MAIN]
        parts = [f"{self.left} ~ {main.right}", *(f"{name} = {value!r}" for name, value in self.fixed.items())]
        parts += [f"{name} = {Text(other)}" for name, other in self.equated.items()]
        parts += ["nl = TRUE"] * main.is_nonlinear
        parts += [f"family = {self.family}"] * (self.family is not None)
        others = [
            f"{'nlf' if each.is_nonlinear else 'lf'}({Name(name)} ~ {each.right}{each.options})"
            for name, each in self.formulas.items()
            if name != MAIN
        ]
        return " + ".join([f"bf({', '.join(parts)}{main.options})", *others])


@dataclass(frozen=True)
class Spec:
    """What `bf` returns. Join several with `+`."""

    responses: tuple[ResponseSpec, ...] = ()
    rescor: bool | None = None
    # What lf(), set_nl() or a family add, while there is no response yet to add it to.
    pending: tuple["_Change", ...] = ()
    mecor: bool | None = None

    def __add__(self, other: Any) -> "Spec":
        other = as_spec(other)
        settings = {name: getattr(other, name) for name in SETTINGS if getattr(other, name) is not None}
        if not self.responses:
            return _settle(
                replace(self, responses=other.responses, pending=self.pending + other.pending, **settings), 0
            )
        joined = _settle(replace(self, pending=other.pending, **settings), len(self.responses) - 1)
        return replace(joined, responses=joined.responses + other.responses)

    def __radd__(self, other: Any) -> "Spec":
        return as_spec(other) + self

    def __str__(self) -> str:
        settings = [(name, getattr(self, name)) for name in SETTINGS]
        chosen = [f"set_{name}({str(value).upper()})" for name, value in settings if value is not None]
        return " + ".join([*map(str, self.responses), *(change.text for change in self.pending), *chosen])

    __repr__ = __str__


@dataclass(frozen=True)
class _Change:
    """A change to a response that is named by `resp`, or else stands to the left of the `+`."""

    text: str
    formulas: tuple[tuple[str, Formula], ...] = ()
    family: Any = None
    nonlinear: tuple[str, bool] | None = None  # a parameter, and whether its formula is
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


def _settle(spec: Spec, last: int) -> Spec:
    if not spec.responses:
        return spec
    responses = list(spec.responses)
    for change in spec.pending:
        for position in _targets(change, responses, last):
            responses[position] = change.apply(responses[position])
    return replace(spec, responses=tuple(responses), pending=())


def _targets(change: _Change, responses: list[ResponseSpec], last: int) -> list[int]:
    if change.resp:
        names = [response_name(each.variable) for each in responses]
        if response_name(change.resp) not in names:
            raise PhyloformulaError(
                f"resp = '{change.resp}' names no response before it. {suggestion(change.resp, names)}"
            )
        return [names.index(response_name(change.resp))]
    # The responses of one mvbind() share their formula, and so share what is added to it.
    shared = responses[last].formulas[MAIN].right
    targets = [position for position, each in enumerate(responses) if each.formulas[MAIN].right is shared]
    if change.family is None or len(targets) == len(responses):
        return targets
    if any(each.family is not None and str(each.family) != str(change.family) for each in responses):
        raise PhyloformulaError(
            f"As in brms, `+ {change.family}` would replace the family of every response before it. "
            "Give each response its own, as in bf(y ~ x, family = poisson)."
        )
    return list(range(len(responses)))


def as_spec(formula: Any) -> Spec:
    """Read formula text, a syntax node, a family or the result of `bf`."""
    if isinstance(formula, Spec):
        return formula
    if isinstance(formula, str | Node):
        return _read(parse(formula) if isinstance(formula, str) else formula)
    if hasattr(formula, "log_density"):
        return Spec(pending=(_Change(str(formula), family=formula),))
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


def _parameter_formulas(nodes: list[Node], **settings: Any) -> tuple[tuple[str, Formula], ...]:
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
    return Spec(pending=(_Change(node.text, family=node),))


def _given(node: Call, parameters: list[str], required: int = 0) -> tuple[dict[str, Node], list[Node]]:
    """Bind a call, leaving out what is NULL. The formulas in `flist` join the unnamed ones."""
    bound, rest = node.bind(parameters, required)
    arguments = {name: value for name, value in bound.items() if value.text != "NULL"}
    if (listed := arguments.pop("flist", None)) is not None:
        if not isinstance(listed, Call) or listed.name not in ("list", "c"):
            raise listed.error("'flist' must be a list of formulas, as in list(a ~ 1, b ~ 1).")
        rest += listed.operands
    if "unused" in arguments:
        raise arguments["unused"].error("The argument 'unused' is not supported. Remove it.")
    if not option(arguments, "cmc", True):
        raise arguments["cmc"].error("cmc = FALSE is not supported. Add the dummy columns you want to the data.")
    return arguments, rest


def _right_side(node: Node) -> Node:
    """Return the terms of a one-sided formula."""
    node = unwrap(parse(node.value) if isinstance(node, Text) else node)
    if not isinstance(node, Call) or node.name not in ("~", "acformula") or len(node.operands) != 1:
        raise node.error("Autocorrelation is written as a term of the formula, as in `y ~ x + ar(time, g)`.")
    return node.operands[0] if node.name == "~" else _right_side(node.operands[0])


def _read_bf(node: Call) -> Spec:
    options = ("formula", "family", "nl", "center", "cmc", "autocor", "flist", "unused", *STAN_ONLY)
    named = {name: value for name, value in node.arguments if name is not None and name not in options}
    rest = replace(node, arguments=tuple(each for each in node.arguments if each.name not in named))
    arguments, others = _given(rest, ["formula", "...", *options[1:]], required=1)
    others += [value for value in named.values() if is_call(value, "~")]
    nonlinear, center = option(arguments, "nl", None, bool), option(arguments, "center", None, bool)
    change = _Change(
        node.text,
        _parameter_formulas([each for each in others if not is_call(each, *READERS)]),
        arguments.get("family"),
        None if nonlinear is None else (MAIN, nonlinear),
    )
    first = arguments.get("formula", Name("NULL"))
    if is_call(first, *READERS) or (is_call(first, "+") and is_call(split(first, "+")[0], *READERS)):
        spec = _read(first)
    else:
        left, right = _sides(first)
        right = call("+", right, _right_side(arguments.pop("autocor"))) if "autocor" in arguments else right
        spec = Spec(tuple(ResponseSpec(each, {MAIN: Formula(right)}) for each in _each_response(left)))
    values = {name: value for name, value in named.items() if not is_call(value, "~")}
    responses = tuple(change.apply(_with_settings(each, values, center)) for each in spec.responses)
    added = [_read(each) for each in others if is_call(each, *READERS)]
    added += [_read_acformula(call("acformula", arguments["autocor"]))] if "autocor" in arguments else []
    return reduce(Spec.__add__, added, replace(spec, responses=responses))


def _with_settings(response: ResponseSpec, values: dict[str, Node], center: bool | None) -> ResponseSpec:
    fixed, equated, formulas = dict(response.fixed), dict(response.equated), dict(response.formulas)
    for name, node in values.items():
        value = constant(node)
        if name in formulas:
            raise node.error(f"'{name}' is given more than one formula or value. Keep one.")
        if isinstance(value, float):
            fixed[name] = value
        elif isinstance(value, str):
            equated[name] = value
        else:
            raise node.error(f"bf() has no option '{name}'. To fix a parameter of that name, give it a number.")
    if center is not None:
        formulas[MAIN] = replace(formulas[MAIN], is_centered=center)
    return replace(response, formulas=formulas, fixed=fixed, equated=equated)


def _each_response(left: Node) -> list[Node]:
    variable, *additions = split(left, "|")
    if len(additions) > 1:
        raise additions[1].error("Join the additions to a response with '+', as in `y | se(s) + weights(w)`.")
    variables = variable.operands if isinstance(variable, Call) and variable.name == "mvbind" else [variable]
    return [call("|", each, *additions) if additions else each for each in variables]


def _read_lf(node: Call) -> Spec:
    arguments, nodes = _given(node, ["...", "flist", "resp", "center", "cmc", *STAN_ONLY])
    # As in brms, the formulas after the first of nlf() are linear ones for its parameters.
    count = int(node.name == "nlf")
    formulas = _parameter_formulas(nodes[:count], is_nonlinear=True)
    formulas += _parameter_formulas(nodes[count:], is_centered=option(arguments, "center", None, bool))
    return Spec(pending=(_Change(node.text, formulas, resp=option(arguments, "resp", None, str)),))


def _read_mvbf(node: Call) -> Spec:
    arguments, formulas = _given(node, ["...", "flist", "rescor"])
    return reduce(Spec.__add__, [*map(_read, formulas), Spec(rescor=option(arguments, "rescor", None, bool))])


def _read_set_nl(node: Call) -> Spec:
    arguments, _ = _given(node, ["nl", "dpar", "resp"])
    nonlinear = option(arguments, "dpar", MAIN), option(arguments, "nl", True)
    return Spec(pending=(_Change(node.text, nonlinear=nonlinear, resp=option(arguments, "resp", None, str)),))


def _read_acformula(node: Call) -> Spec:
    arguments, _ = node.bind(["autocor", "resp"], 1)
    autocor = _right_side(arguments["autocor"])
    return Spec(pending=(_Change(node.text, autocor=autocor, resp=option(arguments, "resp", None, str)),))


READERS = {
    **dict.fromkeys(["bf", "brmsformula"], _read_bf),
    **dict.fromkeys(["lf", "nlf"], _read_lf),
    **dict.fromkeys(["mvbf", "mvbrmsformula"], _read_mvbf),
    "set_rescor": lambda node: Spec(rescor=option(node.bind(["rescor"])[0], "rescor", True)),
    "set_mecor": lambda node: Spec(mecor=option(node.bind(["mecor"])[0], "mecor", True)),
    "set_nl": _read_set_nl,
    "acformula": _read_acformula,
}


def _as_call(name: str, formulas: tuple[Any, ...], options: dict[str, Any]) -> Call:
    def literal(value: Any) -> Node:
        if isinstance(value, bool):
            return Name(str(value).upper())
        return Number(float(value)) if isinstance(value, Real) else Text(str(value))

    for each in formulas:
        if not isinstance(each, str | Spec):
            raise PhyloformulaError(f'{name}() takes formulas as text, such as "y ~ x", not {type(each).__name__}.')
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
    if family is not None:
        # As in R, the text "Gamma" and the bare function Gamma have different default links.
        family = Text(family) if isinstance(family, str) else family
        spec = replace(spec, responses=tuple(replace(each, family=family) for each in spec.responses))
    return reduce(Spec.__add__, [each for each in formulas if isinstance(each, Spec)], spec)


def lf(*formulas: str, resp: str | None = None, center: bool | None = None) -> Spec:
    """Linear formulas for parameters, to be added to `bf(...)` with `+`."""
    return _read_lf(_as_call("lf", formulas, {"resp": resp, "center": center}))


def nlf(*formulas: str, resp: str | None = None) -> Spec:
    """A non-linear formula for a parameter, then any linear ones that it uses. Add it to `bf(...)` with `+`."""
    return _read_lf(_as_call("nlf", formulas, {"resp": resp}))


def set_rescor(rescor: bool = True) -> Spec:
    """Say whether the residuals of several responses are correlated. Add it to the formulas with `+`."""
    return Spec(rescor=bool(rescor))
