"""A pedigree, and its additive relationships.

An animal's value is the mean of its parents' plus a Mendelian deviation (Henderson 1976, Biometrics 32), so the
relationship matrix has a sparse inverse and a sparse square root, and is never made.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.gaussian.markov import LEAST_STEP, Markov, from_regressions
from phyloformula.gaussian.roots import Recursion
from phyloformula.native.kernel import helper, kernel
from phyloformula.ops import Floats, Indices
from phyloformula.trees.labels import match_labels


@helper
def _list_ancestors(listed: Indices, count: int, animal: int, mark: int, state: Indices, parents: Indices) -> int:
    """Append the animal and its ancestors that lack the mark, parents first, and return the new count."""
    marks, stack = state[0], state[1]
    depth, stack[0] = int(marks[animal] != mark), animal
    while depth:
        top = stack[depth - 1]
        waiting = parents[top, 0] if marks[parents[top, 0]] != mark else parents[top, 1]
        if marks[waiting] != mark:
            stack[depth] = waiting
            depth += 1
        else:
            marks[top], listed[count] = mark, top
            count += 1
            depth -= 1
    return count


@kernel("f1 f1 i1 i2 i2 i1 i1")
def _inbreeding(
    F: Floats, x: Floats, listed: Indices, state: Indices, parents: Indices, offspring: Indices, starts: Indices
) -> None:
    """For each sire in turn, find his relationships to his mates by two passes over their ancestors.

    This is Colleau's (2002) indirect method as Sargolzaei, Iwaisaki & Colleau (2005) apply it. `offspring` is sorted
    by sire, and `starts` has the first of each sire's.
    """
    F[0] = -1.0
    for family in range(len(starts) - 1):
        sire = state[0, 0] = parents[offspring[starts[family]], 1]
        own = count = _list_ancestors(listed, 0, sire, sire, state, parents)
        x[sire] = 1.0
        for i in range(own - 1, -1, -1):
            j = listed[i]
            x[parents[j, 0]] += x[j] / 2
            x[parents[j, 1]] += x[j] / 2
            x[j] *= 0.5 - (F[parents[j, 0]] + F[parents[j, 1]]) / 4
        x[0] = 0.0
        for i in range(starts[family], starts[family + 1]):
            count = _list_ancestors(listed, count, parents[offspring[i], 0], sire, state, parents)
        for i in range(count):
            j = listed[i]
            x[j] += (x[parents[j, 0]] + x[parents[j, 1]]) / 2
        for i in range(starts[family], starts[family + 1]):
            F[offspring[i]] = x[parents[offspring[i], 0]] / 2
        for i in range(count):
            x[listed[i]] = 0.0


@kernel("i1 i2")
def _mark_ancestors(is_marked: Indices, parents: Indices) -> None:
    for i in range(len(parents) - 1, 0, -1):
        if is_marked[i]:
            is_marked[parents[i, 0]] = is_marked[parents[i, 1]] = 1


@dataclass(frozen=True, eq=False, repr=False)
class Pedigree:
    """The additive relationships among animals, as `pedigree` returns them.

    Attributes
    ----------
    labels
        The animals, each after its parents.
    parents
        Of shape (animals, 2): the position of each one's dam and sire, or -1 for one that is unknown.
    """

    description = "the additive relationships in the pedigree"
    cure_for_absent = "Correct the labels, or add a row to the pedigree for each, with unknown parents."

    labels: list[str]
    parents: Indices

    def __repr__(self) -> str:
        founders, inbred = (self.parents < 0).all(axis=1).sum(), (self.inbreeding > 0).sum()
        return f"A pedigree of {len(self.labels):,} animals: {founders:,} founders, {inbred:,} inbred"

    @cached_property
    def _nodes(self) -> Indices:
        """`parents`, with an unknown animal put first."""
        return np.pad(self.parents + 1, ((1, 0), (0, 0)))

    @cached_property
    def inbreeding(self) -> Floats:
        """Each animal's inbreeding coefficient, in the order of `labels`."""
        nodes = self._nodes
        offspring = np.flatnonzero(nodes.all(axis=1))
        offspring = offspring[np.argsort(nodes[offspring, 1], kind="stable")]
        starts = np.append(np.unique(nodes[offspring, 1], return_index=True)[1], len(offspring))
        (found, work), indices = np.zeros((2, len(nodes))), np.zeros((3, len(nodes)), np.int64)
        _inbreeding(found, work, indices[0], indices[1:], nodes, offspring, starts)
        return found[1:]

    @property
    def diagonal(self) -> Floats:
        return 1 + self.inbreeding

    def contains(self, other: "Pedigree") -> bool:
        """Tell whether each animal of the other pedigree is here, with the same parents."""
        positions = np.append(match_labels(other.labels, self.labels).positions, -1)
        own, theirs = self.parents[positions[:-1]], positions[other.parents]
        return bool((positions[:-1] >= 0).all() and (np.sort(own) == np.sort(theirs)).all())

    def root(self, positions: Indices) -> Recursion:
        """Return the recursion over these animals and their ancestors; no other affects their relationships."""
        is_kept = np.zeros(len(self._nodes), np.int64)
        is_kept[0] = is_kept[positions + 1] = 1
        _mark_ancestors(is_kept, self._nodes)
        parents, number = self._nodes[is_kept > 0], np.cumsum(is_kept) - 1
        variances = 0.5 - np.concatenate([[-1], self.inbreeding])[parents].sum(axis=1) / 4
        variances[0] = 0
        sources, shares = (np.arange(len(parents)) - 1).clip(0), (parents > 0) / 2
        return Recursion(len(parents) - 1, sources, np.sqrt(variances), number[parents], shares, number[positions + 1])

    def markov(self, positions: Indices) -> Markov:
        root = self.root(positions)
        nodes = np.column_stack([np.arange(1, root.size + 1), root.parents[1:]]) - 1
        coefficients = np.column_stack([np.ones(root.size), -root.shares[1:]])
        coefficients[nodes[:, 1] == nodes[:, 2], 1:] *= [2, 0]  # selfing
        is_kept = coefficients != 0
        # After many generations of selfing there is no Mendelian variance left.
        variances = np.maximum(root.scale[1:] ** 2, LEAST_STEP)
        return from_regressions(is_kept.sum(axis=1), nodes[is_kept], coefficients[is_kept], variances, root.levels - 1)

    def dense(self, positions: Indices) -> Floats:
        return self.root(positions).covariance()
