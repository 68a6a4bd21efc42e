"""How much the priors matter: sensitivity by power scaling, and contraction from prior to posterior."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import probability
from phyloformula.posterior.estimates import Estimator
from phyloformula.posterior.posterior import Posterior, by_part, training_states
from phyloformula.priors.simulate import draw_proper_priors
from phyloformula.summaries.convergence import is_prior_only
from phyloformula.summaries.prior_draws import prior_columns, total_log_prior, unstored_priors
from phyloformula.summaries.variables import Catalogue, reported_names, stacked

POWERS = (0.99, 1.01)
LEAST_DRAWS = 100
PRIOR_DRAWS = 20_000


def _require_posterior(fit: Posterior, question: str) -> None:
    if is_prior_only(fit):
        raise PhyloformulaError(f'{question} compares prior and posterior. Fit without sample_prior="only".')
    if (count := min(part.sampled.count for part in fit.parts)) < LEAST_DRAWS:
        raise PhyloformulaError(f"{question} needs at least {LEAST_DRAWS} draws, not {count}. Raise `iter`.")


def _total_log_likelihood(fit: Posterior) -> Floats:
    totals = []
    for part in fit.parts:
        for count, state in training_states(part):
            terms = [
                likelihood.log_density(likelihood.outcome(state), state).sum(axis=-1)
                for likelihood in part.design.likelihoods
            ]
            totals.append(sum(terms, np.zeros(count)))
    return np.concatenate(totals)


def _sensitivity(fit: Posterior, draws: Floats, log_density: Floats) -> Floats:
    from arviz_stats.base import array_stats

    if np.ptp(log_density) == 0:
        return np.zeros(draws.shape[1])

    def weights(power: float) -> Floats:
        """Return importance weights under which each tree or data set keeps its share of the pooled posterior."""
        logs = [array_stats.power_scale_lw(own, power) for own in by_part(fit, log_density)]
        return np.concatenate([special.softmax(part_logs) * len(part_logs) for part_logs in logs])[None]

    lower, upper = map(weights, POWERS)
    return np.array([array_stats.power_scale_sense(column[None], lower, upper, *POWERS) for column in draws.T])


def prior_sensitivity(
    fit: Posterior, variable: str | Sequence[str] | None = None, regex: bool = False, threshold: float = 0.05
) -> pd.DataFrame:
    """Measure how far each posterior moves when the priors, or the likelihood, are raised to a power near 1.

    This is the power scaling of Kallioinen et al. (2023), and needs no refit. Only the priors in `Model.priors`
    are scaled, and not the distribution of the group effects.

    Parameters
    ----------
    variable, regex
        As in `draws`; by default the parameters of the summary that are not constant.
    threshold
        The sensitivity from which a parameter gets a diagnosis.

    Returns
    -------
    DataFrame
        The sensitivity to the `prior` and to the `likelihood`, and a `diagnosis`, which is blank if all is well.
    """
    _require_posterior(fit, "prior_sensitivity()")
    threshold, catalogue = probability("threshold", threshold), Catalogue(fit)
    names = catalogue.select(variable, regex, reported_names(fit))
    draws = catalogue.draws(names)
    if unstored := unstored_priors(fit):
        warn(f"The priors of {listing(unstored)} are not scaled, because the fit has no draws of them.")
    varies = np.ptp(draws, axis=0) > 0
    prior = _sensitivity(fit, draws[:, varies], total_log_prior(fit))
    likelihood = _sensitivity(fit, draws[:, varies], _total_log_likelihood(fit))
    diagnosis = np.select(
        [prior < threshold, likelihood < threshold],
        ["", "potential strong prior / weak likelihood"],
        "potential prior-data conflict",
    )
    return pd.DataFrame({"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}, pd.Index(names)[varies])


def _width(draws: Floats) -> Floats:
    """Half the central 68.3% interval: a normal's standard deviation, but stable under heavy tails too."""
    return np.diff(Estimator(special.ndtr([-1, 1])).numbers(draws)[:, 2:])[:, 0] / 2


def prior_contraction(fit: Posterior) -> pd.DataFrame:
    """Compare each parameter's posterior with its prior. Needs no `sample_prior`.

    Returns
    -------
    DataFrame
        `Prior.Width` and `Post.Width`, each half of the central 68.3% interval, which for a normal distribution is its
        standard deviation; and `Contraction`, which is `1 - (Post.Width / Prior.Width) ** 2`. Near 1, the data decide
        the parameter; near 0, they say nothing of it. A flat prior has infinite width and no contraction.
    """
    _require_posterior(fit, "prior_contraction()")
    design = fit.design
    drawn = draw_proper_priors(design.parameters, design.priors, PRIOR_DRAWS, np.random.default_rng(0))
    priors = prior_columns(design, drawn)
    # The prior of class Intercept is for the centred intercept, which the summary leaves out.
    centred = [
        name
        for parameter in design.parameters
        if parameter.elements and not parameter.is_needed
        for name in parameter.names
    ]
    names = [name for name in dict.fromkeys(reported_names(fit) + centred) if name in fit.columns]
    names = [name for name in names if np.ptp(fit.columns[name]) > 0]
    before = np.array([_width(priors[name][:, None])[0] if name in priors else np.inf for name in names])
    after = _width(stacked(fit, names))
    contraction = np.where(np.isfinite(before), 1 - (after / before) ** 2, np.nan)
    return pd.DataFrame({"Prior.Width": before, "Post.Width": after, "Contraction": contraction}, names)
