"""The CPU time of each public call, at a usual size and at ten times that, beside brms's and ape's."""

import io
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import phyloformula as pf
from benchmarks import simulate
from benchmarks.case import Case, Peer
from benchmarks.cases import PHYLO
from benchmarks.ours import timed
from benchmarks.peers import run_peer

USUAL, SEED = 500, 2027
SCRIPT_PART = f"""
d <- read.csv("traits.csv") %>% filter(!is.na(x)) %>% mutate(z = as.numeric(scale(x)))
A <- vcv.phylo(read.tree("tree.nwk"), corr = TRUE)
fit <- brm(y ~ z + {PHYLO}, data = d, data2 = list(A = A), prior = prior(normal(0, 1), b))
summary(fit)
"""


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")


# Name -> our call on a study `s`, and the R that does the same.
BEFORE_THE_FIT = {
    "read_tree": (lambda s: pf.read_tree(s.newick), 'read.tree("A.nwk")'),
    "read_trees, 20": (lambda s: list(pf.read_trees(s.newick * 20)), "read.tree(text = rep(newick, 20))"),
    "tree_from_taxonomy": (lambda s: pf.tree_from_taxonomy(s.table, ranks=["region", "site", "phylo"]), None),
    "join_trees": (lambda s: pf.join_trees([s.tree, s.tree.rename(str.upper)]), None),
    "match_tips": (lambda s: pf.match_tips(s.table, s.tree, "phylo"), None),
    "Tree.prune": (lambda s: s.tree.prune(s.fitted["phylo"]), "keep.tip(tree, d$phylo)"),
    "Tree.reroot": (lambda s: s.tree.reroot(s.tree.tip_labels[7]), "root(tree, 8, resolve.root = TRUE)"),
    "Tree.midpoint": (lambda s: s.tree.midpoint(), None),
    "Tree.to_newick": (lambda s: s.tree.to_newick(), "write.tree(tree)"),
    "Tree.to_ete3": (lambda s: s.tree.to_ete3(), None),
    "vcv, made dense": (lambda s: np.asarray(pf.vcv(s.tree, corr=True)), "vcv.phylo(tree, corr = TRUE)"),
    "Model": (lambda s: s.build().priors, "make_standata(y ~ x + " + PHYLO + ", d, data2 = list(A = A))"),
    "to_pymc": (lambda s: s.build().to_pymc(), None),
    "translate": (lambda s: pf.translate(SCRIPT_PART * (len(s.table) // 50)), None),
    "plot_tree": (lambda s: drawn(pf.plot_tree(s.tree)), "plot(tree)"),
    "plot_covariance": (lambda s: drawn(pf.plot_covariance(pf.vcv(s.tree))), "image(A)"),
}
AFTER_THE_FIT = {
    "fit": (lambda s: setattr(s, "fit", s.build().fit(seed=1, cores=1, progress=False)), None),
    "summary": (lambda s: s.fit.summary(), "summary(fit)"),
    "diagnose": (lambda s: s.fit.diagnose(), None),
    "fixef": (lambda s: s.fit.fixef(), "fixef(fit)"),
    "ranef": (lambda s: s.fit.ranef(), "ranef(fit)"),
    "coef": (lambda s: s.fit.coef(), "coef(fit)"),
    "var_corr": (lambda s: s.fit.var_corr(), "VarCorr(fit)"),
    "draws": (lambda s: s.fit.draws(), "as_draws_df(fit)"),
    "idata": (lambda s: s.fit.idata, None),
    "hypothesis": (lambda s: s.fit.hypothesis("x > 0"), 'hypothesis(fit, "x > 0")'),
    "signal": (lambda s: s.fit.signal(), None),
    "variance_shares": (lambda s: s.fit.variance_shares(), None),
    "prior_sensitivity": (lambda s: s.fit.prior_sensitivity(), None),
    "prior_contraction": (lambda s: s.fit.prior_contraction(), None),
    "posterior_epred": (lambda s: s.fit.posterior_epred(), "posterior_epred(fit)"),
    "posterior_predict": (lambda s: s.fit.posterior_predict(seed=1), "posterior_predict(fit)"),
    "fitted": (lambda s: s.fit.fitted(), "fitted(fit)"),
    "predict": (lambda s: s.fit.predict(seed=1), "predict(fit)"),
    "predict, new species": (lambda s: s.fit.predict(s.new, seed=1), "predict(fit, new, allow_new_levels = TRUE)"),
    "residuals": (lambda s: s.fit.residuals(seed=1), "residuals(fit)"),
    "log_lik": (lambda s: s.fit.log_lik(), "log_lik(fit)"),
    "loo": (lambda s: s.fit.loo(), "loo(fit)"),
    "kfold, 3 folds": (lambda s: s.fit.kfold(3, seed=1, progress=False), None),
    "waic": (lambda s: s.fit.waic(), "waic(fit)"),
    "check_residuals": (lambda s: s.fit.check_residuals(), None),
    "marginal_means": (lambda s: s.fit.marginal_means("x"), None),
    "report": (lambda s: s.fit.report(), None),
    "bayes_r2": (lambda s: s.fit.bayes_r2(), "bayes_R2(fit)"),
    "ancestral_states": (lambda s: s.fit.ancestral_states(), None),
    "contrasts": (
        lambda s: s.fit.contrasts("x", at={"x": [-1, 0, 1]}),
        'summary(pairs(emmeans::emmeans(fit, "x", at = list(x = -1:1))))',
    ),
    "slopes": (lambda s: s.fit.slopes("x"), 'summary(emmeans::emtrends(fit, ~1, "x"))'),
    "plot": (lambda s: drawn(s.fit.plot()), "plot(fit, ask = FALSE)"),
    "plot_estimates": (lambda s: drawn(s.fit.plot_estimates()), "print(mcmc_plot(fit))"),
    "plot_prior_posterior": (lambda s: drawn(s.fit.plot_prior_posterior()), None),
    "pp_check": (lambda s: drawn(s.fit.pp_check()), "print(pp_check(fit))"),
    "conditional_effects": (lambda s: drawn(s.fit.conditional_effects()), "print(conditional_effects(fit))"),
    "plot_effects": (lambda s: drawn(s.fit.plot_effects()), None),
    "plot_pairs": (lambda s: drawn(s.fit.plot_pairs()), None),
    "Fit.plot_tree": (lambda s: drawn(s.fit.plot_tree(ancestral=True)), None),
    "Fit.plot_tree, fan": (lambda s: drawn(s.fit.plot_tree(ancestral=True, layout="fan")), None),
    "save": (lambda s: s.fit.save(s.path), 'saveRDS(fit, path <- tempfile(fileext = ".rds"))'),
    "load": (lambda s: pf.load(s.path), "readRDS(path)"),
}


def refitted(formula, prior=None):
    """Return a call that replaces the study's fit."""

    def refit(s):
        s.fit = pf.brm(formula, s.fitted, prior=prior, data2={"A": s.tree}, seed=1, cores=1, progress=False)

    return refit, None


ON_OTHER_MODELS = {
    "fit, proper priors": refitted(f"y ~ x + {PHYLO}", pf.prior("normal(0, 1)", "b")),
    "marginal_likelihood": (lambda s: s.fit.marginal_likelihood(), None),
    "model_weights": (lambda s: pf.model_weights({"one": s.fit, "other": s.fit}), None),
    "fit, meta-analysis": refitted(f"ymeta | se(sei, sigma = TRUE) ~ region + {PHYLO}"),
    "heterogeneity": (lambda s: s.fit.heterogeneity(), None),
    "prediction_interval": (lambda s: s.fit.prediction_interval("region"), None),
    "plot_orchard": (lambda s: drawn(s.fit.plot_orchard("region")), None),
    "fit, two equations": refitted(f"bf(y ~ x + {PHYLO}) + bf(y2 ~ x + y + {PHYLO}) + set_rescor(FALSE)"),
    "paths": (lambda s: s.fit.paths(), None),
    "plot_paths": (lambda s: drawn(s.fit.plot_paths()), None),
    "fit, two traits with gaps": refitted("mvbind(y, xm) | mi() ~ (1|p|gr(phylo, cov = A))"),
    "impute": (lambda s: s.fit.impute(), None),
    "plot_correlations": (lambda s: drawn(s.fit.plot_correlations()), None),
}
CALLS = BEFORE_THE_FIT | AFTER_THE_FIT | ON_OTHER_MODELS


def time_calls(calls, table, newick, family="gaussian"):
    """Fit nine tips in ten; the tenth are the new species."""
    new, tree = table.iloc[::10], pf.read_tree(newick)
    study = SimpleNamespace(table=table, newick=newick, tree=tree, new=new, fitted=table.drop(new.index))
    study.build = lambda: pf.Model(f"y ~ x + {PHYLO}", study.fitted, family, data2={"A": pf.vcv(tree, corr=True)})
    with tempfile.TemporaryDirectory() as folder:
        study.path = Path(folder, "fit")
        return {name: timed(lambda call=call: call(study))[1] for name, (call, _) in calls.items()}


def simulated(fitted_tips, response="y"):
    table, newick = simulate.comparative(fitted_tips * 10 // 9 + 1, seed=SEED)
    return table.assign(y=table[response]), newick


def in_r():
    table, newick = simulated(USUAL)
    peer = Peer("calls", None, {"calls": {name: code for name, (_, code) in CALLS.items() if code}})
    return run_peer(peer, Case("calls", "", lambda: (table, {"A": newick}), f"y ~ x + {PHYLO}"), 1)


def measure():
    time_calls(CALLS, *simulated(50))  # loads modules
    columns = {
        f"R, {USUAL}": in_r(),
        **{f"{size:,}": time_calls(CALLS, *simulated(size)) for size in (USUAL, 10 * USUAL)},
        **{
            f"Binary, {size:,}": time_calls(AFTER_THE_FIT, *simulated(size, "ybin"), "bernoulli")
            for size in (USUAL, 10 * USUAL)
        },
    }
    return pd.DataFrame(columns, index=list(CALLS)).reset_index(names="Call").to_dict("records")
