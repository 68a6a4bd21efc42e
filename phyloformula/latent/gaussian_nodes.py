"""What Gaussian rows say of a tree's nodes, with each distinct precision computed once. For graphs only."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from phyloformula import ops
from phyloformula.design.normal_form import NormalForm
from phyloformula.gaussian.row_matrices import RowMatrices, distinct_rows
from phyloformula.ops import Array, Floats, Indices
from phyloformula.priors.parameter import Naming

# For each predictor: its rows' nodes, the effects that it has, and their covariates in each row.
type Attachments = Mapping[Naming, tuple[Indices, list[int], Floats]]


class RowClasses(NamedTuple):
    """The rows of one normal form. Those of a class have the same precision and covariates."""

    matrices: RowMatrices
    slots: Indices  # the effects that enter the form's predictors
    predictors: Indices  # the place in the form of each one's predictor
    patterns: Indices  # of each class
    covariates: Floats  # (classes, slots)
    counts: sparse.csr_array  # (nodes, classes)

    @classmethod
    def of(cls, form: NormalForm, attachments: Attachments, nodes: int) -> "RowClasses":
        own = {place: attachments[naming] for place, naming in enumerate(form.target) if naming in attachments}
        places = next(iter(own.values()))[0]
        matrices, columns = form.matrices(len(places)), [matrix for _, _, matrix in own.values()]
        distinct, classes = distinct_rows(np.column_stack([matrices.patterns, *columns]))
        counts = sparse.csr_array((np.ones(len(places)), (places, classes)), shape=(nodes, len(distinct)))
        slots = np.concatenate([slots for _, slots, _ in own.values()])
        predictors = np.repeat(list(own), [matrix.shape[1] for matrix in columns])
        return cls(matrices, slots, predictors, distinct[:, 0].astype(np.int64), distinct[:, 1:], counts)

    def terms(self, counts: sparse.csr_array, k: int) -> tuple[Array, Indices]:
        """Return what so many rows of each class add to some nodes' precisions, and to which of their flat cells."""
        own, size = counts.tocoo(), self.matrices.size
        (nodes, classes), covariates = own.coords, self.covariates[own.coords[1]]
        pairs, merged = distinct_rows(np.column_stack([nodes, self.patterns[classes]]).astype(np.int64))
        products = (own.data[:, None] * covariates)[:, :, None] * covariates[:, None, :]
        weights = ops.sum_by(products.reshape(len(products), -1).T, merged, len(pairs)).T
        entries = pairs[:, 1:] * size**2 + np.add.outer(self.predictors * size, self.predictors).ravel()
        cells = pairs[:, :1] * k**2 + np.add.outer(self.slots * k, self.slots).ravel()
        return ops.take(self.matrices.table.ravel(), entries.ravel()) * weights.ravel(), cells.ravel()


def _table(forms: Sequence[RowClasses], counts: Sequence[sparse.csr_array], k: int) -> Array:
    terms, cells = zip(*(form.terms(own, k) for form, own in zip(forms, counts, strict=True)), strict=True)
    size = counts[0].shape[0]
    return ops.sum_by(ops.concatenate(terms), np.concatenate(cells), size * k * k).reshape((size, k, k))


def node_precisions(forms: Sequence[RowClasses], k: int) -> RowMatrices:
    """Return each node's precision. The first pattern is the root's, which has no rows."""
    counts = sparse.hstack([form.counts for form in forms], format="csr")
    counts.sort_indices()
    both = np.column_stack([counts.indices, counts.data])
    contents = np.array([both[start:end].tobytes() for start, end in itertools.pairwise(counts.indptr)], dtype=object)
    patterns = pd.factorize(contents)[0].astype(np.int64)
    examples = np.unique(patterns, return_index=True)[1]
    return RowMatrices(_table(forms, [form.counts[examples] for form in forms], k), patterns)


def common_precision(forms: Sequence[RowClasses], k: int) -> tuple[Array, Floats] | None:
    """Return one row's precision and each node's number of rows, if all rows are alike."""
    if any(len(form.patterns) > 1 or (form.counts != forms[0].counts).nnz for form in forms):
        return None
    return _table(forms, [sparse.csr_array(np.ones((1, 1)))] * len(forms), k)[0], forms[0].counts.toarray()[:, 0]
