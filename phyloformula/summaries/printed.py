"""A fit as it is printed: what is wrong with it first, then brms's summary, then how it was sampled."""

import math
import re

import pandas as pd

from phyloformula.inference.draws import Attempt
from phyloformula.posterior.posterior import Posterior
from phyloformula.summaries.convergence import convergence_problems, is_prior_only, mode_shares
from phyloformula.summaries.describe import model_facts, model_notes, model_warnings
from phyloformula.summaries.display import Facts, Page, Remark, Table, counted
from phyloformula.summaries.summary import BETWEEN, coefficient_names, summary
from phyloformula.summaries.variables import sections
from phyloformula.terms import population

METROPOLIS = "independence Metropolis"
HOW = {
    "integrated": "integrated out, then drawn exactly",
    "transported": "sampled through an exact change of variables",
    "plain": "sampled in the non-centred form",
}
MOST_DECIMALS = 8
MOST_CORRELATIONS = 45  # of one matrix, that are all listed
STRONGEST = 10


def _cells(row: list[float]) -> list[str]:
    """Show two decimals, as brms does, or as many more as give the error two digits."""
    size = row[1] if row[1] > 0 else abs(row[0])
    decimals = max(2, 1 - math.floor(math.log10(size))) if 0 < size < math.inf else 2
    form = ".2f" if not row[1] > 0 and size >= 0.01 else f".{decimals}f" if decimals <= MOST_DECIMALS else ".3e"
    forms = [form] * 4 + [".2f", ".0f", ".0f", ".2f"]
    return ["NA" if math.isnan(value) else format(value, form) for value, form in zip(row, forms, strict=False)]


def _headings(fit: Posterior) -> dict[str, tuple[str, str, str]]:
    """Map each name to its section, the line under that heading, and its label there."""
    labels = {name: label for label, name in coefficient_names(fit).items()}
    found = {name: (section, "", labels.get(name, name)) for name, section in sections(fit.design).items()}
    for block in fit.design.blocks:
        line = f"~{block.name} (Number of levels: {len(block.levels):,})"
        for name in (name for parameter in block.parameters for name in parameter.names):
            parts = re.fullmatch(rf"([^_]+)_{re.escape(block.name)}(?:__(.+))?", name)
            label = name if not parts else f"{parts[1]}({parts[2].replace('__', ',')})" if parts[2] else parts[1]
            found[name] = (block.sd.section, line, label)
    return found


def _weaker_correlations(fit: Posterior, table: pd.DataFrame) -> list[str]:
    matrices = [
        own for own in fit.design.parameters if own.kind == "correlation" and len(own.names) > MOST_CORRELATIONS
    ]
    sizes = [table.iloc[:, 0].reindex(list(matrix.names)).dropna().abs() for matrix in matrices]
    return [name for own in sizes for name in own.sort_values(ascending=False).index[STRONGEST:]]


def parameter_tables(fit: Posterior, table: pd.DataFrame) -> Page:
    headings, rows = _headings(fit), dict[tuple[str, str], list[list[str]]]()
    for name, numbers in zip(table.index, table.to_numpy().tolist(), strict=True):
        section, line, label = headings[name]
        rows.setdefault((section, line), []).append([label, *_cells(numbers)])
    page: Page = []
    previous = None
    for section, line in sorted(rows, key=lambda key: (not key[1], key[0] != population.SECTION)):
        title = "\n".join(filter(None, [f"{section}:" if section != previous else "", line]))
        page.append(Table(title, ["", *table.columns], rows[section, line]))
        previous = section
    return page


def _short_tables(fit: Posterior) -> Page:
    table = summary(fit)
    weaker = _weaker_correlations(fit, table)
    remark = Remark(
        f"Of a large matrix of correlations only the {STRONGEST} strongest are shown, leaving out {len(weaker):,}. "
        "fit.correlations() and fit.plot_correlations() have them all."
    )
    return parameter_tables(fit, table.drop(index=weaker)) + ([remark] if weaker else [])


def _draws(fit: Posterior) -> list[str]:
    sampled, total = fit.parts[0].sampled, f"{fit.sampled.count:,}"
    pooled = [f"pooled over {len(fit.parts):,} trees or data sets; for each,"] if len(fit.parts) > 1 else []
    if is_prior_only(fit):
        return [f"{total} independent draws from the prior; the response was ignored"]
    if sampled.settings is None or not sampled.attempts:
        return [*pooled, f"{counted(sampled.count, 'draw')} in {counted(sampled.chains, 'chain')}, made elsewhere"]
    settings, warmup, stretch = sampled.settings, sampled.kept_attempt.warmup, sampled.kept_attempt.stretch
    settings_text = f"iter = {warmup + settings.draws * stretch}; warmup = {warmup}; thin = {settings.thin * stretch};"
    seed = (fit.sampled.settings or settings).seed
    return [
        *pooled,
        f"{counted(sampled.chains, 'chain')}, each with {settings_text}",
        f"total post-warmup draws{' of all fits' if pooled else ''} = {fit.sampled.count}; seed = {seed}",
    ]


def _outcome(attempts: list[Attempt]) -> str:
    if rates := [attempt.acceptance for attempt in attempts if attempt.acceptance is not None]:
        return f"{sum(rates) / len(rates):.0%} accepted"
    return counted(sum(attempt.divergences for attempt in attempts), "divergence")


def _attempts(fit: Posterior) -> list[str]:
    runs: dict[tuple[int, str], list[Attempt]] = {}
    for part in fit.parts:
        for number, attempt in enumerate(part.sampled.attempts, start=1):
            length = f"chains {attempt.stretch} times as long, " if attempt.stretch > 1 else ""
            how = f"{length}adapt_delta = {attempt.adapt_delta:g}" if attempt.acceptance is None else METROPOLIS
            runs.setdefault((number, how), []).append(attempt)
    lines = [
        (f"attempt {number}, " if len(runs) > 1 else "")
        + f"{how}: {_outcome(attempts)}"
        + (f" in {counted(len(attempts), 'fit')}" if len(fit.parts) > 1 else "")
        for (number, how), attempts in runs.items()
    ]
    kept = f"attempt {fit.sampled.attempts.index(fit.sampled.kept_attempt) + 1}" if lines else ""
    kept = kept if len(fit.parts) == 1 else "each fit's best attempt"
    return [*lines, f"only the draws of {kept} are kept"] if len(runs) > 1 else lines


def _modes(fit: Posterior) -> list[str]:
    several = [shares for part in fit.parts if len(shares := mode_shares(part)) > 1]
    if not several:
        return []
    if len(fit.parts) > 1:
        found = f"several in {counted(len(several), 'fit')}"
    else:
        found = f"{len(several[0])}, with {', '.join(f'{share:.0%}' for share in several[0])} of the draws"
    return [found, "an estimate may lie between them, so plot the draws"]


def _sampling(fit: Posterior) -> Page:
    effects = [
        f"{block.name}: {HOW.get(part.sampled.how[block.key], part.sampled.how[block.key])}"
        for block in fit.design.blocks
        for part in fit.parts
        if block.key in part.sampled.how
    ]
    is_nuts = all(attempt.acceptance is None for part in fit.parts for attempt in part.sampled.attempts)
    facts = {
        "Effects": list(dict.fromkeys(effects)),
        "NUTS" if is_nuts else "Sampler": _attempts(fit),
        "Modes": _modes(fit),
    }
    return [Facts(facts)] if any(facts.values()) else []


def fit_page(fit: Posterior) -> Page:
    legend = "Bulk_ESS and Tail_ESS are effective sample sizes. Rhat compares the chains, and is 1 at convergence."
    if len(fit.parts) > 1:
        legend += (
            " Rhat is the worst within any tree or data set, and the sizes are summed over them. "
            f"{BETWEEN} is the share of the posterior variance that lies between trees or data sets."
        )
    return [
        *(Remark(problem, is_warning=True) for problem in convergence_problems(fit)),
        *model_warnings(fit.design),
        Facts(model_facts(fit.design) | {"Draws": _draws(fit)}),
        *_short_tables(fit),
        *_sampling(fit),
        *model_notes(fit.design),
        Remark(legend),
    ]
