"""The methods of `Fit` that draw pictures."""

from phyloformula.plots import (
    checks,
    correlations,
    estimates,
    fitted_tree,
    groups,
    orchard,
    pairs,
    parameters,
    paths,
    ribbons,
)
from phyloformula.plots import residuals as residual_plots
from phyloformula.posterior.posterior import Posterior


class Plots(Posterior):
    plot = parameters.plot
    plot_estimates = estimates.plot_estimates
    plot_contrasts = estimates.plot_contrasts
    plot_prior_posterior = parameters.plot_prior_posterior
    pp_check = checks.pp_check
    conditional_effects = ribbons.conditional_effects
    plot_effects = groups.plot_effects
    plot_shrinkage = groups.plot_shrinkage
    plot_tree = fitted_tree.plot_tree
    plot_correlations = correlations.plot_correlations
    plot_pairs = pairs.plot_pairs
    plot_paths = paths.plot_paths
    plot_residuals = residual_plots.plot_residuals
    plot_orchard = orchard.plot_orchard
