"""The methods paragraph of a paper. Each sentence is read from the fit, and is left out where the fit does not say."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.design.design import Design
from phyloformula.errors import listing
from phyloformula.formula.spec import MAIN
from phyloformula.latent.related import RelatedTerm, related_terms
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.distributions import SHRINKAGE, Distribution, read_distribution
from phyloformula.priors.parameter import Slot
from phyloformula.summaries.convergence import diagnose, is_prior_only
from phyloformula.summaries.describe import formula_lines
from phyloformula.summaries.display import counted
from phyloformula.summaries.markup import Code

MOST_NAMED = 8


type Pieces = Iterator[str]


def methods_paragraph(fit: Posterior, table: pd.DataFrame, pooled_over: Sequence[str]) -> list[str]:
    """Return the paragraph in pieces. `table` is the summary; `pooled_over` names what differs between the parts."""
    design = fit.design
    pieces = [*_model(design), *_data(fit)]
    for term in {(term.name, id(term.covariance)): term for term in related_terms(design)}.values():
        pieces += _relation(term, is_pooled=len(fit.parts) > 1)
    pieces += [*_priors(design), *_sampling(fit, pooled_over), *_diagnostics(fit, table), *_software(fit)]
    return [*pieces[:-1], pieces[-1].rstrip()]


def _joined(items: Iterable[Sequence[str]], separator: str = ", ", last: str = " and ") -> Pieces:
    items = list(items)
    for position, item in enumerate(items):
        yield "" if not position else last if position == len(items) - 1 else separator
        yield from item


def _model(design: Design) -> Pieces:
    clauses = []
    for response in design.responses:
        family, predicted = response.family, {*response.predictors, *response.nonlinear.formulas}
        links = [
            f"{family.link(dpar.name)} link" + ("" if dpar.name == MAIN else f" for {dpar.name}")
            for dpar in family.dpars
            if dpar.name in predicted
        ]
        details = "; ".join(filter(None, [", ".join(links), family.coding]))
        formulas = _joined([Code(line)] for line in formula_lines(response))
        clauses.append([*formulas, f", with the {family.title} family" + (f" ({details})" if details else "")])
    yield "We specified the Bayesian model "
    yield from _joined(clauses, "; ", "; and ")
    yield ". "
    if any(len(likelihood.responses) > 1 for likelihood in design.likelihoods):
        yield "The responses' residuals were correlated. "


def _span(numbers: Iterable[float]) -> str:
    distinct = sorted(set(numbers))
    return f"{distinct[0]:,} to {distinct[-1]:,}" if len(distinct) > 1 else f"{distinct[0]:,}"


def _data(fit: Posterior) -> Pieces:
    frames = [part.design.frame for part in fit.parts]
    dropped = [len(frame.scope.data) - len(frame) for frame in frames]
    yield f"The data had {_span(map(len, frames))} rows"
    if any(dropped):
        yield f", after we dropped {_span(dropped)} with missing values"
    if levels := {block.spec.name: len(block.levels) for block in fit.design.blocks}:
        yield ", with "
        yield from _joined([f"{counted(count, 'level')} of ", Code(name)] for name, count in levels.items())
    yield ". "


def _relation(term: RelatedTerm, is_pooled: bool) -> Pieces:
    covariance = term.covariance
    if term.block and covariance.approximation:
        yield from ("The spatial effects of ", Code(term.grouping))
        yield f" used {covariance.approximation}. "
    if not isinstance(covariance, MatchedCovariance):
        return
    source, process = covariance.source, covariance.model_of_evolution
    is_tree = source.vcv is not None and source.matrix is None
    yield from ("The effects of ", Code(term.grouping)) if term.block else ["The residuals"]
    if process and (is_tree or covariance.parameters):
        yield f" followed {process} along the tree{'' if is_tree else ' of the matrix'} "
    else:
        yield f" covaried according to {'the matrix' if source.graph is None else source.graph.description} "
    yield Code(source.name)
    facts = [counted(len(source.labels), "tip" if is_tree else "level")]
    if is_tree:
        facts += ["ultrametric" if covariance.vcv.tree.is_ultrametric else "not ultrametric"]
    if source.graph is None and np.allclose(source.diagonal, 1):
        facts.append("scaled to unit variance")
    if covariance.members.variable is not None:
        facts.append("related only within each level of the rest")
    yield f" ({'in the first fit, ' if is_pooled else ''}{', '.join(facts)}). "


def _prior_text(prior: Distribution, is_cut: bool) -> tuple[str, ...]:
    if prior.name == "flat" and prior.is_proper:
        return (Code(f"uniform({prior.lb:g}, {prior.ub:g})"),)
    written = f"{prior.name}({', '.join(f'{number:g}' for number in prior.arguments)})"
    bounds = zip(("below at", "above at"), (prior.lb, prior.ub), prior.support, strict=True)
    limits = [f"{side} {bound:g}" for side, bound, own in bounds if is_cut and bound != own]
    restriction = f", truncated {' and '.join(limits)}," if limits and prior.name != "constant" else ""
    return "flat" if prior.name == "flat" else Code(written), restriction


def _priors(design: Design) -> Pieces:
    table, names_by_prior = design.priors.table, dict[tuple[str, ...], list[str]]()
    for parameter in design.parameters:
        for position, prior in enumerate(design.priors.by_key[parameter.key]):
            slot = parameter.elements[position].slot
            if slot.class_ in set(table["class"]):  # the others are parts of a shrinkage prior
                names = parameter.names if len(parameter.elements) == 1 else parameter.names[position : position + 1]
                key = _prior_text(prior, is_cut=parameter.kind != "ordered")
                names_by_prior.setdefault(key, []).extend(names or [str(slot)])
    for text, *address in table[["prior", "class", "resp", "dpar", "nlpar"]].itertuples(index=False):
        if read_distribution(text).name in SHRINKAGE:
            names_by_prior.setdefault((Code(text),), []).append(str(Slot(*address)))
    yield "The priors were "
    yield from _joined(([*text, " for ", *_named(names)] for text, names in names_by_prior.items()), "; ", "; and ")
    populations = [predictor.population for predictor in design.predictors.values()]
    yield ". "
    if any(population.is_centered and population.means.any() for population in populations):
        yield "Priors on intercepts apply at the predictors' means. "


def _named(names: Sequence[str]) -> Pieces:
    if len(names) <= MOST_NAMED:
        return _joined([Code(name)] for name in names)
    return iter([f"{len(names):,} parameters (", Code(names[0]), ", ", Code(names[1]), ", ..., ", Code(names[-1]), ")"])


def _sampling(fit: Posterior, pooled_over: Sequence[str]) -> Pieces:
    parts, total = [part.sampled for part in fit.parts], counted(fit.sampled.count, "draw")
    if len(parts) > 1:
        yield f"We fitted the model to each of {len(parts):,} {' and '.join(pooled_over)}, "
        yield "and pooled the draws with equal weights. "
    if is_prior_only(fit):
        yield f"We took {total} from the prior alone, ignoring the response. "
        return
    if parts[0].settings is None or not parts[0].attempts:
        yield f"The {total}, in {counted(fit.sampled.chains, 'chain')}, were made by other software. "
        return
    settings, kept = parts[0].settings, [part.kept_attempt for part in parts]
    thins = [settings.thin * attempt.stretch for attempt in kept]
    by_nuts = [attempt for attempt in kept if attempt.acceptance is None]
    samplers = ["the No-U-Turn sampler"] if by_nuts else []
    if by_nuts != kept:
        samplers.append("an independence Metropolis sampler")
    yield f"We ran {counted(settings.chains, 'chain')} of {' or '.join(samplers)}"
    yield " for each fit, " if len(parts) > 1 else ", "
    length = _span(settings.draws * attempt.stretch for attempt in kept)
    if by_nuts == kept:
        yield f"with {_span(attempt.warmup for attempt in kept)} warm-up and {length} further iterations a chain"
    else:
        yield f"with {length} iterations a chain after warm-up"
    if max(thins) > 1:
        yield f", thinned by {_span(thins)}"
    details = [f"target acceptance {_span(attempt.adapt_delta for attempt in by_nuts)}"] if by_nuts else []
    if rates := [round(attempt.acceptance, 2) for attempt in kept if attempt.acceptance is not None]:
        details.append(f"acceptance rate {_span(rates)}")
    yield f" ({', '.join(details)}, seed {(fit.sampled.settings or settings).seed}), and kept {total}. "
    if repeated := sum(len(part.attempts) > 1 for part in parts):
        where = f" in {counted(repeated, 'fit')}" if len(parts) > 1 else ""
        yield f"Sampling was repeated{where} because of its diagnostics, and only the best run was kept. "
    blocks = [block for block in fit.design.blocks if all(part.how.get(block.key) == "integrated" for part in parts)]
    if blocks:
        yield "The effects of "
        yield from _joined([Code(name)] for name in dict.fromkeys(block.name for block in blocks))
        yield " were integrated out exactly while sampling. "


def _diagnostics(fit: Posterior, table: pd.DataFrame) -> Pieces:
    if is_prior_only(fit) or table["Rhat"].isna().all():
        return
    checks = diagnose(fit)
    yield f"The largest R-hat{' within any fit' if len(fit.parts) > 1 else ''} was {table['Rhat'].max():.3f}, "
    yield "and the smallest bulk and tail effective sample sizes were "
    yield f"{table['Bulk_ESS'].min():,.0f} and {table['Tail_ESS'].min():,.0f}. "
    used_nuts = any(part.sampled.attempts and part.sampled.kept_attempt.acceptance is None for part in fit.parts)
    if used_nuts and not np.isnan(divergences := checks.loc["Divergences", "value"]):
        yield f"{counted(int(divergences), 'transition') if divergences else 'No transition'} diverged. "
    if failed := [name for name, is_ok in checks["ok"].items() if not is_ok]:
        yield f"These diagnostics were outside their recommended limits: {listing(failed, quote=False)}. "


def _software(fit: Posterior) -> Pieces:
    versions = dict(fit.parts[0].sampled.versions)
    own = " ".join(filter(None, ["phyloformula", versions.pop("phyloformula", "")]))
    if not fit.parts[0].sampled.attempts:
        yield f"The results were computed with {own}, in the model language of brms."
        return
    if all(part.sampled.kept_attempt.acceptance is not None for part in fit.parts):
        versions.pop("nutpie", None)
    libraries = " and ".join(f"{name} {number}" for name, number in versions.items()) or "PyMC"
    yield f"We used {own}, which follows the model language of brms, with {libraries}."
