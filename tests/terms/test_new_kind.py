"""A kind of term that no other file knows of works from the formula to the saved fit. The data are simulated."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytest

import phyloformula as pf
from phyloformula.priors.parameter import Element, scalar
from phyloformula.terms.base import KINDS, Term


@dataclass(frozen=True)
class Hinge(Term):
    """`hinge(x)` rises with x above the mean of the training x."""

    functions = ("hinge",)

    node: object
    knot: float
    parameters: Sequence = ()

    @staticmethod
    def variables(terms):
        return terms[0][0].operands

    @classmethod
    def learn(cls, terms, context):
        (node,), naming = cls.variables(terms), context.naming
        slope = scalar(naming.name("bhinge"), Element(naming.slot("b", "hinge")), "Hinges")
        return cls(node, context.frame.numbers(node).mean(), [slope])

    def encode(self, frame):
        return np.maximum(frame.numbers(self.node) - self.knot, 0)

    def contribute(self, encoded, values):
        return values[self.parameters[0].key] * encoded


def test_a_new_term_needs_only_its_class_and_its_registration(monkeypatch, tmp_path):
    monkeypatch.setitem(KINDS, "hinge", Hinge)
    x = np.linspace(-1, 1, 60)
    data = {"x": x, "y": 3 * x.clip(0) + np.random.default_rng(0).normal(0, 0.1, 60)}
    pf.brm("y ~ hinge(x)", data, seed=1).save(tmp_path / "fit")
    fit = pf.load(tmp_path / "fit")
    assert fit.summary().loc["bhinge", "Estimate"] == pytest.approx(3, abs=0.1)
    np.testing.assert_allclose(fit.fitted(newdata={"x": [-2, 2]})["Estimate"], [0, 6], atol=0.25)
    with pytest.raises(pf.PhyloformulaError, match="collinear"):
        pf.brm("y ~ hinge(x) + pmax(x, 0)", data)
