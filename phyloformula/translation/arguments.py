"""What each argument of `brm()` and `brm_multiple()` means here."""

from dataclasses import replace
from typing import Any

from phyloformula.errors import listing
from phyloformula.formula.spec import Spec
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Text, call, is_call, split, unwrap
from phyloformula.translation.syntax import map_operands

ORDER = {
    "brm": """formula data family prior autocor data2 cov_ranef sample_prior sparse knots drop_unused_levels stanvars
        stan_funs fit save_pars save_ranef save_mevars save_all_pars init inits chains iter warmup thin cores threads
        opencl normalize control algorithm backend future silent seed save_model stan_model_args file file_compress
        file_refit empty rename""",
    "brm_multiple": """formula data family prior data2 autocor cov_ranef sample_prior sparse knots stanvars stan_funs
        silent recompile combine fit algorithm seed file file_compress file_refit""",
}
MODEL = ("formula", "data", "family", "prior", "data2", "cov_ranef")
SETTINGS = ("chains", "iter", "warmup", "thin", "seed", "control", "sample_prior")
# cmdstanr takes these beside `control` too.
CONTROLS = ("adapt_delta", "max_treedepth")
# They decide how Stan compiles, starts, reports or stores, and leave the posterior as it is.
MACHINERY = """sparse save_pars save_ranef save_mevars save_all_pars init inits init_r cores threads opencl normalize
    backend future silent save_model stan_model_args file file_compress file_refit empty rename recompile refresh
    open_progress verbose show_messages show_exceptions save_warmup save_dso output_dir output_basename sample_file
    diagnostic_file diagnostics parallel_chains threads_per_chain sig_figs chain_id step_size metric"""
STAN_CONTROLS = """stepsize step_size stepsize_jitter metric adapt_engaged adapt_gamma adapt_kappa adapt_t0
    adapt_init_buffer adapt_term_buffer adapt_window init_buffer term_buffer window"""
# Argument -> the values at which it changes nothing, and what to do otherwise.
LACKING = {
    "autocor": (("NULL",), "Write the term in the formula, as in ar(time, group)."),
    "knots": (("NULL",), "Choose the size of the basis with k= in s()."),
    "drop_unused_levels": (("TRUE", "T"), "Unused levels are always dropped."),
    "stanvars": (("NULL",), "Stan code cannot run here. Write numbers into the priors, or extend model.to_pymc()."),
    "stan_funs": (("NULL",), "Stan code cannot run here. Extend model.to_pymc() instead."),
    "fit": (("NA", "NULL"), "Use update() on the earlier fit."),
    "algorithm": (('"sampling"',), "Models are always sampled with NUTS. Remove it."),
    "combine": (("TRUE", "T"), "The fits are always pooled; each is in fit.parts."),
}


def brm_arguments(node: Call, order: str | None = None) -> dict[str, Node]:
    """Match the arguments as R does, refuse those that we lack, and leave out those that are NULL."""
    positional = (order or ORDER[node.name]).split()
    others = [name for name in (*MODEL, *SETTINGS, *CONTROLS, *LACKING, *MACHINERY.split()) if name not in positional]
    written = replace(
        node, arguments=tuple(argument for argument in node.arguments if argument.name is None or argument.value.text)
    )
    bound, extra = written.bind([*positional, "...", *others], required=1 if order else 2)
    if extra := [value for value in extra if value.text]:
        raise extra[0].error(f"This argument of {node.name}() needs a name.")
    for name, (harmless, cure) in LACKING.items():
        if name in bound and (value := bound.pop(name)).text not in harmless:
            raise value.error(f"The argument '{name}' of {node.name}() is not supported. {cure}")
    bound = {
        name: value
        for name, value in bound.items()
        if name in ("formula", "data") or (value.text != "NULL" and (name, value.text) != ("seed", "NA"))
    }
    return _gather_controls(bound)


def _gather_controls(bound: dict[str, Node]) -> dict[str, Node]:
    control = bound.get("control", call("list"))
    beside = [Argument(name, bound.pop(name)) for name in CONTROLS if name in bound]
    if not (isinstance(control, Call) and control.name in ("list", "c")):
        if beside:
            raise beside[0].value.error(f"Move '{beside[0].name}' into `control`.")
        return bound
    kept = [argument for argument in control.arguments if argument.name not in STAN_CONTROLS.split()] + beside
    bound["control"] = Call(Name("list"), tuple(kept), place=control.place)
    return bound if kept else {name: value for name, value in bound.items() if name != "control"}


def attach_covariances(node: Node, matrices: dict[str, str]) -> Node:
    """Write the old `cov_ranef` into a formula: `(1 | sp)` becomes `(1 | gr(sp, cov = A))` for `{"sp": "A"}`."""
    inner = unwrap(node)
    if inner is node or not (isinstance(inner, Call) and inner.is_binary and inner.name in ("|", "||")):
        return map_operands(node, lambda operand: attach_covariances(operand, matrices))
    effects, group = inner.operands
    groups = [nested for part in split(unwrap(group), "+") for nested in _nested_groups(part)]
    attached = [_attach(group, matrices) for group in groups]
    if attached == groups:
        return node
    terms: list[Node] = [call("(", call(inner.name, effects, grouping)) for grouping in attached]
    for term in terms[1:]:
        terms[0] = call("+", terms[0], term)
    return terms[0]


def _nested_groups(group: Node) -> list[Node]:
    groups: list[Node] = []
    for part in split(group, "/"):
        groups.append(call(":", groups[-1], part) if groups else part)
    return groups


def _attach(group: Node, matrices: dict[str, str]) -> Node:
    if isinstance(group, Call) and is_call(group, "gr", "mm") and group.arguments:
        variables = [value.text for name, value in group.arguments if name in (None, "group")]
        name = "mm" + "".join(variables) if group.name == "mm" else "".join(variables[:1])
        if name not in matrices or "cov" in dict(group.arguments):
            return group
        return replace(group, arguments=(*group.arguments, Argument("cov", Name(matrices[name]))))
    return call("gr", group, cov=Name(matrices[group.text])) if group.text in matrices else group


def with_cov_ranef(spec: Spec, matrices: dict[str, str], place: Node) -> Spec:
    """Return the formulas with each group in `matrices` given its covariance."""

    def rewritten(some: dict[str, str]) -> Spec:
        responses = [
            replace(
                response,
                formulas={
                    name: replace(formula, right=attach_covariances(formula.right, some))
                    for name, formula in response.formulas.items()
                },
            )
            for response in spec.responses
        ]
        return replace(spec, responses=tuple(responses))

    if unused := [group for group, name in matrices.items() if str(rewritten({group: name})) == str(spec)]:
        raise place.error(f"cov_ranef names {listing(unused)}, which is no plain group in the formula. Correct it.")
    return rewritten(matrices)


def family_and_link(node: Node) -> Node:
    """Rewrite `c("poisson", "sqrt")`, to brms one family and its link, as a call of `brmsfamily`.

    `c(gaussian, poisson)` is a list of two families, and is left alone.
    """
    is_texts = isinstance(node, Call) and node.name == "c" and all(isinstance(part, Text) for part in node.operands)
    return replace(node, function=Name("brmsfamily")) if isinstance(node, Call) and is_texts else node


def with_families(formula: Spec, families: list[Any], node: Node) -> Spec:
    if len(families) != len(formula.responses):
        raise node.error(f"There are {len(formula.responses)} responses, so as many families are needed.")
    pairs = zip(formula.responses, families, strict=True)
    responses = tuple(
        replace(response, family=family) if response.family is None else response for response, family in pairs
    )
    return replace(formula, responses=responses)
