"""Stan's distributions, by Stan's names and parametrisations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from phyloformula.errors import suggestion
from phyloformula.rlang.evaluate import constant
from phyloformula.rlang.nodes import Call
from phyloformula.rlang.parser import parse


def _anywhere(*_: float) -> tuple[float, float]:
    return -np.inf, np.inf


def _positive(*_: float) -> tuple[float, float]:
    return 0, np.inf


@dataclass(frozen=True)
class Form:
    """One kind of distribution.

    Attributes
    ----------
    arguments
        Their names; one that ends in `+` must be positive.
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
    "von_mises": Form(
        "mu kappa+",
        lambda m, k: ("VonMises", {"mu": m, "kappa": k}),
        lambda stats, m, k: stats.vonmises(k, m),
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
        "mu+ kappa+",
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


@dataclass(frozen=True)
class Distribution:
    name: str
    arguments: tuple[float, ...] = ()
    lb: float = -np.inf
    ub: float = np.inf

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

        make = FORMS[self.name].scipy
        if make is not None:
            return make(stats, *self.arguments)
        return stats.uniform(self.lb, self.ub - self.lb) if self.name == "flat" else stats.loguniform(self.lb, self.ub)


@cache
def read_distribution(text: str) -> Distribution:
    """Read text such as `normal(0, 2)`. Blank text is the flat prior."""
    if not text.strip():
        return Distribution("flat")
    node = parse(text)
    known = [*FORMS, CONSTANT, *WHOLE["correlation"], *WHOLE["simplex"]]
    if not isinstance(node, Call) or node.name not in known:
        name = node.name if isinstance(node, Call) else node.text
        hint = f"Write it as a call, such as {name}(...)." if name in known else suggestion(name, known)
        raise node.error(f"The prior '{name}' is not supported. {hint}")
    names = (
        FORMS[node.name].arguments.split()
        if node.name in FORMS
        else {"dirichlet": ["..."], CONSTANT: ["const"]}.get(node.name, ["eta+"])
    )
    bound, rest = node.bind([name.rstrip("+") for name in names], required=len(names))
    arguments: list[float] = []
    for name, argument in [(name, bound[name.rstrip("+")]) for name in names if name != "..."] + [
        ("alpha+", each) for each in rest
    ]:
        value = constant(argument)
        numbers = value if isinstance(value, list) and rest else [value]
        if not all(isinstance(each, float) and np.isfinite(each) and (each > 0 or name[-1] != "+") for each in numbers):
            raise argument.error(
                f"'{name.rstrip('+')}' of {node.name}() must be a {'positive' if name[-1] == '+' else 'finite'} number."
            )
        arguments += numbers
    return Distribution(node.name, tuple(arguments))
