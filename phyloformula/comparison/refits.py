"""Fits a model again without some rows, and scores those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from phyloformula.bound_model import FittedModel, parts_of, sampler_settings
from phyloformula.comparison.densities import log_mean_density, plan_integration
from phyloformula.comparison.held_out import holding_out
from phyloformula.comparison.psis import log_mean_exp
from phyloformula.comparison.series import require_plain_series, with_series_held_out
from phyloformula.design.design import build_design
from phyloformula.design.propriety import require_posterior
from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.executors import as_executor, run_fits
from phyloformula.inference.progress import progress_bar
from phyloformula.inference.settings import Settings, available_cores, whole_number
from phyloformula.latent.error_effects import with_error_effects
from phyloformula.ops import Floats, Indices
from phyloformula.pooling.parts import ModelPart
from phyloformula.posterior.arguments import refuse_unknown
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_label, response_named
from phyloformula.prediction.posterior_draws import log_lik
from phyloformula.priors.user import as_priors
from phyloformula.summaries.convergence import convergence_problems

SAMPLER_SETTINGS = ("chains", "iter", "warmup", "thin", "control", "method")


@dataclass(frozen=True)
class Refit:
    """One tree or data set, and the positions in its frame of the rows to hold out."""

    part: ModelPart
    rows: Indices
    responses: list[str]
    settings: Settings
    cores: int

    def __reduce__(self) -> tuple[Any, ...]:
        return Refit, (self.part.for_worker(), self.rows, self.responses, self.settings, self.cores)

    @property
    def training(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.part.design.frame)), self.rows)

    def check(self) -> None:
        """Refuse a refit whose rows leave a coefficient with a flat prior unknown."""
        design = self.part.design
        require_plain_series(
            [likelihood for likelihood in design.likelihoods if likelihood.responses[0].name in self.responses]
        )
        try:
            require_posterior(replace(design, frame=design.frame.take(self.training)))
        except PhyloformulaError as error:
            raise PhyloformulaError(f"Without {design.frame.describe(self.rows)}: {error}") from None

    def run(self) -> tuple[Floats, list[str]]:
        """Return the held-out rows' log predictive densities, and what is wrong with the draws."""
        from phyloformula.inference.sampling import sample

        design = self.part.design
        if any(likelihood.residual_term for likelihood in design.likelihoods):
            return self._run_on_fewer_rows()
        design = with_error_effects(design)
        held_out = with_series_held_out(design, self.training, self.responses)
        draws = sample(holding_out(held_out, self.training, self.responses), self.settings, self.cores, False)
        refit = Posterior(design, draws)
        integration = plan_integration(refit, self.responses, self.training)
        return log_mean_density(refit, integration, self.rows), convergence_problems(refit)

    def _run_on_fewer_rows(self) -> tuple[Floats, list[str]]:
        """Refit without the held-out rows and predict them as new data: correlated rows cannot be switched off."""
        from phyloformula.inference.sampling import sample

        whole, data = self.part.design, self.part.data
        priors, rows = as_priors(whole.priors.table), whole.frame.rows[self.training]
        design = build_design(self.part.formula, data, self.part.family, priors, self.part.sources, rows=rows)
        refit = Posterior(design, sample(design, self.settings, self.cores, False))
        labels = [response_label(response_named(design, name)) for name in self.responses]
        held_out = data.iloc[whole.frame.rows[self.rows]]
        densities = log_lik(refit, held_out, resp=labels, allow_new_levels=True, seed=self.settings.seed).to_numpy()
        return log_mean_exp(densities.reshape(-1, len(self.rows))), convergence_problems(refit)


@dataclass(frozen=True)
class Refitter:
    fit: FittedModel
    settings: Settings
    cores: int
    executor: Any
    progress: bool | None

    @classmethod
    def of(cls, fit: FittedModel, seed: int | None, executor: Any, given: Mapping[str, Any]) -> "Refitter":
        """Check the arguments. Sampler settings that are not `given` are the fit's own."""
        refuse_unknown(given, [*SAMPLER_SETTINGS, "cores", "progress"])
        executor, cores = as_executor(executor), given.get("cores")
        kept: dict[str, Any] = asdict(fit.sampled.settings or sampler_settings(fit.model)) | {"sample_prior": "no"}
        changed = {name: given[name] for name in SAMPLER_SETTINGS if given.get(name) is not None}
        kept |= ({"warmup": None} if "iter" in changed else {}) | ({} if seed is None else {"seed": seed})
        cores = whole_number("cores", cores, 1) if cores is not None else 1 if executor else available_cores()
        return cls(fit, Settings(**kept | changed), cores, executor, given.get("progress"))

    def score(self, folds: Sequence[Indices], responses: list[str]) -> list[Floats]:
        """Return, for each fold, its rows' log densities under a fit to the other rows."""
        parts = parts_of(self.fit.model)
        seeds = iter(np.random.SeedSequence(self.settings.seed).generate_state(len(folds) * len(parts)).tolist())
        jobs = [
            Refit(part, rows, responses, replace(self.settings, seed=next(seeds)), self.cores)
            for rows in folds
            for part in parts
        ]
        for job in jobs[:: len(parts)]:
            job.check()
        results = {}
        with progress_bar("Refitting", len(jobs), self.progress) as show:
            for number, future in run_fits(Refit.run, jobs, self.executor, self.cores):
                results[number] = future.result()
                show(len(results))
        if troubled := sorted(number for number, (_, problems) in results.items() if problems):
            folds_named = listing(dict.fromkeys(number // len(parts) + 1 for number in troubled), quote=False)
            warn(
                f"Of {len(folds):,} refits, these had problems: {folds_named}. The first: {results[troubled[0]][1][0]}"
            )
        return [
            log_mean_exp(np.array([results[start + offset][0] for offset in range(len(parts))]))
            for start in range(0, len(jobs), len(parts))
        ]
