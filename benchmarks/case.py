"""What a benchmark case is. One R call describes its model to brms and, through `from_r`, to us."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The names that a formula may take from `data2`, and what each stands for.
TREES, PEDIGREE, MATRICES = "AHP", "K", "GSW"


@dataclass(frozen=True)
class Peer:
    name: str
    target: float | None  # the least ratio of our speed to the peer's that we aim for
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    load: Callable  # returns the table, and a dict of Newick texts, pedigree tables and labelled matrices
    formula: str
    arguments: str = ""
    peers: tuple[Peer, ...] = ()
    measures_memory: bool = False

    @property
    def structures(self):
        return [name for name in TREES + PEDIGREE + MATRICES if re.search(rf"\b{name}\b", self.formula)]

    @property
    def call(self):
        data2 = f"data2 = list({', '.join(f'{name} = {name}' for name in self.structures)})" if self.structures else ""
        return f"brm({', '.join(filter(None, [self.formula, 'data = d', data2, self.arguments]))})"
