"""Models, and their formulas, families and priors."""

from dataclasses import replace

from phyloformula.families.base import FAMILIES
from phyloformula.families.choose import R_LINKS, as_family
from phyloformula.formula.reading import STAN_ONLY
from phyloformula.formula.spec import as_spec
from phyloformula.priors.user import ADDRESS, Prior, as_priors
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text, is_call, unwrap
from phyloformula.rlang.tokens import tokenize
from phyloformula.translation.arguments import ORDER, SETTINGS, attach_covariances, brm_arguments, family_and_link
from phyloformula.translation.effects import FOLDER, OPTIONS, nodes_in
from phyloformula.translation.expressions import CONSTANTS, Translator, named_only, refusal, rule
from phyloformula.translation.python import Value, invoke, literal, mapping, quote, sequence
from phyloformula.translation.rules.files import file_key, fit_path
from phyloformula.translation.syntax import plain

# Two have a capital, since base R has functions gamma() and beta().
FAMILY_FUNCTIONS = tuple({"gamma": "Gamma", "beta": "Beta"}.get(name, name) for name in FAMILIES)
UPDATE_ORDER = "object formula. newdata recompile"


def as_written(node: Node) -> str:
    """Return a formula's own text, on one line and without its comments."""
    source = node.place.source[node.place.start : node.place.end]
    text, end = "", 0
    for token in tokenize(source):
        if token.kind not in ("comment", "newline", "end"):
            text += (" " if token.place.start > end else "") + source[token.place.start : token.place.end]
            end = token.place.end
    return text or node.text


@rule("~")
def _formula(translate: Translator, node: Call) -> Value:
    for part in nodes_in(node):
        if isinstance(part, Call) and isinstance(part.function, Name) and part.name in translate.session.functions:
            raise refusal(f"The formula calls the script's own {part.name}(). Compute that column first.")
    return Value(quote(as_written(node)), "formula")


@rule("formula as.formula")
def _as_formula(translate: Translator, node: Call) -> Value:
    value = translate(node.bind(["object" if node.name == "as.formula" else "x"], required=1)[0].popitem()[1])
    if value.shape == "fit":
        return Value(f"{value.at()}.model.formula", "formula", "object")
    return replace(value, shape="formula", constant=None)


@rule("bf brmsformula lf nlf")
def _bf(translate: Translator, node: Call) -> Value:
    formulas: list[Value] = []
    options = {}
    for name, argument in node.arguments:
        if name in STAN_ONLY or argument.text in ("", "NULL"):
            continue
        value = family(translate, argument) if name == "family" else translate(argument)
        if name in (None, "formula") or (is_call(argument, "~") and name != "autocor"):
            formulas.insert(0 if name == "formula" else len(formulas), value)
        else:
            options[name] = value
    if not formulas:
        raise refusal(f"{node.name}() needs a formula.")
    spelled_out = [argument for argument in node.arguments if argument.name != "family"]
    if all(is_call(value, "~") or value.text in CONSTANTS for _, value in spelled_out):
        as_spec(replace(node, arguments=tuple(spelled_out)))
    return Value(
        invoke("pf.bf" if node.name == "brmsformula" else f"pf.{node.name}", *formulas, **options), "formula", "object"
    )


@rule("set_rescor")
def _set_rescor(translate: Translator, node: Call) -> Value:
    return Value(invoke("pf.set_rescor", *map(translate.data, node.bind(["rescor"])[0].values())), "formula", "object")


@rule("mvbf mvbrmsformula")
def _mvbf(translate: Translator, node: Call) -> Value:
    options, formulas = node.bind(["...", "rescor"])
    if not formulas:
        raise refusal(f"{node.name}() needs formulas.")
    added = [Call(Name("bf"), (Argument(None, formula),)) if is_call(formula, "~") else formula for formula in formulas]
    added += [Call(Name("set_rescor"), (Argument(None, value),)) for value in options.values()]
    total = added[0]
    for addition in added[1:]:
        total = Call(Name("+"), (Argument(None, total), Argument(None, addition)))
    return translate(total)


def family(translate: Translator, node: Node) -> Value:
    """Translate what stands where a family is expected, which may be the bare name of its function."""
    node = family_and_link(plain(node))
    if isinstance(node, Call) and node.name in ("list", "c"):
        return Value(sequence(family(translate, operand) for operand in node.operands), "list", "family")
    is_bare = isinstance(node, Name) and node.name not in (*translate.session.variables, *translate.locals)
    if isinstance(node, Text):
        as_family(node)
        return Value(quote(node.value), "family")
    if (is_bare and node.text in FAMILY_FUNCTIONS) or is_call(node, "::"):
        node = Call(node, ())
    if isinstance(node, Call) and node.name not in ("$", "[[", "[", "if", "ifelse", *translate.session.functions):
        return _family_call(translate, node)
    return translate(node)


@rule(" ".join([*FAMILY_FUNCTIONS, "brmsfamily", "mixture"]))
def _family_call(translate: Translator, node: Call) -> Value:
    variables = [
        operand
        for operand in node.operands
        if isinstance(operand, Name) and operand.name in translate.session.variables
    ]
    values = {variable.text: translate(variable) for variable in variables}
    if any(value.constant is None or value.shape != "scalar" for value in values.values()):
        raise refusal(f"The arguments of {node.name}() are only translated when they are spelled out.")
    given = [
        Argument(name, Text(str(values[value.text].constant)) if value in variables else value)
        for name, value in node.arguments
    ]
    if node.name in R_LINKS and not given:  # the name alone would mean brms's link
        given = [Argument("link", Text(R_LINKS[node.name]))]
    node = Call(Name(node.name), tuple(given))
    as_family(node)
    if (
        not node.arguments
        or node.name not in FAMILY_FUNCTIONS
        or any(isinstance(operand, Call) for operand in node.operands)
    ):
        return Value(quote(node.text if node.arguments else node.name), "family")
    options = {
        name or "link": CONSTANTS.get(value.text) or literal(getattr(value, "value", value.text))
        for name, value in given
    }
    return Value(invoke("pf.family", quote(node.name), **options), "family")


def _prior_code(prior: Prior) -> str:
    slot = prior.slot
    address = {name: quote(getattr(slot, name)) for name in ADDRESS[1:] if getattr(slot, name)}
    bounds = {name: literal(value) for name, value in (("lb", prior.lb), ("ub", prior.ub)) if value is not None}
    return invoke("pf.prior", quote(prior.dist), quote(slot.class_), **address, **bounds)


@rule("prior prior_ set_prior prior_string empty_prior")
def _prior(translate: Translator, node: Call) -> Value:
    evaluated = [
        value
        for name, value in node.arguments
        if not is_call(value, "~") and (node.name != "prior" or name in ("lb", "ub"))
    ]
    names = {part.name for value in evaluated for part in nodes_in(value) if isinstance(part, Name)}
    if not names & {*translate.session.variables, *translate.locals}:
        priors = [_prior_code(prior) for prior in as_priors(node)]
        return Value(priors[0] if len(priors) == 1 else sequence(priors), "prior")
    if node.name == "prior" or len(evaluated) < len(node.arguments):
        raise refusal(f"{node.name}() is only translated when it is spelled out. Use set_prior().")
    bound, _ = node.bind(["prior", *ADDRESS, "lb", "ub"], required=1)
    values = {"class_" if name == "class" else name: translate.data(value) for name, value in bound.items()}
    function = "pf.prior" if all(value.shape == "scalar" for value in values.values()) else "r.priors"
    return Value(invoke(function, values.pop("prior"), **values), "prior")


def _model_arguments(translate: Translator, bound: dict[str, Node]) -> tuple[list[Value], dict[str, object]]:
    """Return the formula, if there is one, and the other arguments that describe the model."""
    translate.session.depend_on(OPTIONS)
    formula = [translate(bound["formula"])] if "formula" in bound else []
    if formula and is_call(unwrap(bound["formula"]), "~"):
        as_spec(bound["formula"])
    named: dict[str, object] = {name: translate.data(bound[name]) for name in ("data", "newdata") if name in bound}
    if "family" in bound:
        named["family"] = chosen = family(translate, bound["family"])
        if chosen.shape == "list" and formula:
            formula = [Value(invoke("r.families", formula[0], named.pop("family")), "formula")]
    named |= {name: translate(bound[name]) for name in ("prior", "data2") if name in bound}
    if "cov_ranef" in bound:
        formula, named["data2"] = _old_covariances(translate, bound, formula)
    if isinstance(data2 := named.get("data2"), Value) and data2.content != "vcv":
        named["data2"] = invoke("r.by_row_names", data2)
    return formula, named


def _old_covariances(translate: Translator, bound: dict[str, Node], formula: list[Value]) -> tuple[list[Value], Value]:
    lists = [bound["cov_ranef"], bound.get("data2", Call(Name("list"), ()))]
    if not formula or not all(is_call(listed, "list") for listed in lists):
        raise refusal("cov_ranef is only translated when it, data2 and the formula are spelled out.")
    old, data2 = (named_only(listed, listed.arguments) for listed in lists)  # type: ignore[arg-type, attr-defined]
    names = {}
    for group, matrix in old.items():
        name = matrix.name if isinstance(matrix, Name) else group
        while data2.setdefault(name, matrix) != matrix:
            name += "_"
        names[group] = name
    written = unwrap(bound["formula"])
    if is_call(written, "~") and all(
        attach_covariances(written, {group: name}) != written for group, name in names.items()
    ):
        code = quote(attach_covariances(written, names).text)
    else:
        code = invoke("r.cov_ranef", formula[0], mapping({group: quote(name) for group, name in names.items()}))
    return [Value(code, "formula")], translate(Call(Name("list"), tuple(Argument(*pair) for pair in data2.items())))


def _settings(translate: Translator, bound: dict[str, Node]) -> dict[str, object]:
    named: dict[str, object] = {name: translate.data(value) for name, value in bound.items() if name in SETTINGS}
    if "seed" not in named and translate.session.seed is not None:
        named["seed"] = translate.session.seed
    if "file" in bound:
        translate.session.depend_on(FOLDER)
        path = translate.data(bound["file"])
        named["file"] = fit_path(path)
        translate.session.saved_fits |= {file_key(path), f"{file_key(path)}.rds"}
    return named


@rule("brm brm_multiple")
def _brm(translate: Translator, node: Call) -> Value:
    bound = brm_arguments(node)
    if bound.get("empty", Name("FALSE")).text not in ("FALSE", "F"):
        raise refusal("empty = TRUE is not translated. pf.Model() builds a model without fitting it.")
    formula, named = _model_arguments(translate, bound)
    return Value(invoke("pf.brm", *formula, **named, **_settings(translate, bound)), "fit")


@rule("get_prior default_prior")
def _get_prior(translate: Translator, node: Call) -> Value:
    renamed = tuple(Argument("formula" if name == "object" else name, value) for name, value in node.arguments)
    formula, named = _model_arguments(translate, brm_arguments(replace(node, arguments=renamed), ORDER["brm"]))
    if "data" not in named:
        raise refusal(f"{node.name}() needs data.")
    return Value(f"{invoke('pf.Model', *formula, **named)}.priors", "prior")


@rule("update")
def _update(translate: Translator, node: Call) -> Value:
    renamed = tuple(Argument("formula." if name == "formula" else name, value) for name, value in node.arguments)
    bound = brm_arguments(replace(node, arguments=renamed), UPDATE_ORDER)
    if "object" not in bound or "data" in bound or (fit := translate(bound["object"])).shape not in ("fit", "unknown"):
        raise refusal("update() is only translated for a fit, with any new data as `newdata`.")
    if (formula := bound.pop("formula.", None)) is not None:
        is_one_sided = isinstance(formula, Call) and formula.name == "~" and len(formula.operands) == 1
        bound["formula"] = Text(f". {as_written(formula)}") if is_one_sided else formula
    formulas, named = _model_arguments(translate, bound)
    return Value(invoke(f"{fit.at()}.update", *formulas, **named, **_settings(translate, bound)), "fit")
