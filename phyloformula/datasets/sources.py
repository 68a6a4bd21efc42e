"""Where the data sets that are not bundled come from."""

import hashlib
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from phyloformula.datasets import phoible

HOST = "https://raw.githubusercontent.com"

AVONET_COLUMNS = {
    "Species3": "species",
    "Family3": "family",
    "Order3": "order",
    "Mass": "mass_g",
    "Beak.Length_Culmen": "beak_length_mm",
    "Wing.Length": "wing_length_mm",
    "Hand-Wing.Index": "hand_wing_index",
    "Migration": "migration",
    "Trophic.Level": "trophic_level",
    "Centroid.Latitude": "centroid_latitude",
    "Range.Size": "range_size_km2",
    "Total.individuals": "n_measured",
}


@dataclass(frozen=True)
class Pinned:
    """A file at a fixed commit of a repository on GitHub."""

    repository: str
    commit: str
    path: str

    @property
    def url(self) -> str:
        return f"{HOST}/{self.repository}/{self.commit}/{self.path}"


@dataclass(frozen=True)
class Download(Pinned):
    """A text file that is converted on download. `sha256` is of the result, as UTF-8 with Unix line ends."""

    sha256: str
    convert: Callable[[str], str] = str


@dataclass(frozen=True)
class GitBlob(Pinned):
    """A file that is kept unchanged. `id` is its hash in Git."""

    id: str

    def is_in(self, path: Path) -> bool:
        content = path.read_bytes()
        return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest() == self.id


@dataclass(frozen=True)
class Derivation:
    """A table or tree that `derive` computes from the paths of the `inputs`, which are keys of `RAW_FILES`."""

    derive: Callable[..., Any]
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class DataFile:
    """A file's place in the data folder, and how to get it if it is not there."""

    file: str
    origin: Download | GitBlob | Derivation


def avonet_traits(text: str) -> str:
    # Numbers stay text, so that the checksum does not depend on how pandas prints them.
    table = pd.read_csv(io.StringIO(text), dtype=str, usecols=list(AVONET_COLUMNS))
    table = table[list(AVONET_COLUMNS)].rename(columns=AVONET_COLUMNS)
    return table.assign(species=table["species"].str.replace(" ", "_")).to_csv(index=False, lineterminator="\n")


def spiracle_tree(notebook: str) -> str:
    """Extract the tree from the authors' R notebook, and swap two tips back to match their Bayesian analysis."""
    found = re.search(r"(\(+Cyclocephala_borealis:[\w(),:.]+):1\.0;", notebook)
    if found is None:
        raise ValueError("The notebook has no tree.")
    first, second = "Dicronorrhina_derbyana:1", "Mecynorrhina_torquata:1.0"
    return found[1].replace(f"{first}):1,{second}", f"{second}):1,{first}") + ":0.0;\n"


_GLOTTOLOG_5 = "glottolog/glottolog-cldf", "1eae737024e03d9e32b3b50571ea9997537344ab"

RAW_FILES = {
    "segments": DataFile(
        "phoible/phoible.csv",
        GitBlob(
            "phoible/dev",
            "68b8984575d430d3c718b00d5c256a336d4b4dc2",
            "data/phoible.csv",
            "d1516fd7a7dc1af6d3fde18b848b92cb2121f6bd",
        ),
    ),
    "languages": DataFile(
        "glottolog/languages.csv",
        GitBlob(*_GLOTTOLOG_5, "cldf/languages.csv", "6c016fe3d05242da29d219b31e5be38cf216be58"),
    ),
    "classification": DataFile(
        "glottolog/classification.nex",
        GitBlob(*_GLOTTOLOG_5, "cldf/classification.nex", "eb46bdb688e518d86774c5c6fe6983e563aee546"),
    ),
}

TABLES = {
    "avonet": DataFile(
        "large/birds_traits.csv",
        Download(
            "rdinnager/phyf",
            "5c9606104cc9d970e2c24efa54d520dca0dafc60",
            "extdata/AVONET3_BirdTree.csv",
            "6c459f9e18ff52bfb046a4593c7e402614e5e84e9575086e81c9ba9d777156eb",
            avonet_traits,
        ),
    ),
    "phoible_africa": DataFile(
        "phoible_africa/languages.csv", Derivation(phoible.african_languages, ("segments", "languages"))
    ),
    "phoible_africa_languoids": DataFile(
        "phoible_africa/languoids.csv",
        Derivation(phoible.african_languoids, ("segments", "languages", "classification")),
    ),
    "spiracles": DataFile(
        "spiracles/20190322_supp_table_2.csv",
        Download(
            "julianmwagner/spiracle_scaling",
            "0cbba4e75b1905c991fceece098900e14a09125f",
            ".ipynb_checkpoints/20190322_supp_table_2_before_mecyn_remass-checkpoint.csv",
            "68ed34802a673cfb894483a1e12478c41d50b7d2f1dbc117a86497bc6343ba42",
        ),
    ),
}

TREES = {
    "avonet": DataFile(
        "large/birds_tree.nwk",
        Download(
            "jeetsukumaran/DendroPy",
            "387cb697e2fba914c899620ae1f89f858b9dd66a",
            "tests/unittests/data/trees/Jetz_et_al_2012_Aves.sample.tree.newick",
            "3d1fa283092b072b1baaf9f95012d611c74f8ff60306889a8ac14dca5f17da8e",
        ),
    ),
    "phoible_africa": DataFile(
        "phoible_africa/tree.nwk", Derivation(phoible.tutorial_tree, ("segments", "languages", "classification"))
    ),
    "spiracles": DataFile(
        "spiracles/tree.nwk",
        Download(
            "julianmwagner/spiracle_scaling",
            "38e8bf55d319a39f1d25df730048a499c0d16a9b",
            "_site/just_pgls_R.ipynb",
            "a7a314267737a3d0e9d3ecdaf49a2b33441cb1a4a6980d0f792687ebc7b87321",
            spiracle_tree,
        ),
    ),
}
