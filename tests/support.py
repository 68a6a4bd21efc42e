"""Data and checks that many tests share."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf

ROOT = Path(__file__).parent.parent
CONFORMANCE = ROOT / "tests" / "conformance"
OUTSIDE_DATA = Path(os.environ.get("PHYLOFORMULA_DATA", ROOT.parent / "shared" / "data"))

AWKWARD_TREES = {
    "balanced": "((a:1,b:1):1,((c:0.5,d:0.5):0.5,(e:0.2,f:0.2):0.8):1);",
    "ladder": "(((((a:1,b:1):1,c:2):1,d:3):1,e:4):1,f:5);",
    "star": "(a:1,b:1,c:1,d:1,e:1,f:1);",
    "polytomy": "((a:1,b:1,c:1,d:1):2,e:3,f:3);",
    "not ultrametric": "((a:0.1,b:3):0.5,((c:2,d:0.3):1,(e:1,f:0.01):4):0.2);",
    "zero inner branches": "(((a:1,b:1):0,c:1):1,((d:1,e:1):0,f:1):0);",
    "zero sisters": "((a:0,b:0):1,((c:0,d:1):1,(e:1,f:1):1):1);",
    "stem and singletons": "(((((a:1):1,b:2):1,(c:1,d:1):2,(e:1,f:1):2):3):2):5;",
    "extra tips": "((x:1,(a:1,y:2):1):1,((b:1,c:1):1,((d:1,z:1):1,(e:1,f:1):1):1):1,w:2);",
    "tiny and huge": "((a:1e-9,b:1e-9):100,((c:1e-4,d:50):50,(e:1,f:1):1e-7):1);",
}


def outside_data(*parts):
    """Return the path of other people's data, which are not part of the repository."""
    path = OUTSIDE_DATA.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{Path(*parts)} may not be redistributed; set PHYLOFORMULA_DATA to a folder that holds it")
    return path


@cache
def conformance_cases():
    """Return brms's answers for whole models, by id."""
    return {case["id"]: case for case in json.loads((CONFORMANCE / "models.json").read_text())}


def conformance_objects():
    """Return the simulated `d`, `A` and `S` that the calls in `conformance_cases` name."""
    d = pd.read_csv(CONFORMANCE / "d.csv")
    for column in ("yord", "xord"):
        d[column] = pd.Categorical(d[column], ordered=True)
    return {"d": d, **{name: pd.read_csv(CONFORMANCE / f"{name}.csv", index_col=0) for name in "AS"}}


def conformance_model(formula, family="gaussian", prior=None):
    objects = conformance_objects()
    return pf.Model(formula, objects.pop("d"), family, prior, objects)


def assert_same_posterior(summary, reference, sigmas=4.5):
    """Compare means and standard deviations within Monte Carlo error.

    `reference` maps each name to its mean, its sd and its effective sample size (infinite if exact).
    """
    for name, (mean, sd, ess) in reference.items():
        row = summary.loc[name]
        error = sd * np.sqrt(1 / row["Bulk_ESS"] + 1 / ess)
        assert abs(row["Estimate"] - mean) <= sigmas * error, f"{name}: mean {row['Estimate']:.4g}, not {mean:.4g}"
        # The error of an sd grows with the tails' weight, and the tails mix more slowly than the bulk.
        error = 1.5 * sd * np.sqrt(1 / min(row["Bulk_ESS"], row["Tail_ESS"]) + 1 / ess)
        assert abs(row["Est.Error"] - sd) <= sigmas * error, f"{name}: sd {row['Est.Error']:.4g}, not {sd:.4g}"


def as_reference(fit):
    """Return a fit's summary in the form that `assert_same_posterior` compares with."""
    return {
        name: (row["Estimate"], row["Est.Error"], min(row["Bulk_ESS"], row["Tail_ESS"]))
        for name, row in fit.summary().iterrows()
    }
