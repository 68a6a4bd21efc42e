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


FORMS = {
    "raw": pf.vcv,
    "bare": lambda tree: tree,
    "corr": lambda tree: pf.vcv(tree, corr=True),
    "matrix": lambda tree: pf.vcv(tree).to_pandas(),
    "corr matrix": lambda tree: pf.vcv(tree, corr=True).to_pandas(),
}
# The name and a value of each model's parameter.
PARAMETERS = {"pagel": ("lambda", 0.6), "ou": ("alpha", 0.7), "eb": ("rate", -0.4)}


def not_a_tree():
    root = np.random.default_rng(1).normal(size=(6, 6))
    return pd.DataFrame(root @ root.T, index=list("abcdef"), columns=list("abcdef"))


def evolved(model, C, value=None):
    """Return the covariance under a model, from the Brownian one."""
    C = np.asarray(C)
    if not model:
        return C
    value, t = PARAMETERS[model][1] if value is None else value, np.diag(C)
    if model == "pagel":
        return value * C + (1 - value) * np.diag(t)
    if model == "ou":
        return np.exp(-value * (t[:, None] + t - 2 * C)) * -np.expm1(-2 * value * C) / (2 * value)
    return np.expm1(value * C) / value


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
