"""Reads back what a picture holds, and fits that several test files share."""

from functools import cache

import numpy as np

import phyloformula as pf
from tests.support import conformance_model


def marks(ax, gid):
    return [each for each in ax.get_children() if each.get_gid() == gid]


def points(ax, gid):
    return np.concatenate([np.asarray(each.get_offsets()) for each in marks(ax, gid)])


def segments(ax, gid):
    return np.concatenate([each.get_segments() for each in marks(ax, gid)])


def names(labels):
    return [each.get_text() for each in labels]


@cache
def sleep_fit():
    return pf.brm("Reaction ~ Days + (Days|Subject)", pf.datasets.load("sleepstudy"), seed=1)


@cache
def bird_fit(term="(1|gr(Species, cov = A))", count=12):
    tree = pf.datasets.load_tree("shorebird")
    birds = pf.datasets.load("shorebird").iloc[:: 71 // count]
    return pf.brm(f"log(Egg.Mass) ~ log(F.Mass) + {term}", birds, data2={"A": tree}, seed=1)


@cache
def fit_of(formula, family="gaussian"):
    """A fit to the simulated conformance data."""
    return conformance_model(formula, family).fit(seed=1, iter=600, chains=2)
