"""Questions about parameters, in the syntax of brms's `hypothesis`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.comparison.savage_dickey import savage_dickey
from phyloformula.errors import PhyloformulaError, suggestion, warn
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import as_names, probability, require_choice, require_flags
from phyloformula.posterior.estimates import BATCH_NUMBERS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.rlang.evaluate import CONSTANTS, Scope
from phyloformula.rlang.nodes import SYNTACTIC_NAME, Call, Name, Node, call, is_call, names_in, unwrap
from phyloformula.rlang.parser import parse
from phyloformula.rlang.values import as_numeric
from phyloformula.summaries.group_effects import coefficient_draws, group_coefficients
from phyloformula.summaries.variables import Catalogue, class_of

SIGNS = {"<": "<", "<=": "<", ">": ">", ">=": ">", "=": "=", "==": "="}
SCOPES = ("standard", "ranef", "coef")
# brms's names may hold colons and brackets, which R would read as operators.
_WORD = re.compile(
    rf"`[^`]*`|<-|(?<![\w.]){SYNTACTIC_NAME.pattern}(?:\s*:\s*[\w.]+)*(?:\[(?:[^\[\]]|\[[^\[\]]*\])*\])?"
)


class Question(NamedTuple):
    label: str
    quantity: Node  # the left side minus the right
    sign: str  # blank when nothing is compared

    @property
    def names(self) -> list[str]:
        return names_in(self.quantity)

    def evaluate(self, columns: Mapping[str, Floats]) -> Floats:
        """Return a number for each entry of the arrays, which have one shape."""
        if not columns:
            raise PhyloformulaError(f"'{self.label}' names no parameter. Write one such as 'x > 0'.")
        table = pd.DataFrame({name: array.ravel() for name, array in columns.items()}, copy=False)
        found, *alone = (as_numeric(Scope(rows).evaluate(self.quantity)) for rows in (table, table[:1], table[-1:]))
        if found.shape != (len(table),) or not np.allclose(np.hstack(alone), found[[0, -1]], atol=0, equal_nan=True):
            raise PhyloformulaError(
                f"'{self.label}' does not give each draw a number of its own. Functions such as max() and mean() "
                "combine different draws; write pmax(a, b) or (a + b) / 2."
            )
        return found.reshape(next(iter(columns.values())).shape)


def _quoted(match: re.Match[str]) -> str:
    word = match[0]
    if word == "<-":
        return "< -"
    if word.startswith("`") or SYNTACTIC_NAME.fullmatch(word):
        return word
    return Name(
        re.sub(r"\s", ".", ",".join(part.strip() for part in re.sub(r"\s*([:\[\]])\s*", r"\1", word).split(",")))
    ).text


def read_question(text: str, label: str | None = None) -> Question:
    def spelled(side: Node) -> str:
        return re.sub(r"[\s`]", "", side.place.source[side.place.start : side.place.end])

    node = unwrap(parse(_WORD.sub(_quoted, text)))
    if not (isinstance(node, Call) and node.is_binary and node.name in SIGNS):
        return Question(label or spelled(node), node, "")
    (left, right), sign = node.operands, SIGNS[node.name]
    if is_call(left, *SIGNS) or is_call(right, *SIGNS):
        raise node.error("A hypothesis makes one comparison. Join several as in (a < b & b < c) > 0.")
    if right.text == "0":
        return Question(label or f"({spelled(left)}) {sign} 0", left, sign)
    difference = call("-", call("(", left), call("(", right))
    return Question(label or f"({spelled(left)})-({spelled(right)}) {sign} 0", difference, sign)


def _answer(question: Question, draws: Floats, bayes_factor: float, how: Estimator) -> pd.DataFrame:
    """Return a row for each column of `draws`. `how` has the two-sided interval."""
    alpha = 1 - how.mass
    is_one_sided = question.sign in ("<", ">")
    numbers = (Estimator.central(1 - 2 * alpha, how.robust, how.hdi) if is_one_sided else how).numbers(draws)
    table = pd.DataFrame(numbers, columns=["Estimate", "Est.Error", "CI.Lower", "CI.Upper"])
    with np.errstate(all="ignore"):
        if is_one_sided:
            chance = np.mean(draws > 0 if question.sign == ">" else draws < 0, axis=0)
            ratio, is_starred = chance / (1 - chance), chance > round(1 - alpha, 12)
        else:
            ratio = np.full(len(table), bayes_factor)
            chance = 1 / (1 + 1 / ratio)
            is_starred = ((numbers[:, 2] > 0) | (numbers[:, 3] < 0)) & bool(question.sign)
    table.insert(0, "Hypothesis", question.label)
    return table.assign(**{"Evid.Ratio": ratio, "Post.Prob": chance, "Star": np.where(is_starred, "*", "")})


def _resolve(question: Question, find: Callable[[str], str | None], hint: Callable[[str], str]) -> dict[str, str]:
    found = {name: find(name) for name in question.names}
    for name, variable in found.items():
        if variable is None and name not in CONSTANTS:
            raise PhyloformulaError(f"'{name}' in the hypothesis '{question.label}' is no parameter. {hint(name)}")
    return {name: variable for name, variable in found.items() if variable is not None}


def _variables(catalogue: Catalogue, question: Question, prefix: str) -> dict[str, str]:
    """Return the variable that each name in the question stands for."""

    def find(name: str) -> str | None:
        if prefix + name in catalogue:
            return prefix + name
        # Under a class, `Intercept` must never fall back on the centred intercept, which is another number.
        return name if name in catalogue and class_of(name) != "Intercept" else None

    def hint(name: str) -> str:
        short = [scalar.removeprefix(prefix) for scalar in catalogue.scalars if prefix and scalar.startswith(prefix)]
        if name.startswith(("r_", "prior_")) or not short:
            return f"It was looked for as '{prefix}{name}'. {catalogue.hint(name)}"
        return suggestion(name, short + [scalar for scalar in catalogue.scalars if find(scalar) == scalar])

    return _resolve(question, find, hint)


def _bayes_factor(catalogue: Catalogue, question: Question, variables: dict[str, str]) -> float:
    if question.sign != "=" or not set(variables.values()) <= set(catalogue.priors):
        return np.nan

    def quantity(columns: Mapping[str, Floats]) -> Floats:
        return question.evaluate({name: columns[variable] for name, variable in variables.items()})

    factor = savage_dickey(
        catalogue.fit, quantity, {variable: catalogue.priors[variable] for variable in variables.values()}
    )
    if factor is None:
        warn(
            f"'{question.label}' lies in a tail, where the draws cannot give its Bayes factor. Write it as a sum of "
            "parameters times numbers, or fit the constrained model and use bayes_factor()."
        )
    return np.nan if factor is None else factor


def _of_levels(fit: Posterior, question: Question, group: str, scope: str) -> tuple[Floats, Sequence[str]]:
    known = {coefficient.label: coefficient for coefficient in group_coefficients(fit, group, scope == "coef")}
    labels = _resolve(question, lambda name: name if name in known else None, lambda name: suggestion(name, known))
    arrays = dict(zip(labels, coefficient_draws(fit, [known[label] for label in labels]), strict=True))
    levels = next(iter(known.values())).levels
    draws, size = np.empty((fit.sampled.count, len(levels))), max(1, BATCH_NUMBERS // fit.sampled.count)
    for batch in (slice(start, start + size) for start in range(0, len(levels), size)):
        draws[:, batch] = question.evaluate({name: array[:, batch] for name, array in arrays.items()})
    return draws, levels


def _questions(hypothesis: str | Sequence[str] | Mapping[str, str]) -> list[Question]:
    is_named = isinstance(hypothesis, Mapping)
    texts = as_names("hypothesis", list(hypothesis.values()) if isinstance(hypothesis, Mapping) else hypothesis)
    if not texts:
        raise PhyloformulaError("There is no hypothesis. Give one such as 'x > 0'.")
    return list(map(read_question, texts, map(str, hypothesis) if is_named else [None] * len(texts)))


def _prefix(catalogue: Catalogue, class_: str | None, group: str, scope: str) -> str:
    """Check the arguments that say where names are looked for, and return how the names begin."""
    require_choice("scope", scope, SCOPES)
    if not isinstance(group, str | None):
        raise PhyloformulaError(f"`group` must be one name, not {group!r}. Ask about each group in turn.")
    if scope != "standard":
        if not group:
            raise PhyloformulaError(f"scope = '{scope}' asks about the levels of a group. Name it with group=.")
        return ""
    if group and class_ in ("b", "", None):
        raise PhyloformulaError('`group` needs a class that has groups, such as class_="sd", or scope="coef".')
    prefix = f"{class_}_{group}__" if group else f"{class_}_" if class_ else ""
    if group and not any(name.startswith(prefix) for name in catalogue.names):
        raise PhyloformulaError(
            f"No name begins with '{prefix}'. Correct `class_` or `group`. {catalogue.hint(prefix)}"
        )
    return prefix


def hypothesis(
    fit: Posterior,
    hypothesis: str | Sequence[str] | Mapping[str, str],
    class_: str | None = "b",
    group: str = "",
    scope: str = "standard",
    alpha: float = 0.05,
    robust: bool = False,
    hdi: bool = False,
    summary: bool = True,
) -> pd.DataFrame:
    """Weigh hypotheses such as `"x > z"` or `"exp(x) = 1"`, or summarise quantities such as `"sigma / 10^Intercept"`.

    Parameters
    ----------
    hypothesis
        One, a list, or a dict from a label to each.
    class_, group
        The start of the names, which may be left out: `b_` by default, or `sd_site__` for `"sd"` and `"site"`.
        A parameter of another class can be named in full. None leaves every name as it is written.
    scope
        `"ranef"` or `"coef"` asks the question of each level of `group`.
    alpha
        The interval holds `1 - alpha` for `=`, and `1 - 2 * alpha` for `<` and `>`.
    robust, hdi
        As in `summary`.
    summary
        False returns the draws of the left side minus the right, with a column for each row of the summary.

    Returns
    -------
    DataFrame
        brms's columns. `Evid.Ratio` is the posterior odds for `<` and `>`. For `=` it is the Savage-Dickey Bayes
        factor, which needs `sample_prior=True` and proper priors, and is otherwise NaN. If the value lies in a tail of
        the posterior, finding it takes about as long as two more fits.
    """
    require_flags(summary=summary)
    if probability("alpha", alpha) >= 0.5:
        raise PhyloformulaError(f"alpha = {alpha} leaves no interval. Use 0.05 for 95%.")
    how, catalogue = Estimator.central(1 - alpha, robust, hdi), Catalogue(fit)
    prefix, tables = _prefix(catalogue, class_, group, scope), []
    for question in _questions(hypothesis):
        variables, levels = {}, None
        if scope == "standard":
            variables = _variables(catalogue, question, prefix)
            values = catalogue.draws([*variables.values()]).T
            draws = question.evaluate(dict(zip(variables, values, strict=True)))[:, None]
        else:
            draws, levels = _of_levels(fit, question, group, scope)
        if undefined := int(np.isnan(draws).any(axis=1).sum()):
            raise PhyloformulaError(
                f"'{question.label}' is not a number in {undefined:,} of {len(draws):,} draws. "
                "Look for a logarithm or a root of something negative."
            )
        if not summary:
            columns = [question.label] if levels is None else pd.MultiIndex.from_product([[question.label], levels])
            tables.append(pd.DataFrame(draws, columns=columns))
            continue
        factor = _bayes_factor(catalogue, question, variables) if levels is None else np.nan
        tables.append(_answer(question, draws, factor, how))
        if levels is not None:
            tables[-1].insert(0, "Group", levels)
    return pd.concat(tables, ignore_index=True) if summary else pd.concat(tables, axis=1)
