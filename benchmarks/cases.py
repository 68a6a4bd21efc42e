"""The benchmark cases, in the order of the tables in docs/performance.md."""

from functools import partial

from benchmarks import data, simulate
from benchmarks.case import Case, Peer

PHYLO = "(1|gr(phylo, cov = A))"
ANIMAL = "(1|gr(animal, cov = K))"


def simulated(function, *arguments, structure=None):
    def load():
        made = function(*arguments)
        return (made[0], {structure: made[1]}) if structure else (made, {})

    return load


def tips(count, repeats=1):
    def load():
        table, newick = simulate.comparative(count, repeats)
        return table, {"A": newick, "S": simulate.spatial()}

    return load


def brms(target=100, iter=2000, chains=1):
    """Where brms's default length would take minutes, `iter` is less."""
    return Peer("brms", target, {"iter": iter, "chains": chains})


def mixed(fixed, *terms, family="gaussian"):
    """Describe a model to MCMCglmm and TMB. A term is "column" or "column=structure", or several joined by ":"."""
    return {"fixed": fixed, "terms": terms, "family": family}


def mcmcglmm(model, target=20, seconds=15):
    return Peer("MCMCglmm", target, {**model, "seconds": seconds})


def tmb(model):
    return Peer("TMB", None, model)


def glmmtmb(formula, family="gaussian"):
    return Peer("glmmTMB", None, {"formula": formula, "family": family})


def mcmcglmm_and_tmb(model, target=20, seconds=15):
    return mcmcglmm(model, target, seconds), tmb(model)


def release(target, iter=None):
    """At its defaults, or one chain of `iter` where those would take minutes."""
    return Peer("version 0.2.0", target, {"chains": 1, "iter": iter} if iter else {})


def one_term(formula):
    """Our own fit of the same rows with one group term. A second structure should cost at most five times that."""
    return Peer("one term alone", 0.2, {"formula": formula})


def on_500_tips(name, title, formula, family):
    return Case(name, title, tips(500), f"{formula} + {PHYLO}", f"family = {family}", (brms(),))


PHOIBLE = "family = bernoulli, prior = c(prior(normal(0, 2), Intercept), prior(exponential(4), sd))"
ONE_TREE = [
    Case(
        "gaussian",
        "Gaussian, 500 tips",
        tips(500),
        f"y ~ x + {PHYLO}",
        peers=(
            brms(),
            *mcmcglmm_and_tmb(mixed("y ~ x", "phylo=A"), seconds=8),
            glmmtmb("y ~ x + propto(0 + phylo | everything, A)"),
        ),
    ),
    Case(
        "phoible",
        "PHOIBLE, 718 languages, binary",
        data.phoible,
        f"p ~ 1 + {PHYLO}",
        PHOIBLE,
        (brms(), tmb(mixed("p ~ 1", "phylo=A", family="bernoulli"))),
    ),
    Case(
        "birds_wing",
        "9,993 birds, Gaussian",
        data.birds,
        f"log_wing ~ log_mass + {PHYLO}",
        peers=mcmcglmm_and_tmb(mixed("log_wing ~ log_mass", "phylo=A"), seconds=20),
    ),
    Case(
        "birds_migrant",
        "9,993 birds, binary",
        data.birds,
        f"migrant ~ hwi + {PHYLO}",
        "family = bernoulli",
        (mcmcglmm(mixed("migrant ~ hwi", "phylo=A", family="bernoulli"), seconds=60),),
    ),
]


def crossed_with_sites(sites, response, family):
    alone, model = f"{response} ~ x + {PHYLO}", mixed(f"{response} ~ x", "phylo=A", "site", family=family)
    return Case(
        f"sites_{sites}_{family}",
        f"200 tips crossed with {sites:,} sites, {family.capitalize()}",
        simulated(simulate.tree_and_sites, 200, sites, 5_000, structure="A"),
        f"{alone} + (1|site)",
        f"family = {family}",
        (one_term(alone), tmb(model)),
    )


FIVE_GROUPS = "y ~ x + (1|g1) + (1|g2) + (1|g3) + (1|g4) + (1|g5)"
FLEA_EFFORT = "present ~ log(hosts_sampled) + log(fleas_sampled)"
FLEA_TERMS = {
    "(1|region)": "region",
    "(1|host)": "host",
    "(1|flea)": "flea",
    "(1|host:flea)": "host:flea",
    "(1|gr(host, cov = H))": "host=H",
    "(1|gr(flea, cov = P))": "flea=P",
    "(1|gr(host:flea, cov = H))": "host=H:flea",
    "(1|gr(host:flea, cov = P))": "host:flea=P",
    "(1|gr(host:flea, cov = H %x% P))": "host=H:flea=P",
}
STRUCTURES = [
    Case(
        "pedigree",
        "Pedigree of 2,000, Gaussian",
        simulated(simulate.animals, 5, 400, structure="K"),
        f"y ~ x + {ANIMAL}",
        peers=mcmcglmm_and_tmb(mixed("y ~ x", "animal=K"), 30),
    ),
    Case(
        "pedigree_binary",
        "Pedigree of 2,000, binary",
        simulated(simulate.animals, 5, 400, structure="K"),
        f"ybin ~ x + {ANIMAL}",
        "family = bernoulli",
        mcmcglmm_and_tmb(mixed("ybin ~ x", "animal=K", family="bernoulli"), seconds=25),
    ),
    Case(
        "gryphons",
        "Gryphons: pedigree, year and mother",
        partial(data.gryphons, "bwt"),
        f"bwt ~ sex + {ANIMAL} + (1|byear) + (1|mother)",
        peers=mcmcglmm_and_tmb(mixed("bwt ~ sex", "animal=K", "byear", "mother"), 30, 10),
    ),
    Case(
        "gryphons_matrix",
        "The same from the pedigree's matrix",
        partial(data.gryphons_with_matrix, "bwt"),
        "bwt ~ sex + (1|gr(animal, cov = G)) + (1|byear) + (1|mother)",
    ),
    Case(
        "pedigree_100k",
        "Pedigree of 100,000, Gaussian",
        simulated(simulate.animals, 10, 10_000, structure="K"),
        f"y ~ x + {ANIMAL}",
        peers=(mcmcglmm(mixed("y ~ x", "animal=K"), 5, 90),),
        measures_memory=True,
    ),
    Case(
        "lip_cancer",
        "Lip cancer, 56 districts, `car()`",
        data.lip_cancer,
        "observed ~ scale(outdoor) + offset(log(expected)) + car(W, gr = district)",
        "family = poisson",
        (brms(20, chains=4),),
    ),
    Case(
        "correlated_errors",
        "1,500 effect sizes with correlated errors",
        simulated(simulate.effect_sizes, 1_500, 300),
        "y | se(sei, sigma = TRUE, cluster = study, rho = 0.5) ~ 1 + (1|study)",
        peers=(Peer("metafor", 1),),
    ),
    Case(
        "genomic",
        "Genomic matrix of 5,000",
        simulated(simulate.genotyped, 5_000, 5_500, structure="G"),
        "y ~ x + (1|gr(animal, cov = G))",
        peers=(Peer("eigendecomposition", 1 / 3),),
    ),
    *(crossed_with_sites(sites, "y", "gaussian") for sites in (20, 200, 2_000)),
    *(crossed_with_sites(sites, "cnt", "poisson") for sites in (20, 200, 2_000)),
    Case(
        "five_groups",
        "Five crossed groups of 2,000",
        simulated(simulate.crossed_groups, 5, 2_000, 20_000),
        FIVE_GROUPS,
        peers=(one_term("y ~ x + (1|g1)"),),
    ),
    Case(
        "grambank",
        "Grambank, 1,295 languages, tree and space",
        partial(data.with_tree, "grambank"),
        "fusion ~ speakers + (1|gr(language, cov = A)) + (1|gr(language, cov = matern(longitude, latitude, nu = 1.5)))",
        peers=(release(20, 1_000),),
    ),
    Case(
        "phoible_space",
        "PHOIBLE, binary, tree and space",
        data.phoible,
        f"p ~ 1 + {PHYLO} + (1|gr(phylo, cov = matern(longitude, latitude)))",
        PHOIBLE,
        (release(10),),
    ),
    Case(
        "fleas",
        "Fleas on mammals: two trees, nine terms",
        data.fleas,
        " + ".join([FLEA_EFFORT, *FLEA_TERMS]),
        "family = bernoulli",
        (mcmcglmm(mixed(FLEA_EFFORT, *FLEA_TERMS.values(), family="bernoulli"), 50, 90),),
    ),
]


def responses(names, missing=False, group="phylo", structure="A", rank=None):
    effects = f"(1|p|gr({group}, cov = {structure}{f', rank = {rank}' if rank else ''}))"
    formula = f"mvbind({', '.join(names)}){' | mi()' if missing else ''} ~ 1 + {effects}"
    return f"bf({formula}) + set_rescor({'FALSE' if rank else 'TRUE'})"


def mcmcglmm_responses(names, term, target, seconds):
    return (mcmcglmm(mixed(f"cbind({', '.join(names)}) ~ trait - 1", term), target, seconds),)


def traits(name, title, size, count, missing=0.0, rank=None, seconds=None):
    names = [f"y{number + 1}" for number in range(count)]
    load = simulated(simulate.many_traits, size, count, missing, structure="A")
    peers = mcmcglmm_responses(names, "phylo=A", 100, seconds) if seconds else ()
    return Case(name, title, load, responses(names, missing > 0, rank=rank), peers=peers)


MAMMAL_TRAITS = ["mass", "firstbirth", "gestation", "littersize", "litters", "neonate", "weaning", "lifespan"]
BEAK = "cmass + (1|p|gr(Phylo, cov = A))"
MANY_TRAITS = [
    traits("eight_traits", "Eight traits, 500 tips", 500, 8),
    traits("eight_traits_gaps", "Eight traits, 500 tips, 30% missing", 500, 8, missing=0.3, seconds=45),
    Case(
        "mammals",
        "3,649 mammals, eight traits, 62% missing",
        data.mammals,
        responses(MAMMAL_TRAITS, missing=True, group="species"),
        peers=mcmcglmm_responses(MAMMAL_TRAITS, "species=A", 100, 60),
        measures_memory=True,
    ),
    Case(
        "gryphons_gaps",
        "Gryphons, two traits with gaps",
        partial(data.gryphons, "bwt", "tarsus"),
        responses(["bwt", "tarsus"], missing=True, group="animal", structure="K"),
        peers=mcmcglmm_responses(["bwt", "tarsus"], "animal=K", 20, 25),
    ),
    Case(
        "gryphons_two_traits",
        "Gryphons, two traits with year and mother",
        data.complete_gryphons,
        "bf(mvbind(bwt, tarsus) ~ 1 + (1|p|gr(animal, cov = K)) + (1|q|byear) + (1|r|mother)) + set_rescor(TRUE)",
        peers=(mcmcglmm(mixed("cbind(bwt, tarsus) ~ trait - 1", "animal=K", "byear", "mother"), seconds=60),),
    ),
    Case(
        "parrots",
        "354 parrots: mean and `sigma` of two traits",
        partial(data.with_tree, "parrots"),
        f"bf(cbeak_width ~ {BEAK}, sigma ~ {BEAK}) + bf(cbeak_depth ~ {BEAK}, sigma ~ {BEAK}) + set_rescor(TRUE)",
    ),
    Case(
        "ten_categories",
        "Ten categories, 200 tips",
        simulated(simulate.categories, 200, 10, structure="A"),
        f"y ~ x + {PHYLO}",
        "family = categorical",
        (brms(iter=600),),
    ),
    Case(
        "thrushes",
        "173 thrushes, three categories",
        partial(data.with_tree, "thrushes"),
        "lifestyle ~ tail + (1|a|gr(species, cov = A))",
        "family = categorical",
        (brms(iter=600),),
    ),
    *(traits(f"traits_{count}", f"{count} traits, 200 tips", 200, count) for count in (5, 12, 13, 20, 30)),
    traits("traits_100", "100 traits with `rank = 3`, 200 tips", 200, 100, rank=3),
]


def feature(name, title, formula, arguments="", repeats=1, iter=2000):
    return Case(name, title, tips(200, repeats), formula.replace("PHYLO", PHYLO), arguments, (brms(iter=iter),))


NONLINEAR_PRIORS = "prior = prior(normal(0, 2), nlpar = a) + prior(normal(0, 1), nlpar = b)"
MIXTURE_PRIORS = "prior(normal(1, 1), Intercept, dpar = mu1) + prior(normal(7, 1), Intercept, dpar = mu2)"
FEATURES = [
    feature("horseshoe", "`horseshoe()`", "y ~ x + z + sei + xord + PHYLO", "prior = prior(horseshoe(1))"),
    feature("skew_normal", "`skew_normal`", "yskew ~ x + PHYLO", "family = skew_normal"),
    feature("gaussian_process", "`gp(k = 15)`", "ywave ~ x + gp(z, k = 15) + PHYLO"),
    feature(
        "mixture",
        "`mixture()`, no tree",
        "ymix ~ x",
        f"family = mixture(gaussian, gaussian), prior = {MIXTURE_PRIORS}",
    ),
    feature("student", "`student`", "yheavy ~ x + PHYLO", "family = student"),
    feature("multi_membership", "`mm()`", "ysite ~ x + PHYLO + (1|mm(site, site2))"),
    feature("negbinomial", "`negbinomial`", "cntnb ~ x + PHYLO", "family = negbinomial"),
    feature("hurdle_gamma", "`hurdle_gamma`", "ypos0 ~ x + PHYLO", "family = hurdle_gamma"),
    feature("censored", "`cens()`", "ypos | cens(lost) ~ x + PHYLO", "family = weibull"),
    feature("truncated", "`trunc()`", "ypos | trunc(ub = 30) ~ x + PHYLO", "family = lognormal"),
    feature("distributional", "`sigma ~ z`", "bf(y ~ x + PHYLO, sigma ~ z)"),
    feature("nonlinear", "`nl = TRUE`", "bf(y ~ a + exp(b) * x, a ~ 1 + PHYLO, b ~ 1, nl = TRUE)", NONLINEAR_PRIORS),
    feature("monotonic", "`mo()`", "y ~ x + mo(xord) + PHYLO"),
    feature("measurement_error", "`me()`", "y ~ me(x, sei) + PHYLO"),
    feature("missing", "`mi()`", "bf(y ~ mi(xm) + PHYLO) + bf(xm | mi() ~ 1) + set_rescor(FALSE)"),
    feature("category_specific", "`cs()`", "yord ~ cs(x) + PHYLO", "family = sratio"),
    feature("smooth", "`s()`", "ywave ~ x + s(z) + PHYLO"),
    feature("autoregressive", "`ar()`", "y ~ x + ar(time, site) + PHYLO"),
    feature("by_group", "`gr(by = )`", "ysite ~ x + PHYLO + (1|gr(site, by = region))"),
    feature("student_effects", '`gr(dist = "student")`', 'ysite ~ x + PHYLO + (1|gr(site, dist = "student"))'),
    feature("repeated", "Five rows a species", "yrep ~ x + PHYLO + (1|species)", repeats=5),
    feature("slopes", "Slopes, five rows a species", "yslope ~ x + (1 + x|gr(phylo, cov = A))", repeats=5, iter=600),
    feature(
        "two_responses",
        "Two responses",
        "bf(mvbind(y, y2) ~ x + (1|p|gr(phylo, cov = A))) + set_rescor(TRUE)",
        iter=600,
    ),
    on_500_tips("poisson", "`poisson`, 500 tips", "cnt ~ x", "poisson"),
    on_500_tips("ordinal", "`cumulative`, 500 tips", "yord ~ x", "cumulative"),
    on_500_tips("beta", "`Beta`, 500 tips", "yprop ~ x", "Beta"),
    on_500_tips("zero_inflated", "`zero_inflated_poisson`, 500 tips", "cnt0 ~ x", "zero_inflated_poisson"),
    on_500_tips("categorical", "`categorical`, 500 tips", "ycat ~ x", "categorical"),
    on_500_tips("meta_analysis", "`se()`, 500 tips", "ymeta | se(sei) ~ 1", "gaussian"),
    on_500_tips("spatial", "A matrix of 50 sites, 500 tips", "ysite ~ x + (1|gr(site, cov = S))", "gaussian"),
    # No peer fits these.
    Case("ou", "`ou(A)`, 500 tips", tips(500), "y ~ x + (1|gr(phylo, cov = ou(A)))"),
    Case("pgls", "`fcor(pagel(A))`, 500 tips", tips(500), "y ~ x + fcor(pagel(A), gr = phylo)"),
    Case(
        "pgls_and_group",
        "`fcor(pagel(A))` and a group, 500 tips",
        tips(500),
        "ysite ~ x + fcor(pagel(A), gr = phylo) + (1|site)",
    ),
    Case(
        "pagel_binary",
        "`pagel(A)`, binary, 500 tips",
        tips(500),
        "ybin ~ x + (1|gr(phylo, cov = pagel(A)))",
        "family = bernoulli",
    ),
]


def treeless(name, title, load, formula, family, *others):
    bambi = Peer("Bambi", 20, {"formula": formula, "family": family})
    return Case(name, title, load, formula, f"family = {family}", (brms(), bambi, *others))


def rows(count):
    return simulated(simulate.treeless, count)


SLEEP, CROSSED = "Reaction ~ Days + (Days|Subject)", "ycross ~ x + (1|subject) + (1|item)"
NO_TREE = [
    treeless("sleepstudy", "`sleepstudy`", data.sleepstudy, SLEEP, "gaussian", glmmtmb(SLEEP)),
    treeless("crossed", "Crossed groups, 1,500 rows", rows(1500), CROSSED, "gaussian", glmmtmb(CROSSED)),
    treeless("glm_100", "Logistic, 100 rows", rows(100), "ybin ~ x + z + w", "bernoulli"),
    treeless("glm_100k", "Logistic, 100,000 rows", rows(100_000), "ybin ~ x + z + w", "bernoulli"),
    treeless("lm_100k", "Linear, 100,000 rows", rows(100_000), "y ~ x + z + w", "gaussian"),
]
GROUPS = {
    "one_tree": ONE_TREE,
    "structures": STRUCTURES,
    "many_traits": MANY_TRAITS,
    "features": FEATURES,
    "no_tree": NO_TREE,
}
CASES = {case.name: case for group in GROUPS.values() for case in group}
