"""The prior of each level's effects given those of all other levels, which cross-validation integrates over."""

import numpy as np

from phyloformula.covariance.base import Covariance
from phyloformula.gaussian.dense import inverse
from phyloformula.gaussian.observed_tree import EXACT, leave_one_out
from phyloformula.ops import Floats, Values


class GivenOtherLevels:
    """The distribution of each level's effects given those of all the other levels."""

    def __init__(self, covariance: Covariance) -> None:
        self.covariance = covariance
        self.is_stepwise = covariance.is_stepwise
        self.observed = covariance.observed(len(covariance.levels))
        is_fixed_matrix = not (self.is_stepwise or self.observed or covariance.parameters)
        self.inverse = inverse(covariance.dense({}))[0] if is_fixed_matrix else None

    def moments(self, values: Values, effects: Floats) -> tuple[list[Floats], Floats]:
        """Return each column's mean (draws, levels), and the variance by which to multiply the effects' covariance."""
        columns = np.moveaxis(effects, -1, 0)
        if self.is_stepwise:
            process = self.covariance.process(values)
            assert process is not None
            ones = np.ones(len(process.levels))
            found = [leave_one_out(process, ones, ones / EXACT, column) for column in columns]
            return [mean for mean, _ in found], found[0][1]
        if self.observed is not None:
            markov = self.covariance.markov(values)
            assert markov is not None
            means, variances = self.observed.leave_one_out(markov, effects)
            return list(np.moveaxis(means, -1, 0)), variances
        if self.inverse is not None:
            variance = 1 / np.diag(self.inverse)
            return [column - column @ self.inverse * variance for column in columns], variance
        means, variances = np.empty(effects.shape), np.empty(effects.shape[:2])
        for draw, own in enumerate(effects):
            at_draw = {parameter.key: values[parameter.key][draw] for parameter in self.covariance.parameters}
            precision = inverse(self.covariance.dense(at_draw))[0]
            variances[draw] = 1 / np.diag(precision)
            means[draw] = own - precision @ own * variances[draw, :, None]
        return list(np.moveaxis(means, -1, 0)), variances
