"""What the sweep crosses, in the order in which a case takes it. cases.py says how to add more."""

import numpy as np
import pandas as pd
from scipy import special, stats

import phyloformula as pf
from benchmarks.simulate import coalesce, newick
from tests.structures import simulated
from tests.sweep.cases import feature

TREE = "gr(sp, cov=A)"


def is_family(*names):
    return lambda case: case.chosen["family"] in names


is_gaussian = is_family("gaussian")
is_real = is_family("gaussian", "student", "skew_normal")


def has_plain_residuals(case):
    return case.residual_root is None and case.sigma_factor is None


# Families


def family(text, weight=1.0, has_quadrature=False):
    """Register a function of the case and its linear predictor that returns the response."""

    def register(respond):
        def apply(case):
            case.family, case.respond = text, lambda linear: respond(case, linear)

        feature("family", weight, has_quadrature=has_quadrature, name=respond.__name__)(apply)
        return respond

    return register


def sigma_of(case):
    if case.sigma_factor is None:
        return case.positive("sigma", case.unit, "sigma")
    return (
        np.exp(case.normal("Intercept_sigma", np.log(case.unit / 2), 0.5, "Intercept", dpar="sigma"))
        * case.sigma_factor
    )


def from_gamma(case, name, shape, rate):
    return case.parameter(name, case.rng.gamma(shape, 1 / rate), f"gamma({shape}, {rate})", name)


@family("gaussian", 9, has_quadrature=True)
def gaussian(case, linear):
    noise = case.rng.normal(size=case.rows)
    return linear + sigma_of(case) * (noise if case.residual_root is None else case.residual_root @ noise)


@family("student", 1.5)
def student(case, linear):
    nu = stats.gamma(2, 0, 10).isf(case.rng.uniform(0, stats.gamma(2, 0, 10).sf(1)))
    return linear + sigma_of(case) * case.rng.standard_t(case.parameter("nu", nu, "gamma(2, 0.1)", "nu"), case.rows)


@family("skew_normal", 0.5)
def skew_normal(case, linear):
    standard = stats.skewnorm(case.normal("alpha", 0, 3, "alpha"))
    return linear + sigma_of(case) * (standard.rvs(case.rows, case.rng) - standard.mean()) / standard.std()


@family("lognormal")
def lognormal(case, linear):
    return np.exp(gaussian(case, linear))


@family("bernoulli", 2)
def bernoulli(case, linear):
    return case.rng.binomial(1, special.expit(linear))


@family("binomial(probit)")
def binomial(case, linear):
    case.data["n"], case.left = case.rng.integers(1, 20, case.rows), "y | trials(n)"
    return case.rng.binomial(case.data["n"], special.ndtr(linear))


@family("poisson", 1.5)
def poisson(case, linear):
    return case.rng.poisson(np.exp(linear))


@family("negbinomial")
def negbinomial(case, linear):
    shape = from_gamma(case, "shape", 2, 0.5)
    return case.rng.poisson(np.exp(linear) * case.rng.gamma(shape, 1 / shape, case.rows))


@family("zero_inflated_poisson", 0.5)
def zero_inflated_poisson(case, linear):
    is_zero = case.rng.random(case.rows) < case.parameter("zi", case.rng.beta(2, 4), "beta(2, 4)", "zi")
    return poisson(case, linear) * ~is_zero


@family("Gamma(log)", 0.7)
def gamma(case, linear):
    shape = from_gamma(case, "shape", 4, 0.5)
    return np.exp(linear) * case.rng.gamma(shape, 1 / shape, case.rows)


@family("Beta", 0.5)
def beta(case, linear):
    phi, mean = from_gamma(case, "phi", 8, 0.2), special.expit(linear)
    y = case.rng.beta(phi * mean, phi * (1 - mean))
    case.is_calibrated &= bool(((y > 1e-12) & (y < 1 - 1e-12)).all())
    return y.clip(1e-12, 1 - 1e-12)


@family("cumulative")
def cumulative(case, linear):
    thresholds = np.sort(case.rng.normal(0, 1.5, 3))
    case.priors.append(pf.prior("normal(0, 1.5)", "Intercept"))
    case.truth |= {f"Intercept[{k}]": each for k, each in enumerate(thresholds, start=1)}
    codes = np.digitize(linear + case.rng.logistic(size=case.rows), thresholds)
    case.is_calibrated &= len(set(codes)) == 4  # unused categories are dropped
    return pd.Categorical.from_codes(codes, list("abcd"), ordered=True)


# Sizes


def size(tips, most_rows, weight):
    @feature("size", weight, has_quadrature=True, name=f"{tips}x{most_rows}")
    def apply(case):
        labels = np.array([f"t{tip}" for tip in range(tips)])
        parent, length = coalesce(tips, case.rng)
        length *= case.rng.uniform(0.3, 2, len(length)) if case.rng.random() < 0.5 else 1
        length *= case.rng.choice([1, 1, 0.01, 100])
        below = np.eye(len(parent), tips)
        for node, above in enumerate(parent[:-1]):
            below[above] += below[node]
        case.tree, case.shared = pf.read_tree(newick(parent, length, labels)), below.T * length @ below
        case.tip = np.repeat(np.arange(tips), case.rng.integers(1, most_rows + 1, tips))
        case.data = pd.DataFrame({"sp": labels[case.tip]})


for tips, most_rows, weight in [(8, 1, 0.5), (10, 4, 1), (25, 1, 2), (25, 3, 1), (60, 1, 2), (150, 1, 0.5)]:
    size(tips, most_rows, weight)


# Units, with the intercept and the slope that every case has


def units(name, response, origin, predictor, shift, when=lambda case: True):
    @feature("units", when=when, has_quadrature=True, name=name)
    def apply(case):
        case.unit, case.origin = response, origin
        x = case.rng.normal(size=case.rows)
        case.data["x"] = shift + predictor * x
        slope = case.normal("b_x", 0, response / predictor / 2, "b", coef="x")
        case.add("x", slope * predictor * (x - x.mean()))
        if case.chosen["family"] != "cumulative":
            case.linear += case.normal("Intercept", origin, response, "Intercept")


units("standard", 1.0, 0.0, 1.0, 0.0)
units("years", 1.0, 1.0, 10.0, 2000.0)
units("tiny", 1e-4, 0.0, 1e3, 0.0, is_real)
units("huge", 1e4, 1e6, 1e-3, 0.0, is_real)


# Covariances


def depth(case):
    return np.diag(case.shared).mean()


def add_species(case, covariance_text, matrix):
    case.data2["A"] = pf.vcv(case.tree)
    sd = case.positive(
        "sd_sp__Intercept", case.unit / np.sqrt(np.diag(matrix).mean()), "sd", group="sp", coef="Intercept"
    )
    effects = sd * case.correlated(matrix)
    case.truth["r_sp[t0,Intercept]"], case.group_matrix = effects[0], matrix[case.tip][:, case.tip]
    case.add(f"(1|gr(sp, cov={covariance_text}))", effects[case.tip])


def with_lambda(case, name):
    share = case.parameter(name, case.rng.beta(2, 2), "beta(2, 2)", "lambda")
    return share * case.shared + (1 - share) * np.diag(np.diag(case.shared))


@feature("covariance", has_quadrature=True)
def no_tree(case):
    pass


@feature("covariance", 4, has_quadrature=True)
def brownian(case):
    add_species(case, "A", case.shared)


@feature("covariance", 0.5, when=lambda case: case.rows > len(case.shared))
def pagel(case):
    add_species(case, "pagel(A)", with_lambda(case, "lambda_sp"))


@feature("covariance", 0.7)
def ornstein_uhlenbeck(case):
    centre, own = -np.log(depth(case)), np.diag(case.shared)
    alpha = case.parameter(
        "alpha_sp", case.rng.lognormal(centre, 1), f"lognormal({centre:.17g}, 1)", "alpha", group="sp"
    )
    matrix = np.exp(-alpha * (own + own[:, None] - 2 * case.shared)) * -np.expm1(-2 * alpha * case.shared) / (2 * alpha)
    case.data2["A"] = pf.vcv(case.tree)
    sd = case.positive("sd_sp__Intercept", case.unit / np.sqrt(depth(case)), "sd", group="sp")
    case.add("(1|gr(sp, cov=ou(A)))", sd * case.correlated(matrix)[case.tip])


@feature("covariance", 0.7, when=lambda case: len(case.shared) <= 60, has_quadrature=True)
def any_matrix(case):
    places, labels = case.rng.random((len(case.shared), 2)), case.data["sp"].unique()
    matrix = np.exp(-3 * np.linalg.norm(places[:, None] - places, axis=2))
    case.data2["S"] = pd.DataFrame(matrix, labels, labels)
    add_species(case, "S", matrix)


@feature("covariance", 0.7)
def tree_with_slopes(case):
    case.data2["A"], case.data["v"] = pf.vcv(case.tree), case.rng.normal(size=case.rows)
    scale = case.unit / np.sqrt(depth(case))
    first, second = (case.positive(f"sd_sp__{coef}", scale, "sd", group="sp", coef=coef) for coef in ("Intercept", "v"))
    cor = case.parameter("cor_sp__Intercept__v", 2 * case.rng.beta(2, 2) - 1, "lkj(2)", "cor")
    one, other = case.correlated(case.shared)[case.tip], case.correlated(case.shared)[case.tip]
    case.add(
        f"(1 + v|{TREE})", first * one + second * (cor * one + np.sqrt(1 - cor**2) * other) * case.data["v"].to_numpy()
    )


@feature("covariance", 1.5, when=lambda case: is_gaussian(case) and case.rows == len(case.shared))
def pgls(case):
    case.data2["A"] = pf.vcv(case.tree)
    has_lambda = case.rng.random() < 0.7
    case.residual_root = np.linalg.cholesky(with_lambda(case, "lambda") if has_lambda else case.shared)
    case.add(f"fcor({'pagel(A)' if has_lambda else 'A'}, gr=sp)")


# Further terms


@feature("term", 5, has_quadrature=True)
def no_term(case):
    pass


@feature("term", has_quadrature=True)
def factor(case):
    codes = case.rng.permutation(case.rows) % 3
    case.data["f"] = np.array(list("abc"))[codes]
    steps = np.array([0, *(case.normal(f"b_f{level}", 0, case.unit, "b", coef=f"f{level}") for level in "bc")])
    case.add("f", steps[codes] - steps[codes].mean())


def add_group(case, name, codes):
    case.data[name] = [f"{name}{code}" for code in codes]
    sd = case.positive(f"sd_{name}__Intercept", case.unit, "sd", group=name)
    case.add(f"(1|{name})", sd * case.rng.normal(size=codes.max() + 1)[codes])


@feature("term", 1.5)
def crossed_group(case):
    add_group(case, "site", case.rng.permutation(case.rows) % max(3, case.rows // 6))


@feature("term", 2, when=lambda case: case.rows > len(case.shared))
def species_again(case):
    add_group(case, "species", case.tip)


def add_structure(case, name, given, matrix, term=None, sd=None):
    """Give the rows levels of a labelled `matrix`, whose value in data2 is `given`."""
    codes = case.rng.permutation(case.rows) % len(matrix)
    case.data[name], case.data2[name.upper()] = matrix.index[codes], given
    sd = sd or case.positive(f"sd_{name}__Intercept", case.unit, "sd", group=name)
    effects = sd * case.correlated(matrix + 1e-10 * np.eye(len(matrix)))
    case.add(term or f"(1|gr({name}, cov={name.upper()}))", effects[codes])


def a_pedigree(case):
    return simulated.pedigree_table(3, max(3, case.rows // 5), 2, case.rng)


@feature("term", 0.7)
def pedigree(case):
    table = a_pedigree(case)
    add_structure(case, "animal", pf.pedigree(table), simulated.relationships(table))


@feature("term", 0.3)
def precision(case):
    matrix = simulated.relationships(a_pedigree(case))
    add_structure(case, "node", pf.precision(np.linalg.inv(matrix), matrix.index), matrix)


@feature("term", 0.4)
def genomic(case):
    matrix = simulated.genomic([f"i{i}" for i in range(max(4, case.rows // 2))], 30, case.rng)
    add_structure(case, "line", matrix, matrix)


@feature("term", 0.7)
def areas(case):
    neighbours, kind = simulated.lattice(3, max(2, case.rows // 8)), case.rng.choice(["escar", "esicar", "bym2"])
    counts = np.diag(neighbours.sum())
    matrix = np.linalg.pinv(counts - neighbours.to_numpy(), hermitian=True, rtol=1e-10)
    if kind == "escar":
        matrix = np.linalg.inv(counts - case.parameter("car", case.rng.beta(2, 2), "beta(2, 2)", "car") * neighbours)
    if kind == "bym2":
        share = case.parameter("rhocar", case.rng.beta(2, 2), "beta(2, 2)", "rhocar")
        matrix = share * matrix / stats.gmean(np.diag(matrix)) + (1 - share) * np.eye(len(matrix))
    matrix, term = pd.DataFrame(matrix, neighbours.index, neighbours.index), f'car(AREA, gr=area, type="{kind}")'
    add_structure(case, "area", neighbours, matrix, term, case.positive("sdcar", case.unit, "sdcar"))


@feature("term", 0.5, when=lambda case: case.rows >= 25)
def two_trees(case):
    case.data2 |= {"H": simulated.tree(6, case.rng, "h"), "P": simulated.tree(5, case.rng, "p")}
    hosts, parasites = (pf.vcv(case.data2[name]).to_pandas() for name in "HP")
    codes = case.rng.integers(30, size=case.rows)
    case.data["host"], case.data["parasite"] = hosts.index[codes // 5], parasites.index[codes % 5]
    sd = case.positive("sd_host:parasite__Intercept", case.unit, "sd", group="host:parasite")
    case.add("(1|gr(host:parasite, cov=H %x% P))", sd * case.correlated(np.kron(hosts, parasites))[codes])


@feature("term", 0.4, when=lambda case: case.rows >= 25)
def space(case):
    """On the equator, where a chord follows from the longitudes."""
    longitudes, codes = case.rng.uniform(0, 20, 15), case.rng.permutation(case.rows) % 15
    case.data["place"], case.data["lon"], case.data["lat"] = codes, longitudes[codes], 0.0
    range_ = case.parameter("range_place", case.rng.lognormal(6, 0.5), "lognormal(6, 0.5)", "range")
    x = np.sqrt(2) * 2 * 6371 * np.abs(np.sin(np.radians(longitudes[:, None] - longitudes) / 2)) / range_ + 1e-12
    sd = case.positive("sd_place__Intercept", case.unit, "sd", group="place")
    case.add("(1|gr(place, cov=matern(lon, lat, nu=1)))", sd * case.correlated(x * special.kv(1, x))[codes])


@feature("term", 0.5)
def monotonic(case):
    case.data["m"] = case.rng.permutation(case.rows) % 4
    slope, shares = case.normal("bsp_mom", 0, case.unit / 3, "b", coef="mom"), case.rng.dirichlet(np.ones(3))
    case.truth["simo_mom1[1]"] = shares[0]
    case.add("mo(m)", 3 * slope * np.r_[0, shares.cumsum()][case.data["m"]])


@feature("term", 0.4, when=lambda case: case.rows >= 25)
def smooth(case):
    case.data["t"], case.is_calibrated = case.rng.uniform(-2, 2, case.rows), False
    case.priors += [pf.prior(f"normal(0, {3 * case.unit})", "b"), pf.prior(f"normal(0, {3 * case.unit})", "sds")]
    case.add("s(t, k=5)", case.unit * np.sin(2 * case.data["t"].to_numpy()))


@feature("term", 1.5, when=lambda case: is_real(case) and case.rows >= 25)
def sigma_formula(case):
    z = case.rng.normal(size=case.rows)
    case.data["z"] = z
    case.sigma_factor = np.exp(case.normal("b_sigma_z", 0, 0.4, "b", dpar="sigma") * (z - z.mean()))
    case.more.append("sigma ~ z")


# Additions to the response, which they also simulate


@feature("addition", 6, has_quadrature=True)
def no_addition(case):
    case.data["y"] = case.respond(case.linear)


@feature("addition", when=lambda case: is_gaussian(case) and has_plain_residuals(case))
def known_errors(case):
    case.data["se"], case.left = case.unit * case.rng.uniform(0.1, 1, case.rows), "y | se(se, sigma=TRUE)"
    case.data["y"] = case.respond(case.linear) + case.rng.normal(0, case.data["se"])


@feature("addition", when=lambda case: is_gaussian(case) and case.residual_root is None)
def correlated_errors(case):
    se, study = case.unit * case.rng.uniform(0.1, 1, case.rows), case.rng.integers(case.rows // 3, size=case.rows)
    case.data["se"], case.data["study"], case.left = se, study, "y | se(se, sigma=TRUE, cluster=study, rho=0.6)"
    errors = case.correlated(0.6 * (study[:, None] == study) + 0.4 * np.eye(case.rows))
    case.data["y"] = case.respond(case.linear) + se * errors


@feature("addition", when=lambda case: is_gaussian(case) and has_plain_residuals(case), has_quadrature=True)
def weights(case):
    case.data["w"], case.left, case.is_calibrated = case.rng.uniform(0.3, 1, case.rows), "y | weights(w)", False
    no_addition(case)


@feature("addition", 0.7, when=lambda case: is_real(case) and case.residual_root is None)
def censored(case):
    y, bound = case.respond(case.linear), case.origin + 1.5 * case.unit
    case.data["y"], case.data["c"], case.left = np.minimum(y, bound), (y > bound) * 1, "y | cens(c)"


@feature("addition", 0.4, when=lambda case: is_gaussian(case) and case.residual_root is None)
def truncated(case):
    sigma, bound = sigma_of(case), case.origin - 2 * case.unit
    case.data["y"] = stats.truncnorm.rvs(
        (bound - case.linear) / sigma, np.inf, case.linear, sigma, random_state=case.rng
    )
    case.left = f"y | trunc(lb={bound:.17g})"


@feature("addition", when=lambda case: is_real(case) and case.residual_root is None)
def gaps(case):
    y, is_missing = case.respond(case.linear), case.rng.permutation(case.rows) < case.rows // 5
    case.truth[f"Ymi[{is_missing.argmax() + 1}]"] = y[is_missing.argmax()]
    case.data["y"], case.left = np.where(is_missing, np.nan, y), "y | mi()"


# Priors


@feature("priors", 5, has_quadrature=True)
def true_priors(case):
    pass


@feature("priors", 2.5, has_quadrature=True)
def default_priors(case):
    case.priors, case.is_calibrated = [], False


def replace_prior(case, text, class_, **address):
    new = pf.prior(text, class_, **address)
    case.priors, case.is_calibrated = [each for each in case.priors if each.slot != new.slot] + [new], False


@feature("priors", 1.5, has_quadrature=True)
def narrow_slope(case):
    """For normal data the slope is first made steep, which gives the prior and the data a mode each."""
    slope, x = case.truth["b_x"], case.data["x"]
    if is_real(case) and case.left == "y":
        slope = case.rng.uniform(5, 50) * case.unit / x.std()
        case.data["y"] += (slope - case.truth["b_x"]) * (x - x.mean())
    width = abs(slope) / np.sqrt(case.rows * case.rng.uniform(1, 12))
    replace_prior(case, f"normal(0, {width:.3g})", "b", coef="x")
    case.priors = [each for each in case.priors if each.slot.class_ not in ("sd", "sigma")]


@feature("priors", when=is_real, has_quadrature=True)
def distant_intercept(case):
    centre = case.origin + case.unit * case.rng.uniform(5, 40)
    replace_prior(case, f"normal({centre:.17g}, {case.unit})", "Intercept")
    case.priors = [each for each in case.priors if each.slot.class_ not in ("sd", "sigma")]


@feature("priors", 0.7, when=lambda case: "sigma" in case.truth and len(case.terms) > 1, has_quadrature=True)
def narrow_sigma(case):
    replace_prior(case, f"student_t(3, 0, {case.truth['sigma'] / 10 ** case.rng.uniform(1, 3):.3g})", "sigma")
