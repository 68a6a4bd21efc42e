"""Marginal likelihoods and Bayes factors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from phyloformula.comparison.ranking import require_same_data, scored_by, with_named_warnings
from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.inference.settings import whole_number
from phyloformula.ops import Floats
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.distributions import Distribution
from phyloformula.priors.normalising import log_prior_mass
from phyloformula.priors.parameter import Slot
from phyloformula.summaries.convergence import RHAT_FAILURE, is_prior_only
from phyloformula.terms.measurement import Measured

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import Scored

WARMUP, DRAWS = 120, 320  # in each chain
ANNEALING = 2.0  # its gradients, over those that the chains took
LARGE_ERROR = 0.3
MOST_EFFORT = 100


@dataclass(frozen=True, repr=False)
class MarginalLikelihood:
    """The probability of the data under a model, averaged over its prior.

    Attributes
    ----------
    logml
        Its natural logarithm.
    error
        The Monte Carlo standard error of `logml`.
    by_part
        `logml` for each tree or data set of a pooled fit.
    """

    logml: float
    error: float
    by_part: Floats = field(compare=False)
    scored: "Scored" = field(compare=False)
    measured: frozenset[str] = field(compare=False)  # the variables in me(), which count as data too

    def __repr__(self) -> str:
        text = f"Log marginal likelihood: {self.logml:.2f} (Monte Carlo error {self.error:.2g})"
        if len(self.by_part) == 1:
            return text
        effective = 1 / np.sum(special.softmax(self.by_part) ** 2)
        return f"{text}\nThe mean over {len(self.by_part):,} trees or data sets, of which about {effective:.0f} count."


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """How many times more probable the data are under the first model than under the second.

    `log_bf` is the natural logarithm of `bf`, and `error` its Monte Carlo standard error.
    """

    log_bf: float
    error: float

    @property
    def bf(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    def __float__(self) -> float:
        return self.bf

    def __repr__(self) -> str:
        return (
            f"Bayes factor for the first model over the second: {self.bf:.3g} "
            f"(log {self.log_bf:.2f}, Monte Carlo error {self.error:.2g})"
        )


def marginal_likelihood(fit: Posterior, *, effort: float = 1, seed: int | None = None) -> MarginalLikelihood:
    """Estimate the probability of the data under this model, by bridge sampling.

    Every prior must be proper, and the result depends on their widths however many data there are. For a pooled fit
    it is the mean over the trees or data sets.

    Parameters
    ----------
    effort
        Multiplies the work. Four times as much halves the error.
    seed
        By default the fit's, so that the result is always the same.

    Returns
    -------
    An object with `logml`, the natural logarithm, and its Monte Carlo `error`.
    """
    if isinstance(effort, bool) or not isinstance(effort, Real) or not 1 <= float(effort) <= MOST_EFFORT:
        raise PhyloformulaError(f"`effort` must be a number from 1 to {MOST_EFFORT}, not {effort!r}.")
    scored, measured = _data_of(fit)
    require_proper_priors(fit.design)
    own_seed = (fit.sampled.settings.seed or 0) if fit.sampled.settings else 0
    seeds = np.random.SeedSequence([own_seed if seed is None else whole_number("seed", seed, 0), 1])
    with ONE_BLAS_THREAD:
        found = [_estimate(part, effort, own) for part, own in zip(fit.parts, seeds.spawn(len(fit.parts)), strict=True)]
    logs, errors, rhats, divergent = np.array(found).T
    error = float(np.linalg.norm(special.softmax(logs) * errors))
    if not np.isfinite(logs).all():
        raise PhyloformulaError("The posterior is too irregular for bridge sampling. Compare the models with loo().")
    if rhats.max() > RHAT_FAILURE or divergent.max() > 0.01:
        warn(
            f"The chains behind the marginal likelihood mixed poorly (R-hat {rhats.max():.2f}, {divergent.max():.1%} "
            "divergent), so its error may be larger than stated. Raise `effort`, or use narrower priors."
        )
    elif error > LARGE_ERROR:
        warn(f"The log marginal likelihood has a Monte Carlo error of {error:.2g}. effort=4 about halves it.")
    return MarginalLikelihood(float(special.logsumexp(logs) - np.log(len(logs))), error, logs, scored, measured)


def _estimate(part: Posterior, effort: float, seeds: np.random.SeedSequence) -> tuple[float, float, float, float]:
    """Return the log marginal likelihood, its error, and the new chains' worst R-hat and share of divergences."""
    from phyloformula.comparison.bridge import log_integral
    from phyloformula.inference.chain import Tuning
    from phyloformula.inference.mixing import mixing
    from phyloformula.inference.positions import sample_positions

    # What the fit needed in order to converge, these chains need too.
    needed, draws = part.sampled.kept_attempt if part.sampled.attempts else None, round(DRAWS * min(effort, 4))
    thin = math.ceil(effort / 4) * (needed.stretch if needed else 1)
    tuning = Tuning(WARMUP, draws * thin, thin, {"target_accept": needed.adapt_delta if needed else 0.8})
    density, positions, statistics = sample_positions(part.design, tuning, seeds)
    target = density.target
    gradients = ANNEALING * statistics["n_steps"].sum()
    estimate = log_integral(density, positions, gradients, np.random.default_rng(seeds.spawn(1)[0]))
    # The density of a transported field leaves out the constant of its standard normal noise.
    omitted = (len(target.guess) - target.parameters) * np.log(2 * np.pi) / 2 + log_prior_mass(part.design.priors)
    rhat = mixing(np.moveaxis(positions[..., np.flatnonzero(target.is_bounded)[:50]], -1, 0)).rhat
    rhat = np.append(rhat, mixing(statistics["logp"][None]).rhat)
    return estimate.log_integral - omitted, estimate.error, np.nanmax(rhat), statistics["diverging"].mean()


def require_proper_priors(design: Design, cure: str = "fit.update(prior=[{}])") -> None:
    names, cures = [], []
    for parameter in design.parameters:
        for position, prior in enumerate(design.priors.by_key[parameter.key]):
            if not prior.is_proper:
                slot = parameter.elements[position].slot
                width = 2.5 * np.broadcast_to(parameter.spread, parameter.shape).ravel()[position]
                names.append(parameter.names[position] if parameter.names else str(slot))
                cures.append(_prior_to_try(slot, prior, width))
    if names:
        raise PhyloformulaError(
            f"There is no marginal likelihood under a flat or improper prior, as on {listing(names)}. Choose priors "
            "as wide as the effects that you think plausible, since the result depends on them. For a start: "
            f"{cure.format(listing(dict.fromkeys(cures), quote=False))}."
        )


def _prior_to_try(slot: Slot, flat: Distribution, width: float) -> str:
    address = [f"{name}={value!r}" for name, value in vars(slot).items() if value and name != "class_"]
    address += [f"{name}={bound:g}" for name, bound in (("lb", flat.lb), ("ub", flat.ub)) if 0 < abs(bound) < np.inf]
    return f"pf.prior({', '.join([repr(f'normal(0, {width:.2g})'), repr(slot.class_), *address])})"


def _data_of(model: Posterior | MarginalLikelihood) -> tuple["Scored", frozenset[str]]:
    if isinstance(model, MarginalLikelihood):
        return model.scored, model.measured
    if is_prior_only(model):
        raise PhyloformulaError('This fit ignored the data, so it has no evidence. Drop sample_prior="only".')
    latents = model.design.latents.values()
    return scored_by(model), frozenset(latent.variable.text for latent in latents if isinstance(latent, Measured))


def marginal_likelihoods(models: Mapping[Any, Any], **options: Any) -> dict[Any, MarginalLikelihood]:
    """Return the results of fits to the same data, by name. Those that are results already stay as they are."""
    for name, model in models.items():
        if not isinstance(model, Posterior | MarginalLikelihood):
            raise PhyloformulaError(
                f"'{name}' must be a fit, or the result of its marginal_likelihood(), not {type(model).__name__}."
            )
    data = {name: _data_of(model) for name, model in models.items()}
    require_same_data({name: scored for name, (scored, _) in data.items()})
    measured = [variables for _, variables in data.values()]
    if apart := frozenset.union(*measured) - frozenset.intersection(*measured):
        raise PhyloformulaError(
            f"Only some of the models have me() terms for {listing(sorted(apart))}, whose measurements count as data. "
            'Keep the term in all, with the prior "constant(0)" on its coefficient where it has no effect.'
        )
    fits = {name: model for name, model in models.items() if isinstance(model, Posterior)}
    for name, fit in fits.items():
        try:
            require_proper_priors(fit.design)
        except PhyloformulaError as error:
            raise PhyloformulaError(f"In the model '{name}': {error}") from None
    found = {name: with_named_warnings(name, marginal_likelihood, fit, **options) for name, fit in fits.items()}
    return {**models, **found}


def bayes_factor(one: Any, other: Any, *, effort: float = 1, seed: int | None = None) -> BayesFactor:
    """Return how many times more probable the data are under `one` than under `other`.

    Parameters
    ----------
    one, other
        Fits to the same data, or results of their `marginal_likelihood`.
    effort, seed
        As in `Fit.marginal_likelihood`.

    Returns
    -------
    An object with `bf`, its natural logarithm `log_bf`, and the Monte Carlo `error` of that.
    """
    first, second = marginal_likelihoods({"one": one, "other": other}, effort=effort, seed=seed).values()
    return BayesFactor(first.logml - second.logml, math.hypot(first.error, second.error))
