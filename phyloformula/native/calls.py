"""A list of calls of kernels, put together by hand."""

import numpy as np

from phyloformula.native.kernel import RUNNER, NativeKernel, call_kernel
from phyloformula.ops import Indices


class Calls:
    """Kernel calls to run in order. It keeps their arrays alive; machine code can run it through `runner_words`."""

    def __init__(self) -> None:
        self._calls: list[Indices] = []
        self._alive: list[object] = []
        self.runner_words = np.zeros(4, np.int64)

    def add(self, function: NativeKernel, *arrays: np.ndarray) -> None:
        self._append(function.calls(*arrays)[0], arrays)

    def add_list(self, runner_words: Indices) -> None:
        self._append(np.array([RUNNER.address, *runner_words]), runner_words)

    def _append(self, words: Indices, owner: object) -> None:
        self._calls.append(words)
        self._alive.append(owner)
        self._words, self._starts = np.concatenate(self._calls), np.cumsum([0, *map(len, self._calls[:-1])])
        self.runner_words[:] = self._words.ctypes.data, len(self._words), self._starts.ctypes.data, len(self._starts)

    def run(self) -> None:
        call_kernel(RUNNER.address, self.runner_words)
