"""A lowered graph, and the memory to run it in."""

import bisect
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pytensor

from phyloformula.native import primitives
from phyloformula.native.kernel import RUNNER, call_kernel
from phyloformula.native.relowering import Lowerer
from phyloformula.native.tape import Cells, KernelCall, Span, Tape
from phyloformula.ops import Floats, Indices

type Inputs = dict[str, dict[Any, tuple[int, ...]]]
type Outputs = dict[str, Sequence[Any]]

CACHE_LINE = 8  # floats; buffers start at multiples of it
_GRAPH_LOCK = threading.RLock()


@contextmanager
def building_graphs() -> Iterator[None]:
    """Hold the lock on PyTensor's global state, and turn off its tracebacks, which take an eighth of the time."""
    with _GRAPH_LOCK, pytensor.config.change_flags(traceback__limit=0):
        yield


class Program:
    """Computes groups of outputs from groups of inputs. Each group is one flat vector.

    Parameters
    ----------
    inputs
        Group name -> PyTensor variable -> its shape.
    outputs
        Group name -> PyTensor variables.
    data
        The value of any other variable that the outputs depend on.
    lowerer
        The `Lowerer` of earlier programs with the same inputs and outputs. Reusing it saves time.
    """

    def __init__(
        self,
        inputs: Inputs,
        outputs: Outputs,
        data: Mapping[Any, np.ndarray] | None = None,
        lowerer: Lowerer | None = None,
    ) -> None:
        lowerer = lowerer or Lowerer()
        tape = lowerer.new_tape()
        self.spans: dict[str, Span] = {}
        values: dict[Any, Any] = dict(data or {})
        for name, shapes in inputs.items():
            self.spans[name] = tape.allocate((sum(int(np.prod(shape)) for shape in shapes.values()),))
            start = self.spans[name].start
            for variable, shape in shapes.items():
                values[variable] = Span(start, shape).cells()
                start += values[variable].at.size
        results = iter(lowerer.lower(tape, values, [variable for group in outputs.values() for variable in group]))
        self.shapes: dict[str, list[tuple[int, ...]]] = {}
        for name, group in outputs.items():
            cells = [tape.cells(next(results)).at for _ in group]
            self.shapes[name] = [positions.shape for positions in cells]
            joined = np.concatenate([np.zeros(0, np.int64), *(positions.ravel() for positions in cells)])
            self.spans[name] = tape.gather(Cells(joined))
        self._lay_out(tape, list(outputs))

    def split(self, name: str, rows: Floats) -> list[Floats]:
        """Split a group of outputs, of shape (*draws, numbers), into a view for each."""
        parts = np.split(rows, np.cumsum([math.prod(shape) for shape in self.shapes[name]]), axis=-1)
        return [part.reshape(rows.shape[:-1] + shape) for part, shape in zip(parts, self.shapes[name], strict=False)]

    def _lay_out(self, tape: Tape, outputs: list[str]) -> None:
        """Drop calls that no output needs, and let buffers that are never live together share memory."""
        firsts = [buffer.start for buffer in tape.buffers]
        starts = np.array(firsts)

        def owners(cells: Any) -> Indices:
            return np.searchsorted(starts, cells, side="right") - 1

        def owner(cell: int) -> int:
            return bisect.bisect(firsts, cell) - 1

        def reads(call: KernelCall) -> set[int]:
            if call.kernel is primitives.gather:
                return set(np.flatnonzero(np.bincount(owners(call.inputs[1]))).tolist())
            return {owner(span.start) for span in call.inputs if isinstance(span, Span)}

        read = {call: reads(call) for call in tape.calls}
        written = {call: [owner(span.start) for span in call.outputs] for call in tape.calls}
        needed = {name: _calls_behind(owner(self.spans[name].start), written, read) for name in outputs}
        kept = set().union(*needed.values())
        calls = [call for call in tape.calls if call in kept]
        fixed = {owner(span.start) for span in [*self.spans.values(), *tape.stored]}
        place, self.size = _share_memory(tape.buffers, fixed, [(written[call], read[call]) for call in calls])

        moves = place - starts

        def moved(cells: Any) -> Indices:
            return cells + moves[owners(cells)]

        def relocated(span: Any) -> Any:
            return Span(span.start + moves.item(owner(span.start)), span.shape) if isinstance(span, Span) else span

        arguments = {
            call: [relocated(call.outputs[0]), Span(0, (self.size,)), moved(call.inputs[1])]
            if call.kernel is primitives.gather
            else [relocated(argument) for argument in call.outputs + call.inputs]
            for call in calls
        }
        self.calls = {name: [(call.kernel, arguments[call]) for call in needed[name]] for name in outputs}
        self.stored = {relocated(span): array for span, array in tape.stored.items()}
        self.spans = {name: relocated(span) for name, span in self.spans.items()}
        self.tables = {name: CallTable.of(calls) for name, calls in self.calls.items()}


class CallTable(NamedTuple):
    """The words that `RUNNER` takes, for a memory at address 0."""

    words: Indices
    starts: Indices
    in_memory: Indices  # the words that are addresses in the memory

    @classmethod
    def of(cls, calls: list[Any]) -> "CallTable":
        words: list[int] = []
        starts, in_memory = [], []
        for kernel, arguments in calls:
            starts.append(len(words))
            words.append(kernel.address)
            for argument in arguments:
                if is_span := isinstance(argument, Span):
                    in_memory.append(len(words))
                words += [8 * argument.start if is_span else argument.ctypes.data, *argument.shape]
        return cls(*(np.array(numbers, np.int64) for numbers in (words, starts, in_memory)))

    def at(self, memory: Floats) -> tuple[Indices, Indices]:
        words = self.words.copy()
        words[self.in_memory] += memory.ctypes.data
        return words, self.starts


def _calls_behind(
    buffer: int, written: dict[KernelCall, list[int]], read: dict[KernelCall, set[int]]
) -> list[KernelCall]:
    """Return, in order, the calls that a buffer's value depends on."""
    live, found = {buffer}, []
    for call in reversed(written):
        if live.intersection(written[call]):
            live |= read[call]
            found.append(call)
    return found[::-1]


def _share_memory(buffers: list[Span], fixed: set[int], uses: list[tuple[list[int], set[int]]]) -> tuple[Indices, int]:
    """Return where each buffer goes, and the memory's size. `uses` has the buffers each call writes and reads."""
    last_use = {buffer: step for step, (writes, reads) in enumerate(uses) for buffer in (*writes, *reads)}
    place, size = np.zeros(len(buffers), np.int64), 0
    free: dict[int, list[int]] = {}
    for step, (writes, reads) in enumerate([(sorted(fixed), set()), *uses], start=-1):
        for buffer in writes:
            length = buffers[buffer].size
            if buffer in fixed and step >= 0:
                continue
            if free.get(length):
                place[buffer] = free[length].pop()
            else:
                place[buffer], size = size, size + math.ceil(length / CACHE_LINE) * CACHE_LINE
        for buffer in {*writes, *reads} - fixed:
            if last_use[buffer] == step:
                free.setdefault(buffers[buffer].size, []).append(int(place[buffer]))
    return place, size


class Machine:
    """A program's memory. A thread needs one of its own; the program's constants are shared."""

    def __init__(self, program: Program) -> None:
        self.program = program
        padded = np.zeros(program.size + CACHE_LINE)
        self.memory = padded[-padded.ctypes.data // 8 % CACHE_LINE :][: program.size]
        for span, array in program.stored.items():
            self.memory[span.start : span.start + span.size] = array.ravel()
        self._tables = {name: table.at(self.memory) for name, table in program.tables.items()}
        self.runner_words = {
            name: np.array([words.ctypes.data, len(words), starts.ctypes.data, len(starts)])
            for name, (words, starts) in self._tables.items()
        }

    def __getitem__(self, name: str) -> Floats:
        """Return a view of a group of inputs or outputs."""
        span = self.program.spans[name]
        return self.memory[span.start : span.start + span.size]

    def run(self, name: str) -> Floats:
        """Compute a group of outputs, and return a view that the next run overwrites."""
        call_kernel(RUNNER.address, self.runner_words[name])
        return self[name]
