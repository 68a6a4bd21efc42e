"""What scripts do with a fit. Each call is checked against the method that it becomes."""

import inspect
from dataclasses import replace
from typing import NamedTuple

from phyloformula.fit import Fit
from phyloformula.plots import checks
from phyloformula.prediction import conditional
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text
from phyloformula.translation.expressions import Translator, refusal, rule, word
from phyloformula.translation.python import Value, frame, invoke, literal, mapping, quote
from phyloformula.translation.r.registry import COUNTERPARTS
from phyloformula.translation.rules.base import counts_as_frame
from phyloformula.translation.rules.files import NOTHING
from phyloformula.translation.syntax import plain


class Method(NamedTuple):
    name: str
    shape: str
    order: str = ""  # R's unnamed arguments after the fit


SUMMARY = "summary robust probs"
EFFECTS = ("conditional_effects", "marginal_effects")
METHODS = {
    "fixef": Method("fixef", "matrix", SUMMARY),
    "ranef": Method("ranef", "report", SUMMARY),
    **dict.fromkeys(["coef", "coefficients"], Method("coef", "report", SUMMARY)),
    "VarCorr": Method("var_corr", "report"),
    "posterior_summary": Method("summary", "report"),
    **dict.fromkeys(["variables", "parnames"], Method("variables", "report")),
    **dict.fromkeys(["as_draws_df", "as_draws"], Method("draws", "frame", "variable regex")),
    "hypothesis": Method("hypothesis", "report", "hypothesis class group scope alpha robust"),
    **dict.fromkeys(["loo", "LOO"], Method("loo", "report")),
    "kfold": Method("kfold", "report"),
    "bayes_R2": Method("bayes_r2", "report", "resp " + SUMMARY),
    **{name: Method(name, "matrix", "newdata re_formula") for name in ("predict", "fitted", "residuals")},
    **{
        name: Method(name, "report", "newdata re_formula")
        for name in ("posterior_predict", "posterior_epred", "log_lik")
    },
    "posterior_linpred": Method("posterior_linpred", "report", "transform newdata re_formula"),
    "plot": Method("plot", "picture"),
    "pp_check": Method("pp_check", "picture", "type ndraws"),
    **dict.fromkeys(EFFECTS, Method("conditional_effects", "picture", "effects conditions")),
}
RENAMED = {"class": "class_", "nsamples": "ndraws", "K": "k", "re.form": "re_formula"}
# What a method's `**options` take.
PREDICTION_OPTIONS = ("ndraws", "resp", "seed", "allow_new_levels", "sample_new_levels")
# They change how R pages, prints or spreads its work, and nothing in the result.
PRESENTATION = ("ask", "N", "nvariables", "newpage", "digits", "cores", "pointwise", "theme", "simplify", "compare")
# It only repairs an approximation, and `loo` here reports where its own is unreliable.
IGNORED = (*PRESENTATION, "moment_match")


def _object_and_rest(node: Call) -> tuple[Node, list[Argument]]:
    arguments = [argument for argument in node.arguments if argument.name not in IGNORED]
    first = next(
        (argument for argument in arguments if argument.name in ("x", "object")), arguments[0] if arguments else None
    )
    if first is None or first.name not in (None, "x", "object"):
        raise refusal(f"{node.name}() needs its object first.")
    return first.value, [argument for argument in arguments if argument is not first]


def _option(translate: Translator, name: str, node: Node) -> Value:
    if name == "re_formula" and node == Name("NA"):
        return literal("NA")
    return translate(node)


def _as_brms_folds(given: dict[str, Node]) -> dict[str, Node]:
    """Leave out what brms ignores: K, unless the folds are random, "grouped" or "stratified"; and then `group`."""
    folds = given.get("folds", Name("NULL"))
    if folds == Name("NULL"):
        ignored = ["folds", "k"] if given.get("group", folds) != folds else ["folds"]
    else:
        ignored = [] if folds in (Text("grouped"), Text("stratified")) else ["k", "group"]
    if isinstance(folds, Name) and folds != Name("NULL") and "group" in given:
        raise refusal("kfold() with `group` is only translated when `folds` is spelled out.")
    return {name: value for name, value in given.items() if name not in ignored}


def _method_call(translate: Translator, node: Call, fit: Value, rest: list[Argument], method: Method) -> Value:
    parameters = inspect.signature(getattr(Fit, method.name)).parameters
    options = conditional.ConditionalOptions.__annotations__ if method.shape == "picture" else PREDICTION_OPTIONS
    accepted = [*parameters, *(options if "options" in parameters else ())]
    order = method.order.split()
    others = dict.fromkeys(name for name, _ in rest if name and not any(known.startswith(name) for known in order))
    bound, extra = replace(node, arguments=tuple(rest)).bind([*order, "...", *others])
    given = {RENAMED.get(name, name): value for name, value in bound.items()}
    given = _as_brms_folds(given) if method.name == "kfold" else given
    if unknown := [*(value.text[:40] for value in extra), *(name for name in given if name not in accepted)]:
        raise refusal(f"The argument '{unknown[0]}' of {node.name}() has no counterpart here.")
    named = {name: _option(translate, name, value) for name, value in given.items()}
    if "type" in named and isinstance(kind := named["type"].constant, str) and kind not in checks.KINDS:
        raise refusal(f"The type '{kind}' of {node.name}() has no counterpart here.")
    leading = [named.pop(name) for name in list(parameters)[1:2] if name in named and name == method.name]
    code = invoke(f"{fit.at()}.{method.name}", *leading, **named)
    # With summary = FALSE, R gives a matrix of draws in place of a table.
    if "summary" in named and named["summary"].constant is not True:
        return Value(code, "report")
    return frame(code) if method.shape == "frame" else Value(code, method.shape)


@rule(" ".join(METHODS))
def _result(translate: Translator, node: Call) -> Value:
    first, rest = _object_and_rest(node)
    if node.name == "plot" and isinstance(inner := plain(first), Call) and inner.name in EFFECTS:
        return translate(replace(inner, arguments=(*inner.arguments, *rest)))  # one call here computes and draws
    fit = translate(first)
    if node.name == "plot" and fit.shape == "picture" and not rest:
        return fit
    if fit.shape != "fit" and (fit.shape != "unknown" or node.name == "plot"):
        raise refusal(f"{node.name}() is only translated for a fit.")
    if node.name in ("loo", "LOO") and rest and not any(name for name, _ in rest):
        return _compare(translate, node)
    return _method_call(translate, node, fit, rest, METHODS[node.name])


@rule("summary")
def _summary(translate: Translator, node: Call) -> Value:
    first, rest = _object_and_rest(node)
    value = translate(first)
    if value.shape != "fit":
        described = translate.counterpart(
            COUNTERPARTS["summary"], replace(node, arguments=(Argument(None, first), *rest))
        )
        return replace(described, shape="report")
    # A printed fit is brms's summary, with its priors and diagnostics.
    rest = [argument for argument in rest if argument.name not in ("priors", "waic")]
    return (
        _method_call(translate, node, value, rest, Method("summary", "report"))
        if rest
        else replace(value, shape="report")
    )


@rule("prior_summary nobs")
def _of_model(translate: Translator, node: Call) -> Value:
    fit = translate(node.bind(["object"], required=1)[0]["object"])
    if fit.shape not in ("fit", "unknown"):
        raise refusal(f"{node.name}() is only translated for a fit.")
    if node.name == "nobs":
        return Value(f"{fit.at()}.model.nobs", "scalar", "number")
    return Value(f"{fit.at()}.model.priors", "prior")


@rule("as.data.frame as_tibble posterior_samples")
def _as_table(translate: Translator, node: Call) -> Value:
    if node.name == "as.data.frame" and (counts := counts_as_frame(translate, node)):
        return counts
    first, rest = _object_and_rest(node)
    value = translate(first)
    if value.shape == "fit" and not rest:
        return frame(f'{value.at()}.draws().drop(columns=[".chain", ".iteration", ".draw"])')
    if node.name == "posterior_samples":
        raise refusal("posterior_samples() is only translated for a whole fit. Use as_draws_df().")
    if node.name == "as.data.frame" and value.shape in ("scalar", "vector", "unknown") and not rest:
        # A vector's column is named after the expression, which is a dot in magrittr's pipe.
        is_piped = "%>%" in node.place.source[first.place.end : node.function.place.start]
        return frame(invoke("r.as_data_frame", value, column=quote("." if is_piped else first.text)))
    return replace(
        translate.counterpart(COUNTERPARTS[node.name], node),
        content="tibble" if node.name == "as_tibble" else "unknown",
    )


@rule("add_criterion")
def _add_criterion(translate: Translator, node: Call) -> Value:
    """Return the fit unchanged. R stores the criterion in it; here it is computed when it is used."""
    first, rest = _object_and_rest(node)
    if unknown := [name for name, _ in rest if name not in (None, "criterion", "overwrite", "file", "force_save")]:
        raise refusal(f"The argument '{unknown[0]}' of add_criterion() has no counterpart here.")
    return replace(translate(first), content="quiet")


@rule("loo_compare")
def _compare(translate: Translator, node: Call) -> Value:
    bound, models = replace(
        node, arguments=tuple(argument for argument in node.arguments if argument.name not in IGNORED)
    ).bind(["...", "x", "criterion"])
    if "criterion" in bound and word(bound["criterion"]) != "loo":
        raise refusal('loo_compare() is only translated for criterion = "loo".')
    values = {model.text: translate(model) for model in [*([bound["x"]] if "x" in bound else []), *models]}
    if len(values) == 1:
        return Value(invoke("pf.loo_compare", *values.values()), "report")
    return Value(invoke("pf.loo_compare", mapping(values)), "report")


@rule("print")
def _print(translate: Translator, node: Call) -> Value:
    first, rest = _object_and_rest(node)
    if any(name not in ("n", "quote", "row.names") for name, _ in rest):
        raise refusal("print() is only translated for one object.")
    value = translate(first)
    return replace(value, content="unknown") if value.content == "quiet" else value


@rule("str glimpse View")
def _structure(translate: Translator, node: Call) -> Value:
    return Value(invoke("r.show_structure", translate.data(node.bind(["x"], required=1)[0]["x"])), "nothing")


@rule("stop")
def _stop(translate: Translator, node: Call) -> Value:
    parts = map(translate.data, node.bind(["...", "call."])[1])
    return Value(f"raise pf.PhyloformulaError({invoke('r.paste0', *parts, collapse=quote(''))})", "nothing")


@rule("cat message")
def _say(translate: Translator, node: Call) -> Value:
    bound, parts = node.bind(["...", "sep"])
    separator = translate.data(bound["sep"]) if bound else quote(" " if node.name == "cat" else "")
    text = invoke("r.paste", invoke("r.c", *map(translate.data, parts)), collapse=separator)
    return replace(NOTHING, code=invoke("print", text, **({"end": quote("")} if node.name == "cat" else {})))
