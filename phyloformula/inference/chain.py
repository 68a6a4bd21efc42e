"""One chain of nutpie's NUTS on a target, entirely in machine code, so that threads run in parallel."""

import importlib.machinery
import importlib.util
import itertools
import sys
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numba import types

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.pilot import reparametrisation
from phyloformula.inference.warped import WarpedTarget
from phyloformula.native.kernel import RUNNER, compile_entry
from phyloformula.ops import Floats

STATISTICS = ("diverging", "depth", "maxdepth_reached", "n_steps", "energy", "logp", "step_size", "mean_tree_accept")
# This integrator is exact for a standard normal, which is what the pilot makes of the posterior, so its steps need
# not shrink with the number of effects. A step near pi would only flip signs, and never change a draw's size.
INTEGRATOR = {"exact_normal_trajectory": True, "max_step_size": 1.2, "maxdepth": 10}
MOST_STARTS = 100
CURE = "Check the links, put the variables on moderate scales, and give the widest parameters proper priors."
_IMPORTING = threading.Lock()
# The words that a chain passes to its two callbacks.
WORDS = "runner density_call values_call u density gradient kept kept_size store head head_size heads last"
WORDS += " warmup thin count"
_DENSITY = """
def entry(dimensions, u, gradient, density, words):
    given, own = at(u), at(words[U])
    for i in range(dimensions):
        own[i] = given[i]
    call(words[RUNNER], words[DENSITY_CALL])
    wanted, found = at(gradient), at(words[GRADIENT])
    for i in range(dimensions):
        wanted[i] = found[i]
    at(density)[0] = at(words[DENSITY])[0]
    return 0 if np.isfinite(at(density)[0]) else 3
"""
# Draws go straight to their final place, so that neither warm-up nor a second copy takes memory.
_KEEP = """
def entry(dimensions, one, u, count, words):
    number = words[COUNT] - words[WARMUP]
    at(count)[0] = words[COUNT]
    words[COUNT] += 1
    if number < 0 or number % words[THIN]:
        return 0
    given, own, last = at(u), at(words[U]), at(words[LAST])
    for i in range(dimensions):
        own[i] = last[i] = given[i]
    call(words[RUNNER], words[VALUES_CALL])
    for source, size, rows in ((KEPT, KEPT_SIZE, STORE), (HEAD, HEAD_SIZE, HEADS)):
        kept, row = at(words[source]), at(words[rows] + 8 * (number // words[THIN]) * words[size])
        for i in range(words[size]):
            row[i] = kept[i]
    return 0
"""


@cache
def callbacks() -> tuple[Any, Any]:
    from phyloformula.native import intrinsics

    _nutpie_core()
    reparametrisation.forward.address, reparametrisation.backward.address  # noqa: B018 (compiling them is not to be timed as sampling)
    names: dict[str, Any] = {word.upper(): position for position, word in enumerate(WORDS.split())}
    names |= {"at": intrinsics.float64_at, "call": intrinsics.call}
    signature = types.int64(*[types.int64] * 4, types.CPointer(types.int64))
    return compile_entry(_DENSITY, names, signature, WORDS), compile_entry(_KEEP, names, signature, WORDS)


@dataclass(frozen=True)
class Tuning:
    warmup: int
    draws: int  # before thinning
    thin: int = 1
    nuts: dict[str, Any] = field(default_factory=dict)  # nutpie's settings


class ChainError(PhyloformulaError):
    """A chain could not start, or broke off."""


class Chain:
    """Writes what a warped target keeps of each draw into `store`, one row a draw.

    It starts at `start`, if that is given, and leaves its last kept `u` in `last` and each `head` in `heads`.
    """

    def __init__(self, warped: WarpedTarget, tuning: Tuning, store: Floats, start: Floats | None = None) -> None:
        if store.shape != (-(-tuning.draws // tuning.thin), len(warped.kept)) or not store.flags.c_contiguous:
            raise TypeError("The store does not fit the draws")
        self.warped, self.tuning, self.store, self.start = warped, tuning, store, start
        self.size, self.last = len(warped.u), np.zeros(len(warped.u))
        self.heads = np.empty((len(store), len(warped.head)))
        arrays = {
            "density_call": warped.density_calls.runner_words,
            "values_call": warped.keeping_calls.runner_words,
            "u": warped.u,
            "density": warped.log_density,
            "gradient": warped.gradient,
            "kept": warped.kept,
            "head": warped.head,
            "heads": self.heads,
            "last": self.last,
            "store": store,
        }
        numbers = {name: array.ctypes.data for name, array in arrays.items()}
        numbers |= {"runner": RUNNER.address, "kept_size": store.shape[1], "head_size": len(warped.head)}
        numbers |= {"warmup": tuning.warmup, "thin": tuning.thin, "count": 0}
        self.words = np.array([numbers[word] for word in WORDS.split()], dtype=np.int64)

    @property
    def iterations_done(self) -> int:
        return int(self.words[-1])

    def run(self, seed: np.random.SeedSequence, stop: threading.Event) -> dict[str, np.ndarray]:
        """Sample, and return NUTS's statistics after warm-up. With several modes they include each draw's `mode`."""
        rng, tuning = np.random.default_rng(seed), self.tuning
        chosen = self.warped.prepare_choices(rng, len(self.store))
        sampler = self._launch(self._first_point(rng), rng)
        while not stop.is_set():
            try:
                sampler.wait(0.1)
            except TimeoutError:
                continue
            except BaseException as error:
                # nutpie's text is a Rust stack trace. A panic's class cannot be imported.
                if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
                    raise
                raise ChainError(f"The sampler broke off, or could not move from its start. {CURE}") from None
            (counts,), (statistics,) = sampler.take_results().get_arrow_trace()
            if counts.num_rows != self.iterations_done or counts.num_rows != tuning.warmup + tuning.draws:
                raise RuntimeError("nutpie did not report each iteration exactly once")
            found = {name: statistics.column(name).to_numpy()[tuning.warmup :].copy() for name in STATISTICS}
            # nutpie also reports a trajectory that ended at the length that we asked for.
            found["maxdepth_reached"] &= found["depth"] >= (INTEGRATOR | tuning.nuts)["maxdepth"]
            return found if chosen is None else found | {"mode": np.repeat(chosen, tuning.thin)[: tuning.draws]}
        sampler.abort()
        raise InterruptedError

    def _first_point(self, rng: np.random.Generator) -> Floats:
        """Start wider than the posterior, so that R-hat can tell whether the chains met, but where it is not zero."""
        for attempt in range(MOST_STARTS):
            u = 0.8**attempt * rng.standard_normal(self.size)
            u[: self.warped.target.parameters] *= 2
            u = u if self.start is None else self.start + u / 1000
            if np.isfinite(self.warped.density(u)[0]):
                return u
        raise ChainError(f"No starting values were found at which the posterior can be computed. {CURE}")

    def _launch(self, first: Floats, rng: np.random.Generator) -> Any:
        nutpie, (density, keep), words = _nutpie_core(), callbacks(), self.words.ctypes.data
        settings = nutpie.PyNutsSettings.Diag(int(rng.integers(2**63)))
        lengths = {"num_tune": self.tuning.warmup, "num_draws": self.tuning.draws, "num_chains": 1}
        settings.update(INTEGRATOR | self.tuning.nuts | lengths)
        # nutpie asks for another start while any slope is exactly zero.
        starts = (first + 1e-3 * attempt * rng.standard_normal(self.size) for attempt in itertools.count())
        model = nutpie.PyMcModel(
            nutpie.LogpFunc(density.address, words, self),
            nutpie.ExpandFunc(self.size, 1, keep.address, words, self),
            nutpie.PyVariable.new_variables(["iteration"], ["float64"], [()], {}, {}),
            self.size,
            {},
            {},
            lambda _: next(starts),
            None,
        )
        silent = nutpie.ProgressType.none(), None, 1000
        return nutpie.PySampler.from_pymc(settings, 1, model, *silent, nutpie.PyStorage.arrow())


def _nutpie_core() -> Any:
    """Return nutpie's compiled sampler alone. Importing the package around it takes 3 s, mostly for ArviZ."""
    name = "nutpie._lib"
    with _IMPORTING:
        if name not in sys.modules:
            package: Any = importlib.util.find_spec("nutpie")
            spec: Any = importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            sys.modules[name] = module
    return sys.modules[name]
