"""Every family written again with SciPy, from brms's documentation of its parametrisations."""

import numpy as np
from scipy import special, stats


class Mix:
    """A mixture of frozen distributions and of point masses, which are given as numbers."""

    def __init__(self, *weighted):
        self.parts = [(weight, stats.randint(d, d + 1) if np.isscalar(d) else d) for weight, d in weighted]
        self.atoms = [d for _, d in weighted if np.isscalar(d)]

    def density(self, y):
        def term(d):
            return d.pmf(y) if hasattr(d, "pmf") else np.where(np.isin(y, self.atoms), 0, d.pdf(y))

        return sum(weight * term(d) for weight, d in self.parts)

    def cdf(self, y):
        return sum(weight * d.cdf(y) for weight, d in self.parts)

    def mean(self):
        return sum(weight * d.mean() for weight, d in self.parts)


def _skew_normal(mu, sigma, alpha):
    mean, variance = stats.skewnorm.stats(alpha)
    return stats.skewnorm(alpha, mu - sigma * mean / np.sqrt(variance), sigma / np.sqrt(variance))


def _asymmetric_laplace(mu, sigma, quantile):
    return stats.laplace_asymmetric(np.sqrt(quantile / (1 - quantile)), mu, sigma / np.sqrt(quantile * (1 - quantile)))


class _VonMises:
    def __init__(self, mu, kappa):
        self.frozen, self.mean = stats.vonmises(kappa, mu), lambda: mu

    def pdf(self, y):
        return self.frozen.pdf(y) * (np.abs(y) <= np.pi)

    def cdf(self, y):
        return self.frozen.cdf(np.clip(y, -np.pi, np.pi)) - self.frozen.cdf(-np.pi)


def _negbinomial(mu, shape, rate=1):
    return stats.nbinom(shape * rate, shape / (shape + mu))


# Name -> the values of its parameters, and the distribution at any values.
PLAIN = {
    "gaussian": ({"mu": 0.6, "sigma": 1.3}, lambda mu, sigma: stats.norm(mu, sigma)),
    "student": ({"mu": 0.6, "sigma": 1.3, "nu": 4.5}, lambda mu, sigma, nu: stats.t(nu, mu, sigma)),
    "skew_normal": ({"mu": 0.6, "sigma": 1.3, "alpha": 2.5}, _skew_normal),
    "exgaussian": (
        {"mu": 0.6, "sigma": 0.7, "beta": 1.4},
        lambda mu, sigma, beta: stats.exponnorm(beta / sigma, mu - beta, sigma),
    ),
    "asym_laplace": ({"mu": 0.6, "sigma": 0.5, "quantile": 0.3}, _asymmetric_laplace),
    "lognormal": ({"mu": 0.6, "sigma": 0.7}, lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu))),
    "gamma": ({"mu": 2.2, "shape": 1.7}, lambda mu, shape: stats.gamma(shape, 0, mu / shape)),
    "weibull": (
        {"mu": 2.2, "shape": 1.7},
        lambda mu, shape: stats.weibull_min(shape, 0, mu / special.gamma(1 + 1 / shape)),
    ),
    "exponential": ({"mu": 2.2}, lambda mu: stats.expon(0, mu)),
    "inverse.gaussian": ({"mu": 1.2, "shape": 2.7}, lambda mu, shape: stats.invgauss(mu / shape, 0, shape)),
    "von_mises": ({"mu": 0.9, "kappa": 1.8}, _VonMises),
    "beta": ({"mu": 0.35, "phi": 6.0}, lambda mu, phi: stats.beta(mu * phi, (1 - mu) * phi)),
    "bernoulli": ({"mu": 0.35}, lambda mu: stats.bernoulli(mu)),
    "binomial": ({"mu": 0.35, "trials": 12.0}, lambda mu, trials: stats.binom(np.int64(trials), mu)),
    "beta_binomial": (
        {"mu": 0.35, "phi": 6.0, "trials": 12.0},
        lambda mu, phi, trials: stats.betabinom(np.int64(trials), mu * phi, (1 - mu) * phi),
    ),
    "poisson": ({"mu": 3.4}, lambda mu, rate=1: stats.poisson(mu * rate)),
    "negbinomial": ({"mu": 3.4, "shape": 2.3}, _negbinomial),
    "geometric": ({"mu": 3.4}, lambda mu, rate=1: _negbinomial(mu, 1, rate)),
}


def _with_zeros(base, zero):
    values, make = PLAIN[base]

    def mixed(**given):
        share = given.pop(zero)
        rest = make(**given)
        if zero == "hu" and hasattr(rest, "pmf"):
            # A hurdle is an inflation whose share may be negative.
            share = 1 - (1 - share) / rest.sf(0)
        return Mix((share, 0), (1 - share, rest))

    return values | {zero: 0.25}, mixed


def _zero_one(mu, phi, zoi, coi):
    return Mix((zoi * (1 - coi), 0), (zoi * coi, 1), (1 - zoi, PLAIN["beta"][1](mu, phi)))


def _mixture(first, second):
    values = {
        f"{name}{k}": value * k for k, each in [(1, first), (2, second)] for name, value in PLAIN[each][0].items()
    }

    def mixed(theta1, theta2, **given):
        shared = {name: value for name, value in given.items() if not name[-1].isdigit()}
        parts = [
            PLAIN[each][1](**{name[:-1]: value for name, value in given.items() if name[-1] == k}, **shared)
            for k, each in [("1", first), ("2", second)]
        ]
        return Mix((theta1, parts[0]), (theta2, parts[1]))

    return values | {"theta1": 0.3, "theta2": 0.7}, mixed


NUMERIC = (
    {name: (values, lambda make=make, **given: Mix((1, make(**given)))) for name, (values, make) in PLAIN.items()}
    | {
        f"zero_inflated_{b}": _with_zeros(b, "zi")
        for b in ("poisson", "negbinomial", "binomial", "beta_binomial", "beta")
    }
    | {f"hurdle_{base}": _with_zeros(base, "hu") for base in ("poisson", "negbinomial", "gamma", "lognormal")}
    | {"zero_one_inflated_beta": (PLAIN["beta"][0] | {"zoi": 0.3, "coi": 0.6}, _zero_one)}
    | {f"mixture({a}, {b})": _mixture(a, b) for a, b in [("gaussian", "student"), ("poisson", "negbinomial")]}
)

INVERSE_LINKS = {
    "identity": lambda x: x,
    "log": np.exp,
    "logm1": lambda x: np.exp(x) + 1,
    "inverse": lambda x: 1 / x,
    "sqrt": lambda x: x**2,
    "1/mu^2": lambda x: x**-0.5,
    "softplus": lambda x: np.log1p(np.exp(x)),
    "squareplus": lambda x: (x + np.sqrt(x**2 + 4)) / 2,
    "tan_half": lambda x: 2 * np.arctan(x),
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "probit_approx": lambda x: special.expit(0.07056 * x**3 + 1.5976 * x),
    "cloglog": lambda x: 1 - np.exp(-np.exp(x)),
    "cauchit": stats.cauchy.cdf,
    "softit": lambda x: np.log1p(np.exp(x)) / (1 + np.log1p(np.exp(x))),
}


def _sequential(stops):
    return np.append(stops, 1) * np.cumprod(np.append(1, 1 - stops))


def _adjacent(ups):
    weights = np.array([np.prod(ups[:k]) * np.prod(1 - ups[k:]) for k in range(len(ups) + 1)])
    return weights / weights.sum()


# Name -> the categories' probabilities, from the link's CDF and disc * (thresholds - mu).
ORDINAL = {
    "cumulative": lambda cdf, margins: np.diff([0, *cdf(margins), 1]),
    "hurdle_cumulative": lambda cdf, margins: np.array([0.25, *(0.75 * np.diff([0, *cdf(margins), 1]))]),
    "sratio": lambda cdf, margins: _sequential(cdf(margins)),
    "cratio": lambda cdf, margins: _sequential(1 - cdf(-margins)),
    "acat": lambda cdf, margins: _adjacent(cdf(-margins)),
}
UNORDERED = ("categorical", "multinomial", "dirichlet")
