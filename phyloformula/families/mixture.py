"""Finite mixtures of families."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.base import SECTION, Dpar, Family, Given, Support
from phyloformula.ops import Array, Floats
from phyloformula.priors.parameter import Element, Naming, Parameter, Slot, part_of
from phyloformula.rlang.values import Vector


@dataclass(frozen=True)
class Mixture(Family):
    is_multimodal = True

    components: tuple[Family, ...] = ()
    is_ordered: bool = False
    theta: str = "estimated"  # or "predicted", through a softmax, or "fixed"

    @property
    def _numbered(self) -> list[tuple[int, Family]]:
        return list(enumerate(self.components, start=1))

    @cached_property
    def dpars(self) -> tuple[Dpar, ...]:  # type: ignore[override]
        dpars = []
        for (k, part), offset in zip(self._numbered, np.linspace(-0.8, 0.8, len(self.components)), strict=True):
            for dpar in part.dpars:
                guess = float(offset) if dpar.is_main else dpar.guess
                dpars.append(replace(dpar, name=f"{dpar.name}{k}", links=(part.link(dpar.name),), guess=guess))
        for k, _ in self._numbered:
            if self.theta == "predicted":
                dpars.append(Dpar(f"theta{k}", ("identity",), prior="logistic(0, 1)", fixed=0.0, guess=0.0))
            elif self.theta == "fixed":
                dpars.append(Dpar(f"theta{k}", ("identity",), lb=0))
        return tuple(dpars)

    @property
    def support(self) -> Support:  # type: ignore[override]
        supports = [part.support for part in self.components]
        low = max(supports, key=lambda support: (support.lb, not support.includes_lb))
        high = min(supports, key=lambda support: (support.ub, support.includes_ub))
        description = " that are also ".join(dict.fromkeys([low.description, high.description]))
        return replace(low, description=description, ub=high.ub, includes_ub=high.includes_ub)

    @property
    def additions(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for name in self.components[0].additions if all(name in c.additions for c in self.components))

    @property
    def required_additions(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.components[0].required_additions

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.components[0].kind

    @property
    def coding(self) -> str:
        return self.components[0].coding

    def __str__(self) -> str:
        return f'mixture({", ".join(map(str, self.components))}, order = "{"mu" if self.is_ordered else "none"}")'

    @property
    def title(self) -> str:
        return str(self)

    def link(self, name: str = "mu") -> str:
        return super().link("mu1" if name == "mu" else name)

    def learn(self, response: Vector) -> Family:
        return replace(self, components=tuple(part.learn(response) for part in self.components))

    def with_formulas(self, predicted: Collection[str], fixed: Collection[str]) -> Family:
        thetas = [f"theta{k}" for k, _ in self._numbered]
        formulas, values = (sum(name in names for name in thetas) for names in (predicted, fixed))
        if (formulas, values) not in ((0, 0), (len(thetas) - 1, 0), (0, len(thetas))):
            raise PhyloformulaError(
                f"Of {listing(thetas)}, give a formula to all but one, or a fixed value to all, or neither to any."
            )
        return replace(self, theta="predicted" if formulas else "fixed" if values else "estimated")

    def encode(self, response: Vector) -> Floats:
        return self.components[0].encode(response)

    def on_link_scale(self, y: Floats) -> Floats | None:
        return self.components[0].on_link_scale(y)

    def own_parameters(self, resp: str, populations: Mapping[str, Any]) -> dict[str, Parameter]:
        own = {"intercepts": self._ordered_intercepts(resp, populations)} if self.is_ordered else {}
        if self.theta == "estimated":
            naming, element = Naming(resp), Element(Slot("theta", resp), "dirichlet(1)")
            key = naming.name("theta")
            names = tuple(f"{key}[{k}]" for k, _ in self._numbered)
            own["shares"] = Parameter(key, (len(self.components),), "simplex", (element,), names, is_needed=False)
            for k, _ in self._numbered:
                name = naming.name(f"theta{k}")
                own[f"theta{k}"] = Parameter(name, (1,), "derived", (), (name,), SECTION, derive=part_of(key, k - 1))
        return own

    def _ordered_intercepts(self, resp: str, populations: Mapping[str, Any]) -> Parameter:
        keys = [Naming(resp, f"mu{k}").name("Intercept") for k, _ in self._numbered]
        found = {parameter.key: parameter for population in populations.values() for parameter in population.parameters}
        if not set(keys) <= set(found):
            raise PhyloformulaError(
                'Ordering the components of a mixture needs a centred intercept in each. Add order = "none" to it.'
            )
        return Parameter(
            Naming(resp).name("ordered_Intercept"),
            (len(keys),),
            "ordered",
            tuple(found[key].elements[0] for key in keys),
            is_needed=False,
            guess=np.array([found[key].guess for key in keys]),
            spread=np.array([found[key].spread for key in keys]),
            stands_for=tuple(keys),
        )

    def owner(self, name: str) -> Family:
        return next((part for k, part in self._numbered if name in [f"{dpar.name}{k}" for dpar in part.dpars]), self)

    def parameter(self, name: str, given: Given) -> Floats:
        thetas = self.names_for("theta")
        return np.exp(self._log_shares(given)[thetas.index(name)]) if name in thetas else given[name]

    def constants(self, fixed: Mapping[str, float]) -> Mapping[str, float]:
        """Return the fixed values, with fixed shares scaled to sum to 1. A softmax's reference is left out."""
        thetas = {name: value for name, value in fixed.items() if name in self.names_for("theta")}
        others = {name: value for name, value in fixed.items() if name not in thetas}
        if self.theta == "predicted":
            return others
        return others | {name: value / sum(thetas.values()) for name, value in thetas.items()}

    def names_for(self, name: str) -> list[str]:
        return [f"{name}{k}" for k, _ in self._numbered]

    def _component_values(self, k: int, given: Given) -> Given:
        """Return `given` with the parameters of component `k` under their plain names: `mu2` as `mu`."""
        for name in [name for name in given.linear if name.removeprefix(name.rstrip("0123456789")) == str(k)]:
            given = given.with_value(name.removesuffix(str(k)), given.linear[name], given.link(name))
        return given

    def changed(self, change: Callable[[Family, Given], Given], given: Given) -> Given:
        for k, part in self._numbered:
            before = self._component_values(k, given)
            after = change(part, before)
            for name, linear in after.linear.items():
                if linear is not before.linear.get(name):
                    given = given.with_value(f"{name}{k}", linear, after.link(name))
        return given

    def for_truncation(self, lower: Floats, upper: Floats, given: Given) -> dict[str, Array]:
        """As in brms each component is truncated, so theta is its share of the responses within the bounds."""
        return {
            f"log_mass{k}": part.log_between(lower, upper, self._component_values(k, given))
            for k, part in self._numbered
        }

    def _log_shares(self, given: Given) -> list[Array]:
        logs = [
            (given[f"theta{k}"] if self.theta == "predicted" else given.log(f"theta{k}"))
            - given.linear.get(f"log_mass{k}", 0.0)
            for k, _ in self._numbered
        ]
        total = ops.logsumexp(logs)
        return [log_share - total for log_share in logs]

    def _ask_components(self, ask: Callable[[Family, Given], Array], given: Given) -> list[Array]:
        return [ask(part, self._component_values(k, given)) for k, part in self._numbered]

    def _weighted_logs(self, ask: Callable[[Family, Given], Array], given: Given) -> list[Array]:
        return [
            share + log_value
            for share, log_value in zip(self._log_shares(given), self._ask_components(ask, given), strict=True)
        ]

    def log_density(self, y: Array, given: Given) -> Array:
        return ops.logsumexp(self._weighted_logs(lambda part, view: part.log_density(y, view), given))

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        return ops.logsumexp(self._weighted_logs(lambda part, view: part.log_tail(y, view, upper), given))

    def log_between(self, lower: Floats, upper: Floats, given: Given) -> Array:
        return ops.logsumexp(self._weighted_logs(lambda part, view: part.log_between(lower, upper, view), given))

    def mean(self, given: Given) -> Floats:
        means = self._ask_components(lambda part, view: part.mean(view), given)
        return sum(np.exp(share) * mean for share, mean in zip(self._log_shares(given), means, strict=True))  # type: ignore[return-value]

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        logs = self._weighted_logs(lambda part, view: part.log_between(lower, upper, view), given)
        means, total = (
            self._ask_components(lambda part, view: part.mean_between(lower, upper, view), given),
            ops.logsumexp(logs),
        )
        return sum(np.exp(log_mass - total) * mean for log_mass, mean in zip(logs, means, strict=True))  # type: ignore[return-value]

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        shares = np.exp(ops.stack(self._log_shares(given)))
        chosen = (rng.random(shape)[..., None] >= shares[..., :-1].cumsum(axis=-1)).sum(axis=-1)
        return ops.pick(
            ops.stack(self._ask_components(lambda part, view: part.simulate(view, shape, rng), given)), chosen
        )


# Set afterwards, since a mixture cannot be made from its name alone.
Mixture.name = "mixture"
