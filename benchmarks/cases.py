"""The benchmark cases. One R call describes a model to brms and, through `from_r`, to us."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import simulate

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("PHYLOFORMULA_DATA", ROOT.parent / "shared" / "data"))
PHYLO = "(1|gr(phylo, cov = A))"


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable  # returns the table, and the tree as Newick text or None
    formula: str
    targets: dict  # peer -> the least ratio of our speed to theirs
    arguments: str = ""
    peer_options: dict = field(default_factory=dict)

    @property
    def call(self):
        matrices = [f"{name} = {name}" for name in "AS" if re.search(rf"\b{name}\b", self.formula)]
        data2 = f"data2 = list({', '.join(matrices)})" if matrices else ""
        return f"brm({', '.join(filter(None, [self.formula, 'data = d', data2, self.arguments]))})"


def phoible():
    folder = REAL_DATA / "phoible_africa"
    return pd.read_csv(folder / "languages.csv").assign(phylo=lambda d: d["Glottocode"]), (
        folder / "tree.nwk"
    ).read_text()


def birds():
    d = pd.read_csv(REAL_DATA / "large" / "birds_traits.csv")
    table = pd.DataFrame(
        {
            "phylo": d["species"],
            "log_wing": np.log(d["wing_length_mm"]),
            "log_mass": np.log(d["mass_g"]),
            "migrant": (d["migration"] == 3).astype(int),
            "hwi": (d["hand_wing_index"] - d["hand_wing_index"].mean()) / d["hand_wing_index"].std(),
        }
    )
    return table, (REAL_DATA / "large" / "birds_tree.nwk").read_text()


def sleepstudy():
    return pd.read_csv(ROOT / "phyloformula" / "datasets" / "data" / "sleepstudy.csv"), None


def tips(count, repeats=1):
    return partial(simulate.comparative, count, repeats)


def rows(count):
    return lambda: (simulate.treeless(count), None)


def mcmcglmm(fixed, family, iterations):
    return {"mcmcglmm": {"fixed": fixed, "family": family, "iterations": iterations}}


def treeless(name, load, formula, family):
    options = {"bambi": {"formula": formula, "family": family}, "brms": {"chains": 1}}
    return Case(name, load, formula, {"brms": 2, "bambi": 2}, f"family = {family}", options)


def feature(name, formula, arguments=""):
    return Case(name, tips(200), formula.replace("PHYLO", PHYLO), {"brms": 2}, arguments)


SLOW_IN_BRMS = {"brms": {"chains": 1, "iter": 600}}
PHOIBLE_PRIORS = "prior = c(prior(normal(0, 2), Intercept), prior(exponential(4), sd))"
HEADLINE = [
    Case("phoible", phoible, f"p ~ 1 + {PHYLO}", {"brms": 50}, f"family = bernoulli, {PHOIBLE_PRIORS}"),
    Case(
        "gaussian",
        tips(500),
        f"y ~ x + {PHYLO}",
        {"brms": 500, "mcmcglmm": 20},
        peer_options=mcmcglmm("y ~ x", "gaussian", 23_000),
    ),
    Case("poisson", tips(500), f"cnt ~ x + {PHYLO}", {"brms": 200}, "family = poisson"),
    Case(
        "birds_wing",
        birds,
        f"log_wing ~ log_mass + {PHYLO}",
        {"mcmcglmm": 50},
        peer_options=mcmcglmm("log_wing ~ log_mass", "gaussian", 6_000),
    ),
    Case(
        "birds_migrant",
        birds,
        f"migrant ~ hwi + {PHYLO}",
        {"mcmcglmm": 20},
        "family = bernoulli",
        mcmcglmm("migrant ~ hwi", "threshold", 40_000),
    ),
    Case("repeated", tips(200, 5), f"yrep ~ x + {PHYLO} + (1|species)", {"brms": 20}),
    Case("slopes", tips(200, 5), "yslope ~ x + (1 + x|gr(phylo, cov = A))", {"brms": 20}, "", SLOW_IN_BRMS),
    Case("spatial", tips(500), f"ysite ~ x + {PHYLO} + (1|gr(site, cov = S))", {"brms": 20}),
    treeless("sleepstudy", sleepstudy, "Reaction ~ Days + (Days|Subject)", "gaussian"),
    treeless("crossed", rows(1500), "ycross ~ x + (1|subject) + (1|item)", "gaussian"),
    treeless("glm_100", rows(100), "ybin ~ x + z + w", "bernoulli"),
    treeless("glm_100k", rows(100_000), "ybin ~ x + z + w", "bernoulli"),
    treeless("lm_100k", rows(100_000), "y ~ x + z + w", "gaussian"),
    Case(
        "two_responses",
        tips(500),
        "bf(mvbind(y, y2) ~ x + (1|p|gr(phylo, cov = A))) + set_rescor(TRUE)",
        {"brms": 50},
        peer_options=SLOW_IN_BRMS,
    ),
    Case("meta_analysis", tips(500), f"ymeta | se(sei) ~ 1 + {PHYLO}", {"brms": 100}),
    Case("ordinal", tips(500), f"yord ~ x + {PHYLO}", {"brms": 10}, "family = cumulative"),
    Case("beta", tips(500), f"yprop ~ x + {PHYLO}", {"brms": 10}, "family = Beta"),
    Case("zero_inflated", tips(500), f"cnt0 ~ x + {PHYLO}", {"brms": 10}, "family = zero_inflated_poisson"),
    Case("categorical", tips(500), f"ycat ~ x + {PHYLO}", {"brms": 10}, "family = categorical"),
]

NONLINEAR_PRIORS = "prior = prior(normal(0, 2), nlpar = a) + prior(normal(0, 1), nlpar = b)"
MIXTURE_PRIORS = "prior(normal(1, 1), Intercept, dpar = mu1) + prior(normal(7, 1), Intercept, dpar = mu2)"
FEATURES = [
    feature("student", "yheavy ~ x + PHYLO", "family = student"),
    feature("skew_normal", "yskew ~ x + PHYLO", "family = skew_normal"),
    feature("negbinomial", "cntnb ~ x + PHYLO", "family = negbinomial"),
    feature("hurdle_gamma", "ypos0 ~ x + PHYLO", "family = hurdle_gamma"),
    feature("censored", "ypos | cens(lost) ~ x + PHYLO", "family = weibull"),
    feature("truncated", "ypos | trunc(ub = 30) ~ x + PHYLO", "family = lognormal"),
    feature("mixture", "ymix ~ x", f"family = mixture(gaussian, gaussian), prior = {MIXTURE_PRIORS}"),
    feature("distributional", "bf(y ~ x + PHYLO, sigma ~ z)"),
    feature("nonlinear", "bf(y ~ a + exp(b) * x, a ~ 1 + PHYLO, b ~ 1, nl = TRUE)", NONLINEAR_PRIORS),
    feature("monotonic", "y ~ x + mo(xord) + PHYLO"),
    feature("measurement_error", "y ~ me(x, sei) + PHYLO"),
    feature("missing", "bf(y ~ mi(xm) + PHYLO) + bf(xm | mi() ~ 1) + set_rescor(FALSE)"),
    feature("category_specific", "yord ~ cs(x) + PHYLO", "family = sratio"),
    feature("multi_membership", "ysite ~ x + PHYLO + (1|mm(site, site2))"),
    feature("smooth", "ywave ~ x + s(z) + PHYLO"),
    feature("gaussian_process", "ywave ~ x + gp(z, k = 15) + PHYLO"),
    feature("autoregressive", "y ~ x + ar(time, site) + PHYLO"),
    feature("by_group", "ysite ~ x + PHYLO + (1|gr(site, by = region))"),
    feature("student_effects", 'ysite ~ x + PHYLO + (1|gr(site, dist = "student"))'),
    feature("horseshoe", "y ~ x + z + sei + xord + PHYLO", "prior = prior(horseshoe(1))"),
]
# No peer fits these.
OURS_ALONE = [
    Case("ou", tips(500), "y ~ x + (1|gr(phylo, cov = ou(A)))", {}),
    Case("pgls", tips(500), "y ~ x + fcor(pagel(A), gr = phylo)", {}),
    Case("pgls_and_group", tips(500), "ysite ~ x + fcor(pagel(A), gr = phylo) + (1|site)", {}),
    Case("pagel_binary", tips(500), "ybin ~ x + (1|gr(phylo, cov = pagel(A)))", {}, "family = bernoulli"),
    Case(
        "tree_and_space",
        phoible,
        f"p ~ 1 + {PHYLO} + (1|gr(phylo, cov = matern(longitude, latitude)))",
        {},
        f"family = bernoulli, {PHOIBLE_PRIORS}",
    ),
]
CASES = {case.name: case for case in HEADLINE + FEATURES + OURS_ALONE}
