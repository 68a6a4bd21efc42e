"""The sampler's settings, checked."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError, listing, suggestion

# brms's name in `control` -> nutpie's.
CONTROL = {
    "adapt_delta": "target_accept",
    "max_treedepth": "maxdepth",
    "stepsize": "initial_step",
    "step_size": "initial_step",
}
MOST_THREADS = 8
METHODS = ("auto", "cholesky")
SAMPLE_PRIOR = {None: "no", False: "no", True: "yes", "no": "no", "yes": "yes", "only": "only"}


@dataclass(frozen=True)
class Settings:
    """Everything but the model that decides the draws. `warmup` is None when the sampler may choose."""

    chains: int = 4
    iter: int = 2000
    warmup: int | None = None
    thin: int = 1
    seed: int | None = None
    control: Mapping[str, float] = field(default_factory=dict)
    sample_prior: Any = "no"
    method: str = "auto"

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "iter": 2, "warmup": 1, "thin": 1, "seed": 0}.items():
            if getattr(self, name) is not None or name not in ("warmup", "seed"):
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if self.draws < 1:
            raise PhyloformulaError(
                f"iter = {self.iter} counts the warm-up too, so it must be above warmup = {self.warmup}."
            )
        if self.method not in METHODS:
            raise PhyloformulaError(f"method = {self.method!r} is not known. Use {listing(METHODS)}.")
        if not isinstance(self.sample_prior, bool | str | None) or self.sample_prior not in SAMPLE_PRIOR:
            raise PhyloformulaError(f'sample_prior = {self.sample_prior!r} is not known. Use True, False or "only".')
        object.__setattr__(self, "sample_prior", SAMPLE_PRIOR[self.sample_prior])
        object.__setattr__(self, "control", _checked_control({} if self.control is None else self.control))

    @property
    def draws(self) -> int:
        """Iterations after warm-up in each chain, before thinning."""
        return self.iter - (self.iter // 2 if self.warmup is None else self.warmup)

    @property
    def kept(self) -> int:
        return -(-self.draws // self.thin)


def whole_number(name: str, value: Any, least: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not float(value) >= least
        or not (isinstance(value, Integral) or float(value).is_integer())
    ):
        raise PhyloformulaError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def _checked_control(control: Any) -> dict[str, float]:
    if not isinstance(control, Mapping):
        raise PhyloformulaError('`control` must be a dict, such as {"adapt_delta": 0.95}.')
    for name, value in control.items():
        if name not in CONTROL:
            raise PhyloformulaError(f"`control` has no setting '{name}'. {suggestion(str(name), CONTROL)}")
        upper = {"adapt_delta": 1, "max_treedepth": 64}.get(name, np.inf)
        if not isinstance(value, Real) or not 0 < float(value) < upper:
            raise PhyloformulaError(f"{name} = {value!r} must be a number above 0 and below {upper}.")
    return {
        name: whole_number(name, value, 1) if name == "max_treedepth" else float(value)
        for name, value in control.items()
    }


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def array_threads() -> int:
    """Return how many threads share array work after the fit."""
    return min(available_cores(), MOST_THREADS)
