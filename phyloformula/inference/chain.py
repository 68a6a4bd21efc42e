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
from phyloformula.inference.pilot.whitening import Whitening
from phyloformula.inference.target import Target
from phyloformula.native.kernel import RUNNER, compile_entry
from phyloformula.ops import Floats

STATISTICS = ("diverging", "depth", "maxdepth_reached", "n_steps", "energy", "logp", "step_size", "mean_tree_accept")
# This integrator is exact for a standard normal, which is what the pilot makes of the posterior, so its steps need
# not shrink with the number of effects. A step near pi would only flip signs, and never change a draw's size.
INTEGRATOR = {"exact_normal_trajectory": True, "max_step_size": 1.2}
_IMPORTING = threading.Lock()
# The words that a chain passes to its two callbacks. nutpie's arrays come as addresses, which are written over those
# of the first two arrays in the calls of the warp.
WORDS = "runner forward backward density_call values_call density kept kept_size store warmup thin count"
_DENSITY = """
def entry(dimensions, u, gradient, density, words):
    forward, backward = words_at(words[FORWARD]), words_at(words[BACKWARD])
    forward[3], backward[1], backward[3] = u, gradient, u
    call(forward[0], words[FORWARD] + 8)
    call(words[RUNNER], words[DENSITY_CALL])
    call(backward[0], words[BACKWARD] + 8)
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
    forward = words_at(words[FORWARD])
    forward[3] = u
    call(forward[0], words[FORWARD] + 8)
    call(words[RUNNER], words[VALUES_CALL])
    kept, store = at(words[KEPT]), at(words[STORE] + 8 * (number // words[THIN]) * words[KEPT_SIZE])
    for i in range(words[KEPT_SIZE]):
        store[i] = kept[i]
    return 0
"""


@cache
def callbacks() -> tuple[Any, Any]:
    from phyloformula.native import intrinsics

    _nutpie_core()
    reparametrisation.forward.address, reparametrisation.backward.address  # noqa: B018 (compiling them is not to be timed as sampling)
    names: dict[str, Any] = {word.upper(): position for position, word in enumerate(WORDS.split())}
    names |= {"at": intrinsics.float64_at, "words_at": intrinsics.int64_at, "call": intrinsics.call}
    signature = types.int64(*[types.int64] * 4, types.CPointer(types.int64))
    return compile_entry(_DENSITY, names, signature, WORDS), compile_entry(_KEEP, names, signature, WORDS)


@dataclass(frozen=True)
class Tuning:
    warmup: int
    draws: int  # before thinning
    thin: int = 1
    nuts: dict[str, Any] = field(default_factory=dict)  # nutpie's settings


class Chain:
    """Writes the draws of the group `kept` of the target's program into `store`, one row a draw."""

    def __init__(
        self, target: Target, whitening: Whitening, tuning: Tuning, store: Floats, kept: str = "values"
    ) -> None:
        self.size, self.parameters = len(target.guess), target.parameters
        self.whitening, self.tuning = whitening, tuning
        machine, constants = target.machine(), [np.zeros((3, len(whitening.matrix))), *whitening.arrays]
        position, result = machine["position"], machine["density"]
        arrays = {
            "forward": reparametrisation.forward.calls(position, position, *constants),
            "backward": reparametrisation.backward.calls(position, position, result, *constants),
            "density_call": machine.runner_words["density"],
            "values_call": machine.runner_words["values"],
            "density": result,
            "kept": machine[kept],
            "store": store,
        }
        if store.shape != (-(-tuning.draws // tuning.thin), len(machine[kept])) or not store.flags.c_contiguous:
            raise TypeError("The store does not fit the draws")
        numbers = {name: array.ctypes.data for name, array in arrays.items()}
        numbers |= {"runner": RUNNER.address, "kept_size": store.shape[1]}
        numbers |= {"warmup": tuning.warmup, "thin": tuning.thin, "count": 0}
        self.words = np.array([numbers[word] for word in WORDS.split()], dtype=np.int64)
        self._alive = machine, constants, arrays

    @property
    def iterations_done(self) -> int:
        return int(self.words[-1])

    def run(self, number: int, seed: np.random.SeedSequence, stop: threading.Event) -> dict[str, np.ndarray]:
        """Sample as the `number`-th chain, and return NUTS's statistics after warm-up."""
        sampler, tuning = self._start(number, np.random.default_rng(seed)), self.tuning
        while not stop.is_set():
            try:
                sampler.wait(0.1)
            except TimeoutError:
                continue
            except RuntimeError as error:
                raise PhyloformulaError(
                    f"Sampling failed ({error}). Check the links, and try narrower priors."
                ) from error
            (counts,), (statistics,) = sampler.take_results().get_arrow_trace()
            if counts.num_rows != self.iterations_done or counts.num_rows != tuning.warmup + tuning.draws:
                raise RuntimeError("nutpie did not report each iteration exactly once")
            return {name: statistics.column(name).to_numpy()[tuning.warmup :].copy() for name in STATISTICS}
        sampler.abort()
        raise InterruptedError

    def _start(self, number: int, rng: np.random.Generator) -> Any:
        nutpie, (density, keep), words = _nutpie_core(), callbacks(), self.words.ctypes.data
        settings = nutpie.PyNutsSettings.Diag(int(rng.integers(2**63)))
        lengths = {"num_tune": self.tuning.warmup, "num_draws": self.tuning.draws, "num_chains": 1}
        settings.update(INTEGRATOR | self.tuning.nuts | lengths)
        # nutpie asks for another start while the density is not finite.
        widths = (0.8**attempt for attempt in itertools.count())
        model = nutpie.PyMcModel(
            nutpie.LogpFunc(density.address, words, self),
            nutpie.ExpandFunc(self.size, 1, keep.address, words, self),
            nutpie.PyVariable.new_variables(["iteration"], ["float64"], [()], {}, {}),
            self.size,
            {},
            {},
            lambda _: self.whitening.start(number, self.parameters, rng, next(widths)),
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
