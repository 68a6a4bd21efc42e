"""Simulated trees and traits for the benchmarks, made without the package under test."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax


def coalesce(tips, rng):
    """Return parents and branch lengths of a pure-birth tree of depth 1; tips come first, the root last."""
    parent = np.full(2 * tips - 1, -1)
    height = np.zeros(2 * tips - 1)
    height[tips:] = np.cumsum(rng.exponential(1 / np.arange(tips, 1, -1)))
    alive = list(range(tips))
    for node in range(tips, 2 * tips - 1):
        for _ in range(2):
            pick = rng.integers(len(alive))
            alive[pick], alive[-1] = alive[-1], alive[pick]
            parent[alive.pop()] = node
        alive.append(node)
    return parent, (height[parent] - height) / height[-1]


def newick(parent, length, labels):
    children = {}
    for node in range(len(parent)):
        text = labels[node] if node < len(labels) else f"({','.join(children.pop(node))})"
        children.setdefault(parent[node], []).append(f"{text}:{length[node]:.12g}")
    return text + ";"


def brownian(parent, length, rng):
    value = np.sqrt(length) * rng.normal(size=len(parent))
    for node in range(len(parent) - 2, -1, -1):
        value[node] += value[parent[node]]
    return value[: (len(parent) + 1) // 2]


def comparative(tips, repeats=1, seed=0):
    """Return a table with a response for every family, and its tree as Newick text."""
    rng = np.random.default_rng([seed, tips, repeats])
    parent, length = coalesce(tips, rng)
    labels = [f"t{tip}" for tip in range(tips)]
    tip = np.repeat(np.arange(tips), repeats)
    n = len(tip)
    u, u2 = (brownian(parent, length, rng)[tip] for _ in range(2))
    x, z, noise = rng.normal(size=(3, n))
    site = rng.integers(50, size=n)
    eta = 0.5 * x + u
    d = pd.DataFrame({"phylo": np.array(labels)[tip], "x": x, "z": z, "site": [f"s{s}" for s in site]})
    d["species"] = d["phylo"]
    d["site2"] = [f"s{s}" for s in rng.integers(50, size=n)]
    d["region"] = np.where(site < 25, "north", "south")
    d["time"] = d.groupby("site").cumcount() + 1
    d["xord"] = rng.integers(1, 6, size=n)
    d["sei"] = rng.uniform(0.2, 0.6, size=n)
    d["y"] = 1 + eta + 0.5 * noise
    d["y2"] = -0.3 * x + 0.6 * u + 0.8 * u2 + 0.2 * noise + 0.5 * rng.normal(size=n)
    d["yrep"] = d["y"] + 0.4 * rng.normal(size=tips)[tip]
    d["yslope"] = d["y"] + 0.5 * u2 * x
    d["ysite"] = d["y"] + 0.7 * (np.linalg.cholesky(spatial().to_numpy()) @ rng.normal(size=50))[site]
    d["ymeta"] = 0.3 + 0.5 * u + d["sei"] * noise
    d["yheavy"] = 1 + eta + 0.5 * rng.standard_t(4, size=n)
    d["yskew"] = 1 + eta + 0.4 * noise + rng.exponential(0.8, size=n)
    d["ywave"] = d["y"] + np.sin(2 * z)
    d["ymix"] = d["y"] + 6 * (rng.random(n) < 0.4)
    d["ybin"] = rng.binomial(1, expit(eta))
    d["cnt"] = rng.poisson(np.exp(1 + 0.5 * eta))
    d["cntnb"] = rng.poisson(np.exp(1 + 0.5 * eta) * rng.gamma(3, 1 / 3, size=n))
    d["cnt0"] = d["cnt"] * (rng.random(n) > 0.25)
    d["ypos"] = rng.gamma(4, np.exp(0.5 * eta) / 4)
    d["ypos0"] = d["ypos"] * (rng.random(n) > 0.25)
    d["lost"] = rng.binomial(1, 0.2, size=n)
    d["yprop"] = rng.beta(10 * expit(0.6 * eta), 10 * expit(-0.6 * eta)).clip(1e-6, 1 - 1e-6)
    d["yord"] = 1 + np.digitize(eta - eta.mean() + rng.logistic(size=n), [-1.5, 0, 1.5])
    shares = softmax(np.column_stack([np.zeros(n), eta, u2 - 0.5 * x]), axis=1)
    d["ycat"] = np.array(["a", "b", "c"])[rng.multinomial(1, shares).argmax(axis=1)]
    d["xm"] = np.where(rng.random(n) < 0.15, np.nan, x)
    return d, newick(parent, length, labels)


def spatial():
    """Return an exponential covariance among 50 sites, which no tree gives."""
    place = np.random.default_rng(5).random((50, 2))
    labels = [f"s{site}" for site in range(50)]
    distance = np.linalg.norm(place[:, None] - place, axis=2)
    return pd.DataFrame(np.exp(-distance / 0.3), index=labels, columns=labels)


def treeless(rows, seed=0):
    rng = np.random.default_rng([seed, rows])
    d = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "z", "w"])
    eta = 0.3 + 0.5 * d["x"] - 0.3 * d["z"]
    subject, item = rng.integers(60, size=rows), rng.integers(25, size=rows)
    d["subject"], d["item"] = [f"s{s}" for s in subject], [f"i{i}" for i in item]
    d["y"] = eta + rng.normal(size=rows)
    d["ycross"] = d["y"] + 0.8 * rng.normal(size=60)[subject] + 0.5 * rng.normal(size=25)[item]
    d["ybin"] = rng.binomial(1, expit(eta))
    return d


def many_traits(tips, count, missing=0.0, seed=0):
    """Return Gaussian traits y1, y2, ..., correlated along the tree and in their residuals, and the tree."""
    rng = np.random.default_rng([seed, tips, count])
    parent, length = coalesce(tips, rng)
    labels = [f"t{tip}" for tip in range(tips)]

    def correlated(columns):
        loadings = rng.normal(0, 0.7, (2, count))
        correlations = loadings.T @ loadings + np.eye(count)
        return columns @ np.linalg.cholesky(correlations).T / np.sqrt(np.diag(correlations))

    effects = correlated(np.column_stack([brownian(parent, length, rng) for _ in range(count)]))
    y = effects + 0.5 * correlated(rng.normal(size=(tips, count)))
    d = pd.DataFrame(np.where(rng.random(y.shape) < missing, np.nan, y), columns=[f"y{i + 1}" for i in range(count)])
    return d.assign(phylo=labels), newick(parent, length, labels)


def categories(tips, count, seed=0):
    """Return a response y with so many categories, each with its own effects along the tree, and the tree."""
    rng = np.random.default_rng([seed, tips, count])
    parent, length = coalesce(tips, rng)
    labels, x = [f"t{tip}" for tip in range(tips)], rng.normal(size=tips)
    linear = np.column_stack([brownian(parent, length, rng) + rng.normal(0, 0.5) * x for _ in range(count)])
    y = rng.multinomial(1, softmax(linear - linear.mean(axis=0), axis=1)).argmax(axis=1)
    return pd.DataFrame({"phylo": labels, "x": x, "y": [f"c{code}" for code in y]}), newick(parent, length, labels)


def animals(generations, size, sires=100, seed=0):
    """Return a Gaussian and a binary trait of every animal, and their pedigree: random mating in separate generations.

    Breeding values are dropped down the pedigree with the Mendelian variance of parents that are not inbred.
    """
    rng = np.random.default_rng([seed, generations, size])
    count = generations * size
    first = np.arange(count) // size * size - size  # of the parents' generation
    parents = first + np.stack([rng.integers(sires, size, count), rng.integers(sires, size=count)])
    is_known = (first >= 0) & (rng.random((2, count)) > 0.1)
    value = np.sqrt(1 - is_known.sum(axis=0) / 4) * rng.normal(size=count)
    for born in np.arange(size, count).reshape(-1, size):
        value[born] += (value[parents[:, born]] * is_known[:, born]).sum(axis=0) / 2
    labels, x = np.array([f"a{animal}" for animal in range(count)], object), rng.normal(size=count)
    dam, sire = np.where(is_known, labels[parents], None)
    d = pd.DataFrame({"animal": labels, "x": x, "y": 0.5 * x + value + rng.normal(size=count)})
    d["ybin"] = rng.binomial(1, expit(0.5 * x + 1.2 * value))
    return d, pd.DataFrame({"animal": labels, "dam": dam, "sire": sire})


def tree_and_sites(tips, sites, rows, seed=0):
    """Return a Gaussian response and a count of species that are crossed with sites, and the tree."""
    rng = np.random.default_rng([seed, tips, sites])
    parent, length = coalesce(tips, rng)
    labels = np.array([f"t{tip}" for tip in range(tips)])
    tip, site, x = np.arange(rows) % tips, rng.integers(sites, size=rows), rng.normal(size=rows)
    eta = 0.5 * x + brownian(parent, length, rng)[tip] + rng.normal(0, 0.5, sites)[site]
    d = pd.DataFrame({"phylo": labels[tip], "site": site, "x": x, "y": rng.normal(eta, 0.5)})
    return d.assign(cnt=rng.poisson(np.exp(eta))), newick(parent, length, labels)


def crossed_groups(count, levels, rows, seed=0):
    """Return a Gaussian response with effects of the crossed groups g1, g2, ..."""
    rng = np.random.default_rng([seed, count, levels])
    codes, x = rng.integers(levels, size=(rows, count)), rng.normal(size=rows)
    effects = np.take_along_axis(rng.normal(0, 0.5, (levels, count)), codes, axis=0)
    d = pd.DataFrame(codes, columns=[f"g{group + 1}" for group in range(count)])
    return d.assign(x=x, y=x + effects.sum(axis=1) + rng.normal(size=rows))


def effect_sizes(count, studies, seed=0):
    """Return effect sizes whose sampling errors have a correlation of 0.5 within studies."""
    rng = np.random.default_rng([seed, count, studies])
    study, sei = np.sort(rng.integers(studies, size=count)), rng.uniform(0.1, 0.6, count)
    errors = sei * np.sqrt(0.5) * (rng.normal(size=studies)[study] + rng.normal(size=count))
    y = 0.2 + rng.normal(0, 0.3, studies)[study] + rng.normal(0, 0.2, count) + errors
    return pd.DataFrame({"study": study, "effect": np.arange(count), "sei": sei, "y": y})


def genotyped(count, markers, seed=0):
    """Return a Gaussian trait, and VanRaden's genomic relationship matrix, which centring makes singular."""
    rng = np.random.default_rng([seed, count, markers])
    genotypes = rng.binomial(2, rng.uniform(0.2, 0.5, markers), (count, markers))
    scores = (genotypes - genotypes.mean(axis=0)) / np.sqrt(genotypes.var(axis=0).sum())
    labels, x = [f"a{animal}" for animal in range(count)], rng.normal(size=count)
    y = 0.5 * x + scores @ rng.normal(size=markers) + rng.normal(size=count)
    return pd.DataFrame({"animal": labels, "x": x, "y": y}), pd.DataFrame(scores @ scores.T, labels, labels)
