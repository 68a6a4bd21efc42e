"""Leaves each row out of a Gaussian field's posterior by a downdate.

With the row's precision `L L'` and its predictors' covariance `S`, that leaves `I - L' S L`: the residuals' share of
the row's variance given the others. Where that share is tiny, the subtraction loses all its digits. But the density
then hardly depends on the residuals, so they are widened until it is accurate.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from phyloformula.comparison import small_matrices as small
from phyloformula.comparison.held_out import to_frame_rows
from phyloformula.design.design import add_effects
from phyloformula.design.likelihood import Likelihood, NormalForm, State
from phyloformula.latent.field import Field
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Naming

# A row's sharpness is its precision times the mean square of what the field and the residuals have to explain.
SHARPNESS_CAPS = 10.0 ** np.arange(11, 4, -1)
ROUND_OFF = 3e-13  # times the sharpness: the least share that is right to three or four digits
SLIGHT = 0.01  # the largest share that the added noise may have


class Downdate(NamedTuple):
    """For each draw and row of the frame."""

    log_density: Floats  # less the row's log-likelihood at its peak
    share: Floats  # with several responses, the least


@dataclass(frozen=True)
class WithForm(Likelihood):
    form: NormalForm

    def normal_form(self, state: State) -> NormalForm:
        return self.form


@dataclass(frozen=True)
class Downdating:
    field: Field
    state: State  # without the field's effects
    size: int  # the rows of the frame
    is_held_out: bool  # whether the field has not seen the wanted rows, whose variance then only adds to its own

    def log_density(self, forms: list[NormalForm]) -> Floats:
        """Return the density of each row of these forms given the others, less its log-likelihood at its peak."""
        with np.errstate(all="ignore"):
            found, share = self._downdate(self.field, forms)
            if self.is_held_out:
                return found
            sharpness = reduce(np.maximum, [self._sharpness(form, own) for form in forms for own in form.target])
            # The sharpest row also blurs the factorisation that all rows share.
            sharpest = sharpness.max(axis=-1, keepdims=True)
            is_lost = ~(share > ROUND_OFF * sharpness) | (ROUND_OFF * sharpest > 1)
            for cap in SHARPNESS_CAPS:
                if (is_lost & (sharpest > cap)).any():
                    widened, share = self._widened(forms, cap)
                    is_accurate = share > ROUND_OFF * np.minimum(sharpness, cap)
                    is_mended = is_lost & is_accurate & (share * np.minimum(sharpness / cap, 1) < SLIGHT)
                    found, is_lost = np.where(is_mended, widened, found), is_lost & ~is_mended
        return found

    def _in_frame(self, naming: Naming, array: Array) -> Array:
        return to_frame_rows(array, self.state.observed[naming.resp].positions, self.size)

    def _mean_squares(self, form: NormalForm, naming: Naming) -> Floats:
        precision, errors = form.precision[naming, naming], form.target[naming] - self.state.linear[naming]
        precision, errors = np.broadcast_arrays(precision, errors)
        return np.ones(errors.shape) * (errors**2).mean(axis=-1, keepdims=True, where=precision > 0)

    def _sharpness(self, form: NormalForm, naming: Naming) -> Floats:
        return self._in_frame(naming, form.precision[naming, naming] * self._mean_squares(form, naming))

    def _widened(self, forms: list[NormalForm], cap: float) -> Downdate:
        """Downdate with noise added to the residuals, so that no row is sharper than `cap`."""
        wanted = {naming for form in forms for naming in form.target}
        likelihoods, peaks = [], []
        for likelihood in self.field.exact:
            form = likelihood.normal_form(self.state)
            assert form is not None
            sharp = [naming for naming in form.target if (self._sharpness(form, naming) > cap).any()]
            noises = self.field.representable({naming: cap / self._mean_squares(form, naming) for naming in sharp})
            for naming, noise in noises.items():
                form, log_ratio = _with_noise(form, naming, noise)
                if naming in wanted:
                    peaks.append(self._in_frame(naming, log_ratio))
            likelihoods.append(WithForm(likelihood.responses, form))
        field = replace(self.field, exact=tuple(likelihoods))
        density, share = self._downdate(field, [own.form for own in likelihoods if wanted & set(own.form.target)])
        return Downdate(density + small.total(peaks), share)

    def _downdate(self, field: Field, forms: list[NormalForm]) -> Downdate:
        targets = {naming: target for form in forms for naming, target in form.target.items()}
        precisions = {pair: weight for form in forms for pair, weight in form.precision.items()}
        root = small.cholesky([[self._in_frame(a, precisions.get((a, b), 0.0)) for b in targets] for a in targets])
        effects, covariances = field.moments(self.state, field.no_sites())
        fitted = add_effects(self.state, field.design.rows, effects).linear
        errors = [self._in_frame(naming, target - fitted[naming]) for naming, target in targets.items()]
        half = [small.times_transposed(root, [covariances.get((a, b), 0.0) for b in targets]) for a in targets]
        seen = [small.times_transposed(root, list(column)) for column in zip(*half, strict=True)]
        sign = 1 if self.is_held_out else -1
        left = small.cholesky([[(i == j) + sign * entry for j, entry in enumerate(row)] for i, row in enumerate(seen)])
        squares = small.total([entry**2 for entry in small.solve(left, small.times_transposed(root, errors))])
        least = reduce(np.minimum, [row[-1] for row in left])
        return Downdate(-sign * small.log_determinant(left) - squares / 2, least**2)


def _with_noise(form: NormalForm, naming: Naming, precision: Floats) -> tuple[NormalForm, Floats]:
    """Add independent noise to one response (Sherman-Morrison). Also return what that adds to the log of the peak."""
    old = dict(form.precision)
    total = (old[naming, naming] + precision).clip(1e-300)
    kept = np.where(old[naming, naming] > 0, precision / total, 1)
    new = {
        (a, b): entry * kept if naming in (a, b) else entry - old[a, naming] * old[naming, b] / total
        for (a, b), entry in old.items()
    }
    return NormalForm(form.target, new), np.log(kept) / 2
