"""The simulated table behind brms's design matrices, and the answers for it."""

import json
from pathlib import Path

import pandas as pd

import phyloformula as pf
from phyloformula.columns.frame import Frame, as_data_frame
from tests.support import CONFORMANCE

WHOLE_MATRICES = json.loads((CONFORMANCE / "design.json").read_text())
COLUMN_SUMS = json.loads(Path(__file__).with_name("designs.json").read_text())  # written by designs.R
FORMULAS = [case["formula"] for case in WHOLE_MATRICES + COLUMN_SUMS]
DATA = pd.read_csv(CONFORMANCE / "design.csv")
for column, levels in {"o": "low mid high", "f": "low mid high", "uo": "p q r", "un": "p q r"}.items():
    DATA[column] = pd.Categorical(DATA[column], levels.split(), ordered=column.endswith("o"))


def matrix(formula, data=DATA):
    return pf.Model(formula, data).design_matrix()


def replay(model, new_data):
    """Return the population-level matrix of new rows."""
    (predictor,) = model.design.predictors.values()
    return predictor.population.matrix.encode(Frame.whole(as_data_frame(new_data), model.design.frame.scope.memory))
