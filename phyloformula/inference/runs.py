"""Runs chains side by side. Their seeds follow from the fit's alone, so the number of cores changes nothing."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from phyloformula.executors import on_a_free_core, stop_if_abandoned
from phyloformula.inference.chain import Tuning
from phyloformula.inference.progress import progress_bar


class Runnable(Protocol):
    tuning: Tuning

    @property
    def iterations_done(self) -> int: ...

    def run(self, seed: np.random.SeedSequence, stop: threading.Event) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Runner:
    seeds: np.random.SeedSequence
    cores: int
    progress: bool | None

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seeds.spawn(1)[0])

    def run(self, label: str, chains: Sequence[Runnable]) -> dict[str, np.ndarray]:
        """Fill the chains' stores, and return their statistics after warm-up, each of shape (chains, draws)."""
        stop, seeds = threading.Event(), self.seeds.spawn(len(chains))
        total = sum(chain.tuning.warmup + chain.tuning.draws for chain in chains)
        with ThreadPoolExecutor(self.cores) as pool, progress_bar(label, total, self.progress) as show:
            try:
                pairs = zip(chains, seeds, strict=True)
                futures = [pool.submit(on_a_free_core(chain.run), seed, stop) for chain, seed in pairs]
                pending = set(futures)
                while pending:
                    done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    stop_if_abandoned()
                    show(sum(chain.iterations_done for chain in chains))
            finally:
                stop.set()
        return {name: np.array([future.result()[name] for future in futures]) for name in futures[0].result()}
