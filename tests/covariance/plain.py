"""Dense algebra that the covariances are checked against."""

import numpy as np
import pandas as pd

import phyloformula as pf
from phyloformula.columns.frame import Frame
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.source import as_source


def matrix_of(process):
    """Return the covariance that a process gives its levels."""
    steps = np.zeros((len(process.parent),) * 2)
    for node in range(1, len(steps)):
        steps[node] = process.carry[node] * steps[process.parent[node]]
        steps[node, node] = process.scale[node]
    root = steps[process.levels] if process.basis is None else process.basis @ steps[process.levels]
    return root @ root.T


def block_of(term, data, A=None):
    data = pd.DataFrame(data)
    data["y"] = np.random.default_rng(0).poisson(3, len(data))
    return pf.Model(f"y ~ (1|{term})", data, "poisson", data2={} if A is None else {"A": A}).design.blocks[0]


def with_new_rows(block, data, A=None):
    """Return the block's grouping with a new level for each row of `data`."""
    frame = Frame.whole(pd.DataFrame(data))
    variables = block.spec.members[0]
    labels = tuple(frame.scope.data[[each.text for each in variables]].agg("_".join, axis=1))
    sources = {} if A is None else {"A": as_source("A", A)}
    codes = len(block.levels) + np.arange(len(labels))
    return Grouping(block.name, block.levels + labels, frame, codes, sources, variables)
