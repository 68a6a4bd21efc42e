"""One chain of nutpie's NUTS on a target, entirely in machine code, so that threads run in parallel."""

import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import nutpie
from numba import types
from nutpie import _lib
from nutpie.sample import CompiledModel

from phyloformula.errors import PhyloformulaError
from phyloformula.inference.target import Target
from phyloformula.inference.whitening import Whitening
from phyloformula.native.kernel import RUNNER, compile_entry
from phyloformula.ops import Floats

STATISTICS = ("diverging", "depth", "maxdepth_reached", "n_steps", "energy", "logp", "step_size", "mean_tree_accept")
# This integrator is exact for a standard normal, which is what the pilot makes of the posterior, so its steps need
# not shrink with the number of effects. A step near pi would only flip signs, and never change a draw's size.
INTEGRATOR = {"exact_normal_trajectory": True, "max_step_size": 1.2}
# The words that a chain passes to its two callbacks.
WORDS = """runner density_call values_call position density centre scale matrix dense
    kept kept_size store warmup thin count"""
_UNWHITEN = """
    size, dense = np.int64(dimensions), words[DENSE]
    x, centre, scale = at(words[POSITION]), at(words[CENTRE]), at(words[SCALE])
    matrix = at(words[MATRIX])
    for i in range(dense):
        total = centre[i]
        for j in range(dense):
            total += matrix[i * dense + j] * u[j]
        x[i] = total
    for i in range(dense, size):
        x[i] = centre[i] + scale[i] * u[i]
"""
_DENSITY = f"""
def entry(dimensions, u, gradient, density, words):{_UNWHITEN}
    call(words[RUNNER], words[DENSITY_CALL])
    result = at(words[DENSITY])
    for j in range(dense):
        gradient[j] = 0.0
    for i in range(dense):
        slope = result[1 + i]
        for j in range(dense):
            gradient[j] += matrix[i * dense + j] * slope
    for i in range(dense, size):
        gradient[i] = result[1 + i] * scale[i]
    total = density[0] = result[0]
    for i in range(size):
        total += gradient[i]
    return 0 if np.isfinite(total) else 3
"""
# Draws go straight to their final place, so that neither warm-up nor a second copy takes memory.
_KEEP = f"""
def entry(dimensions, one, u, count, words):
    number = words[COUNT] - words[WARMUP]
    count[0] = words[COUNT]
    words[COUNT] += 1
    if number < 0 or number % words[THIN]:
        return 0{_UNWHITEN}
    call(words[RUNNER], words[VALUES_CALL])
    kept, store = at(words[KEPT]), at(words[STORE] + 8 * (number // words[THIN]) * words[KEPT_SIZE])
    for i in range(words[KEPT_SIZE]):
        store[i] = kept[i]
    return 0
"""


@cache
def callbacks() -> tuple[Any, Any]:
    from phyloformula.native import intrinsics

    names: dict[str, Any] = {word.upper(): position for position, word in enumerate(WORDS.split())}
    names |= {"at": intrinsics.float64_at, "call": intrinsics.call}
    floats, words = types.CPointer(types.float64), types.CPointer(types.int64)
    return (
        compile_entry(_DENSITY, names, types.int64(types.uint64, floats, floats, floats, words), WORDS),
        compile_entry(_KEEP, names, types.int64(types.uint64, types.uint64, floats, floats, words), WORDS),
    )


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
        machine = target.machine()
        arrays = {
            "density_call": machine.runner_words["density"],
            "values_call": machine.runner_words["values"],
            "position": machine["position"],
            "density": machine["density"],
            "kept": machine[kept],
            "store": store,
            **{name: np.ascontiguousarray(getattr(whitening, name)) for name in ("centre", "scale", "matrix")},
        }
        if store.shape != (-(-tuning.draws // tuning.thin), len(machine[kept])) or not store.flags.c_contiguous:
            raise TypeError("The store does not fit the draws")
        numbers = {name: array.ctypes.data for name, array in arrays.items()}
        numbers |= {"runner": RUNNER.address, "dense": len(whitening.matrix), "kept_size": store.shape[1]}
        numbers |= {"warmup": tuning.warmup, "thin": tuning.thin, "count": 0}
        self.words = np.array([numbers[word] for word in WORDS.split()], dtype=np.int64)
        self._alive = machine, arrays

    @property
    def iterations_done(self) -> int:
        return int(self.words[-1])

    def run(self, number: int, seed: np.random.SeedSequence, stop: threading.Event) -> dict[str, np.ndarray]:
        """Sample as the `number`-th chain, and return NUTS's statistics after warm-up."""
        rng, tuning = np.random.default_rng(seed), self.tuning
        # nutpie asks for another start while the density is not finite.
        shrinking = (0.8**attempt for attempt in range(10**6))
        model = _NutpieModel({}, self, lambda _: self.whitening.start(number, self.parameters, rng, next(shrinking)))
        sampler = nutpie.sample(
            model,
            draws=tuning.draws,
            tune=tuning.warmup,
            chains=1,
            cores=1,
            seed=int(rng.integers(2**63)),
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,
            **INTEGRATOR | tuning.nuts,
        )
        while not stop.is_set():
            try:
                (counts,), (statistics,) = sampler.wait(timeout=0.1).get_arrow_trace()
            except TimeoutError:
                continue
            except RuntimeError as error:
                raise PhyloformulaError(
                    f"Sampling failed ({error}). Check the links, and try narrower priors."
                ) from error
            if counts.num_rows != self.iterations_done or counts.num_rows != tuning.warmup + tuning.draws:
                raise RuntimeError("nutpie did not report each iteration exactly once")
            return {name: statistics.column(name).to_numpy()[tuning.warmup :].copy() for name in STATISTICS}
        sampler.cancel()
        raise InterruptedError


@dataclass(frozen=True)
class _NutpieModel(CompiledModel):
    chain: Chain
    start: Any

    @property
    def n_dim(self) -> int:
        return self.chain.size

    def _make_sampler(self, settings: Any, _init_mean: Any, cores: int, *progress_and_store: Any) -> Any:
        (density, keep), words = callbacks(), self.chain.words.ctypes.data
        model = _lib.PyMcModel(
            _lib.LogpFunc(density.address, words, self),
            _lib.ExpandFunc(self.n_dim, 1, keep.address, words, self),
            _lib.PyVariable.new_variables(["iteration"], ["float64"], [()], {}, {}),
            self.n_dim,
            {},
            {},
            self.start,
            None,
        )
        return _lib.PySampler.from_pymc(settings, cores, model, *progress_and_store)
