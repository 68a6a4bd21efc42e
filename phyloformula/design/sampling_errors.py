"""Known sampling errors that are correlated between rows: `se(s, cluster =, rho =)` and `se(cov =, gr =)`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.columns.frame import Frame
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.known_errors import KnownErrors
from phyloformula.covariance.source import Source
from phyloformula.design.likelihood import COUPLINGS, Likelihood, State
from phyloformula.design.response import Observed, Response
from phyloformula.errors import listing
from phyloformula.families.additions import Addition, StandardError
from phyloformula.formula.spec import MAIN
from phyloformula.gaussian import sparse
from phyloformula.gaussian.dense import groups_of
from phyloformula.ops import Array, Floats
from phyloformula.rlang.evaluate import option
from phyloformula.rlang.nodes import Node
from phyloformula.rlang.values import as_text

CODES = "se codes"  # each row's cluster, or its position in the matrix


@dataclass(frozen=True)
class CorrelatedError(StandardError):
    """`se()` with correlated errors. Each row's marginal distribution is that of a plain `se()`."""

    source: Source | None = None

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        node = self.arguments["cluster" if self.source is None else "gr"]
        codes, labels = pd.factorize(as_text(frame[node]))
        if self.source is None:
            return super().read(frame, y) | {CODES: codes.astype(float)}
        if y is not None and len(labels) < len(codes):
            raise node.error(
                f"se(cov =) needs a label of its own for each row, but {node} repeats "
                f"{listing(labels[np.bincount(codes) > 1])}. Label each effect size."
            )
        positions = self.source.match(tuple(labels), node.text).positions[codes]
        return {"se": np.sqrt(self.source.diagonal[positions]), CODES: positions.astype(float)}

    def covariance(self, observed: Observed) -> KnownErrors:
        """Return the covariance of these rows' errors. Within clusters it is that of metafor's `vcalc`."""
        codes, se = observed.data[CODES].astype(np.int64), observed.data["se"]
        if self.source is not None:
            return KnownErrors.of(self.source.dense(codes))
        rho, sets = option(self.arguments, "rho", 0.0), [rows for rows in groups_of(codes) if len(rows)]
        largest, pairs = max(map(len, sets)), sum(len(rows) ** 2 for rows in sets)
        cure = "Write the shared error as a group term, (0 + se|cluster), with a constant sd."
        limits.refuse_above(limits.FACTOR_ENTRIES, pairs, "Pairs of rows in one cluster", cure)
        if not -1 / max(largest - 1, 1) <= rho <= 1:
            raise self.arguments["rho"].error(
                f"With up to {largest} rows in a cluster, rho must lie between {-1 / max(largest - 1, 1):.3g} and 1."
            )
        blocks = [np.outer(se[rows], se[rows]) * (rho + (1 - rho) * np.eye(len(rows))) for rows in sets]
        return KnownErrors.in_blocks(sets, blocks)


def learn_errors(
    addition: StandardError, inner: Any, frame: Frame, sources: Mapping[str, Source], left: Node
) -> Addition:
    """Return the form of `se()` that the arguments describe: independent errors, clusters or a matrix."""
    arguments = addition.arguments
    given = set(arguments) - {"sigma"}
    if given == {"x"}:
        return addition.around(inner, frame)
    if given == {"x", "cluster", "rho"}:
        return CorrelatedError(inner, arguments)
    if given == {"cov", "gr"}:
        grouping = Grouping(arguments["gr"].text, (), frame, np.zeros(0, np.int64), sources, ())
        return CorrelatedError(inner, arguments, grouping.source(arguments["cov"]))
    raise left.error(
        "Write se(s) for independent errors, se(s, cluster = study, rho = 0.5) for errors that are correlated within "
        "clusters, or se(cov = V, gr = effect) for a matrix of them. Each also takes sigma = TRUE."
    )


@dataclass(frozen=True)
class CorrelatedErrors(Likelihood):
    """Normal rows with the covariance `V + diag(sigma^2)`, which is as sparse as `V`."""

    addition: CorrelatedError
    fitted: Observed

    @cached_property
    def errors(self) -> KnownErrors:
        return self.addition.covariance(self.fitted)

    def _errors_of(self, state: State) -> KnownErrors:
        observed = state.observed[self.responses[0].name]
        is_fitted = all(np.array_equal(observed.data[key], self.fitted.data[key]) for key in ("se", CODES))
        return self.errors if is_fitted else self.addition.covariance(observed)

    def _centre(self, state: State) -> tuple[Array, Array]:
        (response,) = self.responses
        given = response.given(state.observed[response.name], state.linear, state.values)
        return given["mu"], given["sigma"]

    def log_density(self, y: Array, state: State) -> Array:
        (mu, sigma), errors = self._centre(state), self._errors_of(state)
        size = len(errors.levels)
        solved, log_root = sparse.transport(errors.elimination, errors.widened(sigma), y - mu, np.zeros(size))
        return log_root - ((solved * (y - mu)).sum(axis=-1, keepdims=True) + size * np.log(2 * np.pi)) / 2

    def given_others(self, y: Array, state: State) -> tuple[Floats, Floats]:
        """Return each row's mean and variance given the other rows."""
        (mu, sigma), errors = self._centre(state), self._errors_of(state)
        solved, inverse = sparse.moments(errors.elimination, errors.widened(sigma), y - mu)
        variance = 1 / inverse[..., errors.diagonal_places]
        return y - solved * variance, variance

    def pointwise(self, y: Array, state: State) -> Array:
        """Return each row's density given the others, so that importance sampling gives LOO."""
        mean, variance = self.given_others(y, state)
        return -((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2

    def simulate(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        (mu, sigma), errors = self._centre(state), self._errors_of(state)
        own, shared = rng.standard_normal((2, *draws, len(errors.levels)))
        return mu + sigma * own + errors.colour({}, shared[..., None])[..., 0]

    def simulate_given_others(self, state: State, draws: tuple[int, ...], rng: np.random.Generator) -> Floats:
        mean, variance = self.given_others(self.outcome(state), state)
        return mean + np.sqrt(variance) * rng.standard_normal((*draws, mean.shape[-1]))

    def normal_form(self, state: State) -> None:
        return None


def correlated_errors(response: Response, addition: CorrelatedError) -> Likelihood:
    family, left = response.family, response.plan.spec.left
    if not family.is_linear_normal or MAIN not in response.predictors:
        raise left.error(
            "Correlated sampling errors need the family gaussian, with the identity link and a linear formula. "
            "Otherwise use se(s), and a group term for the clusters."
        )
    if others := [f"{other.name}()" for other in response.additions if other is not addition]:
        raise left.error(
            f"Correlated sampling errors cannot be combined with {listing(others, quote=False)}. Remove it."
        )
    frame = response.predictors[MAIN].context.frame
    likelihood = CorrelatedErrors((response,), addition, response.observe(frame, with_response=True))
    if addition.fixed and likelihood.errors.own_share == 0:
        raise left.error(
            "The covariance of the sampling errors is singular, so some rows would determine others. "
            "Add sigma = TRUE, or use a correlation below 1."
        )
    return likelihood


COUPLINGS[CorrelatedError] = correlated_errors
