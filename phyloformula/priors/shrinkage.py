"""Priors that shrink a predictor's coefficients together, through scales that they share.

The regularised horseshoe is from Piironen & Vehtari (2017), and R2D2 from Zhang, Naughton, Bondell & Reich (2022).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Array, Values
from phyloformula.priors.distributions import Distribution
from phyloformula.priors.parameter import Element, Naming, Parameter
from phyloformula.rlang.evaluate import constant
from phyloformula.rlang.nodes import Call
from phyloformula.rlang.parser import parse

type WithPriors = tuple[Parameter, tuple[Distribution, ...]]
type Derive = Callable[[Values], Array]

# The arguments in brms's order, with their defaults.
SIGNATURES: dict[str, dict[str, Any]] = {
    "horseshoe": {
        "df": 1.0,
        "scale_global": 1.0,
        "df_global": 1.0,
        "scale_slab": 2.0,
        "df_slab": 4.0,
        "par_ratio": None,
    },
    "R2D2": {"mean_R2": 0.5, "prec_R2": 2.0, "cons_D2": 0.5},
}
SWITCHES = {"autoscale": True, "main": False}
SCALE_CLASSES = ("sd", "sds", "sdgp")


@dataclass(frozen=True)
class Shrinkage:
    name: str
    settings: Mapping[str, Any]

    @classmethod
    def read(cls, text: str) -> "Shrinkage":
        node = parse(text)
        assert isinstance(node, Call)
        settings = SIGNATURES[node.name] | SWITCHES
        for name, argument in node.bind(list(settings))[0].items():
            value = constant(argument)
            numbers = value if isinstance(value, list) and name == "cons_D2" else [value]
            limit = 1 if name == "mean_R2" else np.inf
            if name in SWITCHES and not isinstance(value, bool):
                raise argument.error(f"'{name}' of {node.name}() must be TRUE or FALSE.")
            is_number = all(isinstance(number, float) and 0 < number < limit for number in numbers)
            if not (name in SWITCHES or is_number or (name == "par_ratio" and value is None)):
                raise argument.error(
                    f"'{name}' of {node.name}() must be a number above 0{' and below 1' if limit == 1 else ''}."
                )
            settings[name] = value
        return cls(node.name, settings)


def _sampled(key: str, prior: Distribution, size: int = 1, is_named: bool = False, guess: float = 1.0) -> WithPriors:
    elements = (Element(Naming().slot(key), lb=prior.lb, ub=prior.ub),) * size
    names = (key,) if is_named else ()
    return Parameter(key, (size,), "real", elements, names, is_needed=False, guess=guess), (prior,) * size


def _derived(
    key: str, derive: Derive, size: int = 1, names: Sequence[str] = (), lprior: Derive | None = None
) -> WithPriors:
    return Parameter(key, (size,), "derived", names=tuple(names), is_needed=False, derive=derive, lprior=lprior), ()


def _half_t(df: float) -> Distribution:
    return Distribution("student_t", (df, 0.0, 1.0), lb=0)


def _horseshoe(settings: Mapping[str, Any], naming: Naming, size: int, unit: Derive, nobs: int) -> list[WithPriors]:
    standard, overall, slab, local = map(naming.name, ("hs_standard", "hs_global", "hs_slab", "hs_local"))
    scale = settings["scale_global"] if settings["par_ratio"] is None else settings["par_ratio"] / np.sqrt(nobs)

    def scales(values: Values) -> Array:
        unbounded = values[overall] * values[local]
        return unbounded / ops.sqrt(1 + ops.square(unbounded) / (settings["scale_slab"] ** 2 * values[slab]))

    def lprior(values: Values) -> Array:
        spread = scale * unit(values)
        return (_half_t(settings["df_global"]).log_density(values[overall] / spread) - np.log(spread))[:, 0]

    return [
        _sampled(standard, _half_t(settings["df_global"])),
        _derived(overall, lambda values: scale * unit(values) * values[standard], names=[overall], lprior=lprior),
        _sampled(slab, Distribution("inv_gamma", (settings["df_slab"] / 2,) * 2, lb=0), is_named=True),
        _sampled(local, _half_t(settings["df"]), size),
        _derived(naming.name("scales"), scales, size),
    ]


def _r2d2(settings: Mapping[str, Any], naming: Naming, size: int, unit: Derive, nobs: int) -> list[WithPriors]:
    r2, tau2, phi = map(naming.name, ("R2D2_R2", "R2D2_tau2", "R2D2_phi"))
    concentrations = tuple(np.ravel(settings["cons_D2"]))
    if len(concentrations) not in (1, size):
        raise PhyloformulaError(f"'cons_D2' of R2D2() needs 1 or {size} numbers, one for each coefficient.")
    share = Distribution("beta_proportion", (settings["mean_R2"], settings["prec_R2"]), 0, 1)
    shares = Parameter(phi, (size,), "simplex", (Element(naming.slot(phi)),), is_needed=False)
    return [
        _sampled(r2, share, is_named=True, guess=settings["mean_R2"]),
        _derived(tau2, lambda values: ops.square(unit(values)) * values[r2] / (1 - values[r2]), names=[tau2]),
        (shares, (Distribution("dirichlet", concentrations),)),
        _derived(naming.name("scales"), lambda values: ops.sqrt(values[tau2] * values[phi]), size),
    ]


BUILDERS = {"horseshoe": _horseshoe, "R2D2": _r2d2}


def _predictor(element: Element) -> Naming:
    return Naming(element.slot.resp, element.slot.dpar, element.slot.nlpar)


def _governing(naming: Naming, texts: Mapping[str, str]) -> Shrinkage:
    """Return a predictor's shrinkage prior. If several classes have one, that marked `main` gives the settings."""
    priors = [Shrinkage.read(text) for text in texts.values()]
    marked = priors if len(priors) == 1 else [prior for prior in priors if prior.settings["main"]]
    if len(marked) != 1 or len({prior.name for prior in priors}) > 1:
        raise PhyloformulaError(
            f"The classes {', '.join(texts)} of {naming.prefix or 'mu'} share one shrinkage prior. "
            "Give them all the same kind, and add main = TRUE to the one whose settings apply."
        )
    return marked[0]


def with_shrinkage(matched: Sequence[WithPriors], nobs: Mapping[str, int]) -> list[WithPriors]:
    """Replace each parameter that has a shrinkage prior by the parameters that it follows from."""
    texts: dict[Naming, dict[str, str]] = {}
    places: dict[Naming, list[tuple[str, int]]] = {}
    for parameter, priors in matched:
        for position, (element, prior) in enumerate(zip(parameter.elements, priors, strict=True)):
            if prior.name in SIGNATURES:
                texts.setdefault(_predictor(element), {})[element.slot.class_] = prior.text
                places.setdefault(_predictor(element), []).append((parameter.key, position))
    by_key = {parameter.key: (parameter, priors) for parameter, priors in matched}
    first: dict[str, WithPriors] = {}
    for naming in texts:
        shared, sigma = _governing(naming, texts[naming]), Naming(naming.resp).name("sigma")
        is_scaled = shared.settings["autoscale"] and not naming.dpar and sigma in by_key
        unit: Derive = itemgetter(sigma) if is_scaled else lambda _: np.ones(1)
        scales = BUILDERS[shared.name](shared.settings, naming, len(places[naming]), unit, nobs[naming.resp])
        first |= {pair[0].key: pair for pair in ([by_key[sigma], *scales] if is_scaled else scales)}
    sources = {place: (naming.name("scales"), i) for naming, own in places.items() for i, place in enumerate(own)}
    rest = [(parameter, priors) for parameter, priors in matched if parameter.key not in first]
    return [*first.values(), *(part for parameter, priors in rest for part in _shrunk(parameter, priors, sources))]


def _gather(sources: Sequence[tuple[str, int]]) -> Derive:
    """Return a function that lists the given elements of the given parameters."""
    keys = list(dict.fromkeys(key for key, _ in sources))
    positions = {key: np.array([i for source_key, i in sources if source_key == key]) for key in keys}
    order = np.argsort(np.argsort([keys.index(key) for key, _ in sources], kind="stable"))
    return lambda values: ops.take(ops.concatenate([ops.take(values[key], positions[key]) for key in keys]), order)


def _shrunk(
    parameter: Parameter, priors: tuple[Distribution, ...], sources: Mapping[tuple[str, int], tuple[str, int]]
) -> list[WithPriors]:
    """Rewrite a shrunk parameter: an SD becomes one of the shared scales, a coefficient a non-centred normal."""
    key, size = parameter.key, len(priors)
    free = [position for position in range(size) if (key, position) not in sources]
    if len(free) == size:
        return [(parameter, priors)]
    scales = _gather([sources.get((key, i)) or (f"{key}_free", free.index(i)) for i in range(size)])
    result = replace(parameter, kind="derived", elements=(), derive=scales)
    if parameter.elements[0].slot.class_ in SCALE_CLASSES:
        elements = tuple(parameter.elements[i] for i in free)
        guess = np.broadcast_to(parameter.guess, size)[free]
        others = Parameter(f"{key}_free", (len(free),), "real", elements, is_needed=False, guess=guess)
        if not free:
            return [(result, ())]
        result = replace(result, lprior=lambda values: sum(priors[i].log_density(values[key][:, i]) for i in free))
        return [(others, tuple(priors[i] for i in free)), (result, ())]

    def coefficients(values: Values) -> Array:
        flat = values[f"sd{key}"] * values[f"z{key}"]
        return flat if len(parameter.shape) == 1 else flat.reshape((*tuple(flat.shape)[:-1], *parameter.shape))

    return [
        _derived(f"sd{key}", scales, size, [f"sd{name}" for name in parameter.names]),
        (Parameter(f"z{key}", (size,), "normal", is_needed=False, scaled_by=f"sd{key}"), ()),
        (replace(result, derive=coefficients), ()),
    ]
