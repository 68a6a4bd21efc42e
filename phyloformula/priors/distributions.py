"""Stan's distributions, by Stan's names and parametrisations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.ops import Floats
from phyloformula.rlang.evaluate import constant
from phyloformula.rlang.nodes import Call, Name, Node
from phyloformula.rlang.parser import parse


def _anywhere(*_: float) -> tuple[float, float]:
    return -np.inf, np.inf


def _positive(*_: float) -> tuple[float, float]:
    return 0, np.inf


def _von_mises(stats: Any, mu: float, kappa: float) -> Any:
    """Return the von Mises distribution on [-pi, pi]. SciPy's own CDF starts at `mu - pi` instead."""

    class FromMinusPi(stats.rv_continuous):
        def _pdf(self, x: Floats) -> Floats:
            return stats.vonmises.pdf(x, kappa, mu)

        def _cdf(self, x: Floats) -> Floats:
            return stats.vonmises.cdf(x, kappa, mu) - stats.vonmises.cdf(-np.pi, kappa, mu)

        def _rvs(self, size: Any, random_state: np.random.Generator) -> Floats:
            return random_state.vonmises(mu, kappa, size)

    return FromMinusPi(a=-np.pi, b=np.pi)()


@dataclass(frozen=True)
class Form:
    """One kind of distribution.

    Attributes
    ----------
    arguments
        Their names, separated by spaces. A name that ends in `+` must be positive, and one in `%` between 0 and 1.
    pymc
        Maps the arguments to the name of a PyMC distribution and its keywords.
    scipy
        Maps `scipy.stats` and the arguments to a frozen distribution; None if improper.
    """

    arguments: str
    pymc: Callable[..., tuple[str, dict[str, Any]]]
    scipy: Callable[..., Any] | None = None
    support: Callable[..., tuple[float, float]] = _anywhere


FORMS = {
    "flat": Form("", lambda: ("Flat", {})),
    "jeffreys": Form("", lambda: ("Flat", {}), support=_positive),
    "std_normal": Form("", lambda: ("Normal", {}), lambda stats: stats.norm()),
    "normal": Form("mu sigma+", lambda m, s: ("Normal", {"mu": m, "sigma": s}), lambda stats, m, s: stats.norm(m, s)),
    "student_t": Form(
        "nu+ mu sigma+",
        lambda nu, m, s: ("StudentT", {"nu": nu, "mu": m, "sigma": s}),
        lambda stats, nu, m, s: stats.t(nu, m, s),
    ),
    "cauchy": Form(
        "mu sigma+", lambda m, s: ("Cauchy", {"alpha": m, "beta": s}), lambda stats, m, s: stats.cauchy(m, s)
    ),
    "double_exponential": Form(
        "mu sigma+", lambda m, s: ("Laplace", {"mu": m, "b": s}), lambda stats, m, s: stats.laplace(m, s)
    ),
    "logistic": Form(
        "mu sigma+", lambda m, s: ("Logistic", {"mu": m, "s": s}), lambda stats, m, s: stats.logistic(m, s)
    ),
    "gumbel": Form("mu beta+", lambda m, s: ("Gumbel", {"mu": m, "beta": s}), lambda stats, m, s: stats.gumbel_r(m, s)),
    "skew_normal": Form(
        "xi omega+ alpha",
        lambda m, s, a: ("SkewNormal", {"mu": m, "sigma": s, "alpha": a}),
        lambda stats, m, s, a: stats.skewnorm(a, m, s),
    ),
    "exp_mod_normal": Form(
        "mu sigma+ lambda+",
        lambda m, s, rate: ("ExGaussian", {"mu": m, "sigma": s, "nu": 1 / rate}),
        lambda stats, m, s, rate: stats.exponnorm(1 / (s * rate), m, s),
    ),
    "von_mises": Form(
        "mu kappa+",
        lambda m, k: ("VonMises", {"mu": m, "kappa": k}),
        _von_mises,
        lambda *_: (-np.pi, np.pi),
    ),
    "exponential": Form(
        "beta+", lambda b: ("Exponential", {"lam": b}), lambda stats, b: stats.expon(0, 1 / b), _positive
    ),
    "gamma": Form(
        "alpha+ beta+",
        lambda a, b: ("Gamma", {"alpha": a, "beta": b}),
        lambda stats, a, b: stats.gamma(a, 0, 1 / b),
        _positive,
    ),
    "inv_gamma": Form(
        "alpha+ beta+",
        lambda a, b: ("InverseGamma", {"alpha": a, "beta": b}),
        lambda stats, a, b: stats.invgamma(a, 0, b),
        _positive,
    ),
    "chi_square": Form(
        "nu+", lambda nu: ("Gamma", {"alpha": nu / 2, "beta": 0.5}), lambda stats, nu: stats.chi2(nu), _positive
    ),
    "inv_chi_square": Form(
        "nu+",
        lambda nu: ("InverseGamma", {"alpha": nu / 2, "beta": 0.5}),
        lambda stats, nu: stats.invgamma(nu / 2, 0, 0.5),
        _positive,
    ),
    "scaled_inv_chi_square": Form(
        "nu+ sigma+",
        lambda nu, s: ("InverseGamma", {"alpha": nu / 2, "beta": nu * s**2 / 2}),
        lambda stats, nu, s: stats.invgamma(nu / 2, 0, nu * s**2 / 2),
        _positive,
    ),
    "lognormal": Form(
        "mu sigma+",
        lambda m, s: ("LogNormal", {"mu": m, "sigma": s}),
        lambda stats, m, s: stats.lognorm(s, 0, np.exp(m)),
        _positive,
    ),
    "weibull": Form(
        "alpha+ sigma+",
        lambda a, s: ("Weibull", {"alpha": a, "beta": s}),
        lambda stats, a, s: stats.weibull_min(a, 0, s),
        _positive,
    ),
    "rayleigh": Form(
        "sigma+",
        lambda s: ("Weibull", {"alpha": 2.0, "beta": s * 2**0.5}),
        lambda stats, s: stats.rayleigh(0, s),
        _positive,
    ),
    "pareto": Form(
        "y_min+ alpha+",
        lambda m, a: ("Pareto", {"alpha": a, "m": m}),
        lambda stats, m, a: stats.pareto(a, 0, m),
        lambda m, _: (m, np.inf),
    ),
    "beta": Form(
        "alpha+ beta+",
        lambda a, b: ("Beta", {"alpha": a, "beta": b}),
        lambda stats, a, b: stats.beta(a, b),
        lambda *_: (0, 1),
    ),
    "beta_proportion": Form(
        "mu% kappa+",
        lambda m, k: ("Beta", {"alpha": m * k, "beta": (1 - m) * k}),
        lambda stats, m, k: stats.beta(m * k, (1 - m) * k),
        lambda *_: (0, 1),
    ),
    "uniform": Form(
        "alpha beta",
        lambda a, b: ("Uniform", {"lower": a, "upper": b}),
        lambda stats, a, b: stats.uniform(a, b - a),
        lambda a, b: (a, b),
    ),
}
CONSTANT = "constant"
# The priors for a whole parameter, by its kind.
WHOLE = {"correlation": ("lkj", "lkj_corr", "lkj_corr_cholesky"), "simplex": ("dirichlet",)}
SHRINKAGE = ("horseshoe", "R2D2")
RANGES = {"+": (0, np.inf, "a positive number"), "%": (0, 1, "between 0 and 1")}


@dataclass(frozen=True)
class Distribution:
    """A prior distribution with its arguments, truncated to `lb` and `ub`."""

    name: str
    arguments: tuple[float, ...] = ()
    lb: float = -np.inf
    ub: float = np.inf
    text: str = ""  # of a shrinkage prior, whose arguments are not all numbers

    @property
    def support(self) -> tuple[float, float]:
        """The range of the distribution before any bounds cut it."""
        return FORMS[self.name].support(*self.arguments) if self.name in FORMS else _anywhere()

    @property
    def is_proper(self) -> bool:
        if self.name not in FORMS or FORMS[self.name].scipy is not None:
            return True
        return bool(np.isfinite([self.lb, self.ub]).all()) and (self.name == "flat" or self.lb > 0)

    def frozen(self) -> Any:
        """Return the SciPy distribution, before any bounds cut it. Only for a proper prior in `FORMS`."""
        from scipy import stats

        if not self.is_proper:
            raise PhyloformulaError("A flat or improper prior cannot be drawn from. Give every parameter a proper one.")
        make = FORMS[self.name].scipy
        if make is not None:
            return make(stats, *self.arguments)
        return stats.uniform(self.lb, self.ub - self.lb) if self.name == "flat" else stats.loguniform(self.lb, self.ub)

    def log_mass(self) -> float:
        """Return the log of the integral of the uncut density between the bounds."""
        if self.name == "jeffreys":
            return float(np.log(np.log(self.ub / self.lb)))
        frozen = self.frozen()
        if frozen.cdf(self.lb) > 0.5:
            return float(ops.logdiffexp(frozen.logsf(self.lb), frozen.logsf(self.ub)))
        return float(ops.logdiffexp(frozen.logcdf(self.ub), frozen.logcdf(self.lb)))

    def log_density(self, values: Floats) -> Floats:
        """Return the log density within the bounds, normalised if it is proper. A constant adds nothing."""
        if self.name == CONSTANT or not self.is_proper:
            return -np.log(values) if self.name == "jeffreys" else np.zeros(values.shape)
        # `frozen` has the bounds built in where it stands for an improper prior.
        return self.frozen().logpdf(values) - (self.log_mass() if FORMS[self.name].scipy else 0.0)


@cache
def read_distribution(text: str) -> Distribution:
    """Read text such as `normal(0, 2)`. Blank text is the flat prior."""
    if not text.strip():
        return Distribution("flat")
    node = parse(text)
    known = [*FORMS, CONSTANT, *WHOLE["correlation"], *WHOLE["simplex"], *SHRINKAGE]
    if not isinstance(node, Call) or node.name not in known:
        name = node.name if isinstance(node, Call) else node.text
        hint = f"Write it as a call, such as {name}(...)." if name in known else suggestion(name, known)
        if isinstance(node, Call) and node.name == "[":
            hint = "Give bounds as lb and ub."
        raise node.error(f"The prior '{name}' is not supported. {hint}")
    if node.name in SHRINKAGE:
        return Distribution(node.name, text=text)
    if node.name == "dirichlet":
        named, unnamed = node.bind(["...", "alpha"])
        parts = [_numbers(argument, "alpha+", node.name) for argument in (*unnamed, *named.values())]
    elif node.name == CONSTANT:
        parts = [_numbers(node.bind(["const", "broadcast"], required=1)[0]["const"], "const", node.name)]
    else:
        names = FORMS[node.name].arguments.split() if node.name in FORMS else ["eta+"]
        bound, _ = node.bind([name.rstrip("+%") for name in names], required=len(names))
        parts = [_numbers(bound[name.rstrip("+%")], name, node.name) for name in names]
    return Distribution(node.name, tuple(number for part in parts for number in part))


def _numbers(argument: Node, name: str, function: str) -> list[float]:
    low, high, wanted = RANGES.get(name[-1], (-np.inf, np.inf, "a finite number"))
    problem = f"'{name.rstrip('+%')}' of {function}() must be {wanted}."
    if isinstance(argument, Name) and argument.name != "pi":
        raise argument.error(f"{problem} Write the value of {argument} in its place.")
    value = constant(argument)
    numbers = value if isinstance(value, list) and function in ("dirichlet", CONSTANT) else [value]
    if not all(isinstance(number, float) and low < number < high for number in numbers):
        raise argument.error(problem)
    return numbers
