"""A dense covariance under Gaussian rows, integrated out in its eigenvectors, as in FaST-LMM (Lippert and others 2011).

If the rows' precisions only ever change by a common factor, one basis makes both them and the prior diagonal. The
residuals are turned into that basis column by column of the design, once, so that a gradient takes linear time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula import ops
from phyloformula.design.design import Design
from phyloformula.design.likelihood import State
from phyloformula.gaussian import passes
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.latent.field import Effects, Pair
from phyloformula.latent.tree_field import Layer, TreeField, attach, slots_of
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block


@dataclass(frozen=True, eq=False)
class SpectralField(TreeField):
    """Each predictor has one slot. All have the same rows, levels and covariate."""

    can_trail = False

    eigenvalues: Floats  # each node's precision, where the common factor is 1
    shares: Floats  # each row's precision then; the largest is 1

    @property
    def can_integrate(self) -> bool:
        return True

    def process(self, values: Values) -> TreeProcess:
        return star(len(self.parent) - 1, self.basis)

    def _common_factors(self, rows: Mapping[Pair, Array]) -> Array:
        """Return the precision among the predictors of a row whose share is 1: (..., 1, k, k)."""

        def of(pair: Pair) -> Array:
            weights = rows.get(pair, np.zeros(1)) * np.ones(1)
            return weights if ops.is_single(weights) else ops.take(weights, self.shares.argmax(keepdims=True))

        return ops.stack([ops.stack([of((one, other)) for other, _ in self.slots]) for one, _ in self.slots], -2)

    def gather_precision(self, rows: Mapping[Pair, Array]) -> Array:
        return self.eigenvalues[:, None, None] * self._common_factors(rows)

    def representable(self, weights: Mapping[Naming, Floats]) -> Mapping[Naming, Floats]:
        top = self.shares.argmax(keepdims=True)
        return {naming: own[..., top] * self.shares for naming, own in weights.items()}

    @cached_property
    def _inverse_eigenvalues(self) -> Floats:
        is_seen = self.eigenvalues > len(self.eigenvalues) * np.finfo(float).eps * self.eigenvalues.max()
        return np.divide(1, self.eigenvalues, out=np.zeros(len(is_seen)), where=is_seen)

    def _least_squares(self, rows: Array) -> Array:
        """Return the nodes, then the levels, that fit these residuals best if the prior is left out."""
        places, _, covariate = next(iter(self.attachments.values()))
        nodes = self._to_nodes(rows * (self.shares * covariate[:, 0]), places, 1) * self._inverse_eigenvalues
        return ops.concatenate([nodes, ops.apply_matrix(self.basis, nodes[..., 1:])])

    def integrate(self, state: State) -> tuple[Effects, Array]:
        """The rows' likelihood at the least-squares effects lacks only a Gaussian term for each node."""
        forms = [likelihood.normal_form(state) for likelihood in self.exact]
        targets = {naming: target for form in forms if form for naming, target in form.target.items()}
        precision = self.gather_precision(
            {pair: weights for form in forms if form for pair, weights in form.precision.items()}
        )
        fitted = ops.stack(
            [
                _map_residuals(self._least_squares, self.design, state, naming, targets[naming])
                for naming, _ in self.slots
            ]
        )
        nodes, levels = fitted[..., : len(self.parent), :], fitted[..., len(self.parent) :, :]
        information = (precision * nodes[..., None, :]).sum(axis=-1)
        means, density = passes.integrate(
            self.prior(state.values)._replace(precision=precision, information=information)
        )
        errors = nodes - means
        distance = (precision * errors[..., None, :] * errors[..., None]).sum(axis=(-3, -2, -1))
        return {
            block.key: ops.take(levels, np.array(self._slots_of(block))) for block in self.blocks
        }, density - distance / 2


def _map_residuals(
    linear_map: Callable[[Array], Array], design: Design, state: State, naming: Naming, target: Array
) -> Array:
    """Return `linear_map(target - predictor)`. The map meets fixed columns, and not their sum, wherever it can."""
    predictor, values = design.predictors[naming], state.values
    population, encoded = predictor.population, design.rows.terms[naming]
    size = len(encoded[0])
    rest = target - sum(
        term.contribute(data, values) for term, data in zip(predictor.special, encoded[1:], strict=True)
    )
    columns, coefficients = [np.ones((size, 1))], [population.intercept(values) + np.zeros(1)]
    if population.names:
        columns, coefficients = [*columns, encoded[0]], [*coefficients, values[naming.name("b")]]
    for key, loadings in design.rows.loadings.items():
        for loading in (loading for loading in loadings if loading.naming == naming and key in values):
            levels = ops.shape(values[key])[-2]
            if levels * len(loading.columns) > size:
                rest = rest - loading.contribute(values[key])
                continue
            indicators = loading.codes[:, None] == np.arange(levels)
            columns += [indicators * covariate[:, None] for covariate in loading.matrix.T]
            coefficients += [values[key][..., column] for column in loading.columns]
    return linear_map(rest) - ops.apply_matrix(linear_map(np.hstack(columns).T).T, ops.concatenate(coefficients))


def _row_shares(layer: tuple[Block, ...], design: Design, probes: list[State]) -> Floats | None:
    """Return the rows' precisions over the largest, if those are the same for all predictors and parameters."""
    loadings = [loading for block in layer for loading in design.rows.loadings[block.key]]
    namings, first = [naming for naming, _ in slots_of(layer)], loadings[0]
    if not len(set(namings)) == len(namings) == len(loadings) or not all(
        np.array_equal(loading.codes, first.codes) and np.array_equal(loading.matrix, first.matrix)
        for loading in loadings
    ):
        return None
    likelihoods = [likelihood for likelihood in design.likelihoods if set(namings) & set(likelihood.predictors)]
    forms = [form for likelihood in likelihoods for state in probes if (form := likelihood.normal_form(state))]
    if {naming for form in forms for naming in form.target} != set(namings):
        return None
    rows = np.array([weights * np.ones(len(first.codes)) for form in forms for weights in form.precision.values()])
    rows = rows[rows.any(axis=1)]
    shares = rows / np.take_along_axis(rows, np.abs(rows).argmax(axis=1, keepdims=True), axis=1)
    return shares[0] if len(shares) and np.allclose(shares, shares[0], rtol=1e-10, atol=0) else None


def can_diagonalise(layer: tuple[Block, ...], design: Design, probes: list[State]) -> bool:
    """`layer` has blocks with one dense covariance, and the `probes` differ in every parameter."""
    return _row_shares(layer, design, probes) is not None


def spectral_field(layer: tuple[Block, ...], design: Design, probes: list[State]) -> SpectralField:
    shares, covariance = _row_shares(layer, design, probes), layer[0].covariance
    assert shares is not None
    _, _, codes, covariate = design.rows.loadings[layer[0].key][0]
    basis, eigenvalues = covariance.spectrum(np.bincount(codes, shares * covariate[:, 0] ** 2, len(covariance.levels)))
    nodes, attachments = star(len(eigenvalues)), attach(layer, design, lambda codes: codes)
    layers = (Layer(layer, nodes.levels, None),)
    return SpectralField(
        layers, slots_of(layer), nodes.parent, attachments, basis, np.pad(eigenvalues, (1, 0)), shares, design=design
    )
