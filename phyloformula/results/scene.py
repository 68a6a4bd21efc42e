"""The rows that results are computed for, and the state of the model at them, a chunk of draws at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.design.design import Design, Rows
from phyloformula.design.likelihood import State
from phyloformula.results.posterior import Posterior
from phyloformula.results.selection import Selection


class Request(NamedTuple):
    """What the user asked for. `responses` are names in the design."""

    responses: list[str]
    with_response: bool = False


@dataclass(frozen=True)
class Scene:
    design: Design
    rows: Rows

    @property
    def index(self) -> pd.Index:
        return self.rows.frame.scope.data.index[self.rows.frame.rows]


class Chunk(NamedTuple):
    scene: Scene
    state: State
    where: slice  # among the selected draws
    rng: np.random.Generator

    @property
    def size(self) -> int:
        return self.where.stop - self.where.start


def chunks(fit: Posterior, request: Request, selection: Selection, rng: Any) -> Iterator[Chunk]:
    for part, draws, first in selection.by_part(fit):
        scene = Scene(part.design, part.design.rows)
        for where, values in part.sampled.chunks(draws, len(scene.rows.frame)):
            where = slice(first + where.start, first + min(where.stop, len(draws)))
            yield Chunk(scene, part.design.state(scene.rows, values), where, rng)
