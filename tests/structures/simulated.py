"""Simulated pedigrees, maps and pairs of trees, with their covariances by the textbook definitions."""

import numpy as np
import pandas as pd

import phyloformula as pf


def pedigree_table(generations, size, sires, rng):
    """Random mating in separate generations, so with inbreeding. A tenth of the parents are unknown."""
    rows = [(f"a{i}", None, None) for i in range(size)]
    for start in range(0, (generations - 1) * size, size):
        for i in range(size):
            parents = start + sires + rng.integers(size - sires), start + rng.integers(sires)
            rows.append((f"a{start + size + i}", *(f"a{each}" if rng.random() > 0.1 else None for each in parents)))
    return pd.DataFrame(rows, columns=["animal", "dam", "sire"])


def relationships(table):
    """The tabular method (Emik & Terrill 1949), for a table that lists parents first."""
    matrix, position = np.zeros((len(table), len(table))), {name: i for i, name in enumerate(table.iloc[:, 0])}
    for i, (_, *parents) in enumerate(table.itertuples(index=False)):
        known = [position[each] for each in parents if each in position]
        matrix[i, :i] = matrix[:i, i] = matrix[known, :i].sum(axis=0) / 2
        matrix[i, i] = 1 + (matrix[known[0], known[1]] / 2 if len(known) == 2 else 0)
    return pd.DataFrame(matrix, list(position), list(position))


def lattice(height, width):
    """The neighbours of squares on a grid."""
    names = [f"c{row}_{column}" for row in range(height) for column in range(width)]
    cells = np.array([(row, column) for row in range(height) for column in range(width)])
    return pd.DataFrame(1 * (np.abs(cells[:, None] - cells).sum(axis=-1) == 1), names, names)


def tree(tips, rng, prefix="t"):
    """An ultrametric tree of depth 1."""
    heights = np.cumsum(rng.exponential(1 / np.arange(tips, 1, -1)))
    clades = [(f"{prefix}{i}", 0.0) for i in range(tips)]
    for height in heights / heights[-1]:
        pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        clades.append(("(" + ",".join(f"{text}:{height - below:.15g}" for text, below in pair) + ")", height))
    return pf.read_tree(clades[0][0] + ";")


def genomic(animals, markers, rng):
    """VanRaden's matrix. Centring makes it singular."""
    genotypes = rng.binomial(2, rng.uniform(0.2, 0.5, markers), (len(animals), markers))
    scores = genotypes - genotypes.mean(axis=0)
    return pd.DataFrame(scores @ scores.T / scores.var(axis=0).sum(), animals, animals)


def everything(rows=36):
    """Return rows that have a level of each structure, and `data2`."""
    rng = np.random.default_rng(1)
    table = pedigree_table(3, 6, 2, rng)
    areas, hosts, fleas = lattice(2, 4), tree(5, rng, "h"), tree(4, rng, "f")
    animals = table.animal[6:].tolist()
    data = pd.DataFrame(
        {"animal": np.resize(animals, rows), "x": rng.normal(size=rows), "s": rng.uniform(0.3, 1, rows)}
    )
    for name, labels in {
        "area": areas.index[:7],
        "host": hosts.tip_labels,
        "flea": fleas.tip_labels,
        "site": list("uvw"),
    }.items():
        data[name] = rng.permutation(np.resize(labels, rows))
    data["mother"] = data.animal.map(table.set_index("animal").dam).fillna("a5")
    data["sex"] = np.where(data.animal.isin(animals[::2]), "f", "m")
    places = pd.DataFrame(rng.uniform(0, 5, (8, 2)), areas.index, ["lon", "lat"])
    data = data.join(places, on="area").assign(effect=[f"e{i}" for i in range(rows)])
    data["y"], data["z"] = data.x / 2 + rng.normal(size=(2, rows)).T[:, 0], rng.normal(size=rows)
    data["k"] = rng.poisson(np.exp(1 + data.y / 2))
    matrix = relationships(table)
    errors = np.outer(data.s, data.s) * np.where(data.animal.to_numpy()[:, None] == data.animal.to_numpy(), 0.4, 0)
    np.fill_diagonal(errors, data.s**2)
    data2 = {
        "A": pf.pedigree(table),
        "D": matrix,
        "Q": pf.precision(np.linalg.inv(matrix), matrix.index),
        "G": genomic(animals, 50, rng),
        "W": areas,
        "H": hosts,
        "P": fleas,
        "V": pd.DataFrame(errors, data.effect, data.effect),
    }
    return data, data2
