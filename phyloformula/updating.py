"""What `Fit.update` keeps of the old model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from phyloformula.bound_model import BoundModel, FittedModel, from_parts, parts_of, warn_if_unidentified
from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError
from phyloformula.fit_arguments import FIT_ARGUMENTS, refuse_unknown
from phyloformula.formula.algebra import OPERATORS, expand
from phyloformula.formula.groups import is_group_term
from phyloformula.formula.spec import MAIN, Formula, ResponseSpec, Spec, as_spec
from phyloformula.pooling.parts import ModelPart, as_data2, bind_parts, inputs_of
from phyloformula.priors.user import Prior, as_priors
from phyloformula.rlang.nodes import Argument, Call, Name, Node, Number, call, is_call, names_in, walk
from phyloformula.rlang.parser import parse

DOT = Name(".")


def updated_settings(fit: FittedModel, given: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `Model.fit`: those given, and otherwise the fit's own."""
    refuse_unknown("update", given, [*FIT_ARGUMENTS, "formula", "newdata", "family", "prior", "data2"])
    kept = asdict(fit.sampled.settings) if fit.sampled.settings else dict(fit.model.fit_defaults)
    if given.get("iter") is not None:
        kept.pop("warmup", None)
    if isinstance(given.get("control"), Mapping):
        given = given | {"control": {**kept.get("control", {}), **given["control"]}}
    return kept | {name: value for name, value in given.items() if value is not None}


def updated_model(old: BoundModel, formula: Any, data: Any, family: Any, prior: Any, data2: Any) -> BoundModel:
    model = from_parts(type(old), _updated_parts(parts_of(old), formula, data, family, prior, data2), {})
    warn_if_unidentified(model)
    return model


def _updated_parts(
    parts: Sequence[ModelPart], formula: Any, data: Any, family: Any, prior: Any, data2: Any
) -> tuple[ModelPart, ...]:
    """Bind the model again. Arguments that are None keep their old value."""
    old, (old_data, old_data2) = parts[0], inputs_of(parts)
    spec = old.formula_as_written if family is None else _without_families(old.formula_as_written)
    spec = spec if formula is None else updated_formula(spec, formula, list(old.data.columns))
    family, priors = old.family if family is None else family, as_priors(prior)
    # Only a design can tell which of the old priors still have a parameter.
    bare = bind_parts(spec, old_data if data is None else data, family, priors, old_data2 | as_data2(data2))
    if not (inherited := inherited_priors(old.priors, priors, bare[0].design)):
        return bare
    data, data2 = inputs_of(bare)
    return bind_parts(spec, data, family, inherited + priors, data2)


def updated_formula(old: Spec, change: Any, columns: Sequence[str]) -> Spec:
    """Apply a formula in which `.` stands for what was there. One with `.` on the left applies to every response."""
    if isinstance(change, str) and change.lstrip().startswith("~"):
        change = f". {change}"
    new = as_spec(change)
    if not new.responses:
        return old + new
    changes = new.responses
    if len(changes) == 1 and _has_dot(changes[0].left):
        changes *= len(old.responses)
    if len(changes) == len(old.responses):
        by_variable = {response.variable.text: response for response in old.responses}
        if sorted(response.variable.text for response in changes) == sorted(by_variable):
            old = replace(old, responses=tuple(by_variable[response.variable.text] for response in changes))
        responses = tuple(_updated_response(*pair, columns) for pair in zip(old.responses, changes, strict=True))
        return replace(old, responses=responses) + replace(new, responses=())
    if any(
        _has_dot(side)
        for response in changes
        for side in (response.left, *(one.right for one in response.formulas.values()))
    ):
        raise PhyloformulaError(
            f"The model has {len(old.responses)} responses and the new formula {len(changes)}, so it is not clear "
            "what '.' stands for. Write the new formula out in full."
        )
    # Responses keep a family that the old formula gave to all of its own.
    family = old.responses[0].family if len({str(response.family) for response in old.responses}) == 1 else None
    return replace(new, responses=tuple(replace(response, family=response.family or family) for response in changes))


def _without_families(spec: Spec) -> Spec:
    return replace(spec, responses=tuple(replace(response, family=None) for response in spec.responses))


def inherited_priors(old: Sequence[Prior], new: Sequence[Prior], design: Design) -> list[Prior]:
    """Return the old priors that still match a parameter of `design`, and that no new one replaces."""
    slots = design.prior_slots - {prior.slot for prior in new}
    return [prior for prior in old if prior.slot in slots]


def _has_dot(node: Node) -> bool:
    return any(inner == DOT for inner in walk(node))


def _substitute(node: Node, value: Node) -> Node:
    if not isinstance(node, Call):
        return value if node == DOT else node
    return replace(
        node, arguments=tuple(Argument(name, _substitute(argument, value)) for name, argument in node.arguments)
    )


def _enclosed(node: Node) -> Node:
    return call("(", node) if isinstance(node, Call) and node.is_binary else node


def _updated_left(old: ResponseSpec, new: ResponseSpec) -> Node:
    """Return the left side. A response written with `.` keeps its additions, except those that are given anew."""
    if not _has_dot(new.variable):
        return new.left
    needs_parentheses = isinstance(new.variable, Call) and is_call(new.variable, *OPERATORS)
    variable = _substitute(new.variable, _enclosed(old.variable) if needs_parentheses else old.variable)
    additions = {
        getattr(addition, "name", addition): addition
        for addition in (*old.additions, *new.additions)
        if addition != DOT
    }
    return parse(f"{variable} | {' + '.join(map(str, additions.values()))}") if additions else variable


def _updated_response(old: ResponseSpec, new: ResponseSpec, columns: Sequence[str]) -> ResponseSpec:
    on_the_left = set(names_in(old.left))
    others = [column for column in columns if column not in on_the_left]
    formulas = {
        name: _updated_right(old.formulas.get(name, Formula(Number(1.0))), formula, others, name == MAIN)
        for name, formula in new.formulas.items()
    }

    def merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
        """Merge formulas, fixed values or equated parameters. A new one of any kind replaces the old."""
        elsewhere = {*new.formulas, *new.fixed, *new.equated} - set(later)
        return {name: setting for name, setting in earlier.items() if name not in elsewhere} | later

    return replace(
        old,
        left=_updated_left(old, new),
        formulas=merged(old.formulas, formulas),
        fixed=merged(old.fixed, new.fixed),
        equated=merged(old.equated, new.equated),
        family=old.family if new.family is None else new.family,
    )


def _updated_right(old: Formula, new: Formula, columns: Sequence[str], is_main: bool) -> Formula:
    has_dot = _has_dot(new.right)
    is_nonlinear = new.is_nonlinear or (old.is_nonlinear and (is_main or has_dot))
    right = old.right if new.right == DOT else _substitute(new.right, _enclosed(old.right))
    if has_dot and not is_nonlinear and new.right != DOT:
        right = _simplified(right, columns)
    return Formula(right, is_nonlinear, old.is_centered if new.is_centered is None else new.is_centered)


def _simplified(right: Node, columns: Sequence[str]) -> Node:
    """Write the terms out, as R's update() does, so that one that was subtracted is gone."""
    expanded = expand(right, columns)
    terms = [":".join(f"({node})" if is_group_term(node) else node.text for node in term) for term in expanded.terms]
    return parse(" + ".join(terms if expanded.has_intercept else ["0", *terms]) or "1")
