"""Each structure with each kind of family, where the data say much about every level. All data are simulated."""

import numpy as np
import pandas as pd
from scipy import special

import phyloformula as pf
from tests.structures import simulated

SD, SLOPE = 1.2, 0.5


def dense(size, rng):
    places, labels = rng.random((size, 2)), [f"s{i}" for i in range(size)]
    matrix = pd.DataFrame(np.exp(-3 * np.linalg.norm(places[:, None] - places, axis=2)), labels, labels)
    return "(1|gr(level, cov=S))", {"S": matrix}, matrix, {}


def dense_with_lambda(size, rng):
    return "(1|gr(level, cov=pagel(S)))", *dense(size, rng)[1:]


def genomic(size, rng):
    matrix = simulated.genomic([f"a{i}" for i in range(size)], size // 2, rng)
    return "(1|gr(level, cov=G))", {"G": matrix}, matrix, {}


def pedigree(size, rng):
    table = simulated.pedigree_table(5, size // 5, size // 25, rng)
    return "(1|gr(level, cov=K))", {"K": pf.pedigree(table)}, simulated.relationships(table), {}


def areas(size, rng):
    neighbours = simulated.lattice(10, size // 10)
    matrix = pd.DataFrame(np.linalg.inv(np.diag(neighbours.sum()) - 0.9 * neighbours), neighbours.index)
    return "car(W, gr=level)", {"W": neighbours}, matrix, {}


def space(size, rng):
    """Near the equator, where a degree is about 111 km."""
    places = rng.uniform(0, 10, (size, 2))
    ratio = np.sqrt(3) * 111 * np.linalg.norm(places[:, None] - places, axis=2) / 200
    columns = {"lon": places[:, 0], "lat": places[:, 1]}
    return "(1|gr(level, cov=matern(lon, lat)))", {}, pd.DataFrame((1 + ratio) * np.exp(-ratio)), columns


def two_trees(size, rng):
    trees = {"H": simulated.tree(size // 10, rng, "h"), "P": simulated.tree(10, rng, "p")}
    hosts, parasites = (pf.vcv(tree).to_pandas() for tree in trees.values())
    columns = {"host": hosts.index.repeat(10), "parasite": np.tile(parasites.index, size // 10)}
    return "(1|gr(host:parasite, cov=H %x% P))", trees, pd.DataFrame(np.kron(hosts, parasites)), columns


STRUCTURES = {
    function.__name__: function for function in (dense, dense_with_lambda, genomic, pedigree, areas, space, two_trees)
}
RESPONSES = {
    "gaussian": lambda linear, rng: rng.normal(linear, 0.3),
    "student": lambda linear, rng: linear + 0.3 * rng.standard_t(4, len(linear)),
    "poisson": lambda linear, rng: rng.poisson(np.exp(linear + 1)),
    "Gamma(log)": lambda linear, rng: rng.gamma(8, np.exp(linear) / 8),
    "bernoulli": lambda linear, rng: rng.binomial(1, special.expit(linear)),
}


def model(structure, family, size=250, repeats=2):
    rng = np.random.default_rng(size)
    term, data2, matrix, columns = STRUCTURES[structure](size, rng)
    effects = SD * np.linalg.cholesky(matrix.to_numpy() + 1e-8 * np.eye(size)) @ rng.normal(size=size)
    data = pd.DataFrame({"level": matrix.index, **columns}).iloc[np.repeat(range(size), repeats)]
    data = data.assign(x=rng.normal(size=len(data)))
    linear = 0.5 + SLOPE * data["x"].to_numpy() + effects.repeat(repeats)
    return pf.Model(f"y ~ x + {term}", data.assign(y=RESPONSES[family](linear, rng)), family, data2=data2)
