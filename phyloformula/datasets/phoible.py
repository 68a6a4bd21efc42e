"""The tables and tree of Guzmán Naranjo's tutorial on /p/ in Africa, derived from PHOIBLE and Glottolog."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import cluster, spatial

from phyloformula.trees.read import read_trees
from phyloformula.trees.tree import Tree

TUTORIAL_SEED = 1234


def african_languages(phoible: Path, glottolog: Path) -> pd.DataFrame:
    """Return a row for each African language or dialect in PHOIBLE, with `p` = 1 if it has a plain /p/."""
    places = _glottolog(glottolog).query("Macroarea == 'Africa' and Level != 'family'")
    segments = pd.read_csv(phoible, usecols=["InventoryID", "Glottocode", "Phoneme"], keep_default_na=False)
    segments = segments[segments["Glottocode"].isin(places.index)]
    inventories = one_inventory_each(segments)
    phonemes = segments.groupby("InventoryID")["Phoneme"].agg(set)[inventories].set_axis(inventories.index)
    places = places.loc[inventories.index]
    columns = {
        "p": phonemes.map(lambda inventory: int("p" in inventory)),
        "family_id": places["Family_ID"],
        "latitude": places["Latitude"],
        "longitude": places["Longitude"],
        "inventory_size": phonemes.map(len),
        "name": places["Name"],
        "level": places["Level"],
        "InventoryID": inventories,
    }
    return pd.DataFrame(columns).rename_axis("Glottocode").reset_index()


def african_languoids(phoible: Path, glottolog: Path, classification: Path) -> pd.DataFrame:
    """Return those languages and all their ancestors. A dialect's parent is its language."""
    entries = _glottolog(glottolog)
    parents = entries["Language_ID"].dropna().to_dict()
    for family in read_trees(classification):
        parents |= {family.labels[node]: family.labels[above] for node, above in enumerate(family.parent) if above >= 0}
    codes = african_languages(phoible, glottolog)["Glottocode"]
    entries = entries.loc[sorted({ancestor for code in codes for ancestor in _lineage(code, parents)})]
    columns = {
        "id": entries.index,
        "parent_id": entries.index.map(lambda code: parents.get(code) or None),
        "name": entries["Name"],
        "level": entries["Level"],
        "family_id": entries["Family_ID"],
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def tutorial_tree(phoible: Path, glottolog: Path, classification: Path) -> Tree:
    """Cluster the languages by complete linkage, at a distance of 1 over the number of names that two lineages share.

    As in the tutorial, a name is a regular expression that may match anywhere in the other lineage, so that "Bantu"
    is also found in "Narrow Bantu".
    """
    codes = african_languages(phoible, glottolog)["Glottocode"].tolist()
    languoids = african_languoids(phoible, glottolog, classification).set_index("id")
    parents, names = languoids["parent_id"].dropna().to_dict(), languoids["name"].to_dict()
    lineages = [[names[ancestor] for ancestor in _lineage(code, parents)] for code in codes]
    texts = [";".join(lineage) for lineage in lineages]
    patterns = map(re.compile, set(names.values()))
    is_found = np.array([[bool(pattern.search(text)) for text in texts] for pattern in patterns], dtype=float)
    shared = 1 + is_found.T @ is_found  # All share the root.
    merges = cluster.hierarchy.linkage(spatial.distance.squareform(1 / shared, checks=False), "complete")
    height = np.concatenate([np.zeros(len(codes)), merges[:, 2] / 2])
    parent = np.full(len(height), -1)
    parent[merges[:, :2].astype(int)] = np.arange(len(codes), len(height))[:, None]
    length = np.where(parent < 0, np.nan, height[parent] - height)
    return Tree.from_parents(parent.tolist(), length.tolist(), codes + [""] * len(merges))


def _glottolog(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, index_col="ID", keep_default_na=False, na_values=[""])


def _lineage(code: str | None, parents: dict[str, str]) -> Iterator[str]:
    while code:
        yield code
        code = parents.get(code)


def one_inventory_each(segments: pd.DataFrame) -> pd.Series:
    """Return the inventory that the tutorial drew for each Glottocode, with `set.seed(1234)` and `slice_sample`."""
    generator = _r_generator(TUTORIAL_SEED)

    def draw(inventories: np.ndarray) -> int:
        # R's sample() takes the low bits of a 16-bit number, and draws again until they are in range.
        mask = 2 ** (len(inventories) - 1).bit_length() - 1
        while (position := (int(generator.random_raw()) >> 16) & mask) >= len(inventories):
            pass
        return int(sorted(inventories)[position])

    return segments.groupby("Glottocode")["InventoryID"].unique().map(draw)


def _r_generator(seed: int) -> np.random.MT19937:
    """Return the Mersenne Twister as R's `set.seed` leaves it: filled from a congruential sequence's 52nd term on."""
    key = [seed * pow(69069, n, 2**32) + (69069**n - 1) // 69068 for n in range(52, 52 + 624)]
    generator = np.random.MT19937()
    state = {"key": np.array([number % 2**32 for number in key], np.uint32), "pos": 624}
    generator.state = {"bit_generator": "MT19937", "state": state}  # type: ignore[typeddict-item]
    return generator
