"""A binomial response as lme4 and phyr write it: `cbind(successes, failures)`."""

from dataclasses import replace

from phyloformula.formula.spec import ResponseSpec
from phyloformula.rlang.nodes import Call, Node, call, is_call, unwrap


def _enclosed(node: Node) -> Node:
    return call("(", node) if isinstance(node, Call) and (node.is_binary or node.name == "!") else node


def with_addition(response: ResponseSpec, variable: Node, addition: Node) -> Node:
    """Return a left side with this variable and addition, and the response's own additions."""
    for other in response.additions:
        addition = call("+", addition, other)
    return call("|", variable, addition)


def as_successes_of_trials(response: ResponseSpec) -> ResponseSpec:
    """Rewrite `cbind(k, m)` as `k | trials(k + m)`."""
    columns = response.variable
    assert isinstance(columns, Call)
    if any(is_call(addition, "trials", "resp_trials") for addition in response.additions):
        raise columns.error(f"{columns} already gives the number of trials. Remove trials().")
    successes, failures = columns.operands
    trials: Node = call("+", _enclosed(successes), _enclosed(failures))
    # Under cbind(k, n - k) the trials are n, so that new data need no k.
    failures = unwrap(failures)
    if isinstance(failures, Call) and failures.name == "-" and failures.operands[1:] == [successes]:
        trials = failures.operands[0]
    return replace(response, left=with_addition(response, _enclosed(successes), call("trials", trials)))
