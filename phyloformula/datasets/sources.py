"""Where the data sets that are not bundled come from."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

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
class Download:
    """A file at a pinned commit. `sha256` is of what `convert` makes of its text, as UTF-8 with Unix line ends."""

    repository: str
    commit: str
    path: str
    sha256: str
    convert: Callable[[str], str] = str

    @property
    def url(self) -> str:
        return f"{HOST}/{self.repository}/{self.commit}/{self.path}"


@dataclass(frozen=True)
class Source:
    """A file's place in the data folder, and either its download or the reason that it has none."""

    file: str
    origin: Download | str


def avonet_traits(text: str) -> str:
    # Numbers stay text, so that the checksum does not depend on how pandas prints them.
    table = pd.read_csv(io.StringIO(text), dtype=str, usecols=list(AVONET_COLUMNS))
    table = table[list(AVONET_COLUMNS)].rename(columns=AVONET_COLUMNS)
    return table.assign(species=table["species"].str.replace(" ", "_")).to_csv(index=False, lineterminator="\n")


def spiracle_tree(notebook: str) -> str:
    """The authors' R notebook has a later tree than their Bayesian one: two tips have changed places."""
    found = re.search(r"(\(+Cyclocephala_borealis:[\w(),:.]+):1\.0;", notebook)
    if found is None:
        raise ValueError("The notebook has no tree.")
    first, second = "Dicronorrhina_derbyana:1", "Mecynorrhina_torquata:1.0"
    return found[1].replace(f"{first}):1,{second}", f"{second}):1,{first}") + ":0.0;\n"


_DERIVED = "It was derived from PHOIBLE and Glottolog 5.0, and is not published as a file"

TABLES = {
    "avonet": Source(
        "large/birds_traits.csv",
        Download(
            "rdinnager/phyf",
            "5c9606104cc9d970e2c24efa54d520dca0dafc60",
            "extdata/AVONET3_BirdTree.csv",
            "6c459f9e18ff52bfb046a4593c7e402614e5e84e9575086e81c9ba9d777156eb",
            avonet_traits,
        ),
    ),
    "phoible_africa": Source("phoible_africa/languages.csv", _DERIVED),
    "phoible_africa_languoids": Source("phoible_africa/languoids.csv", _DERIVED),
    "spiracles": Source(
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
    "avonet": Source(
        "large/birds_tree.nwk",
        Download(
            "jeetsukumaran/DendroPy",
            "387cb697e2fba914c899620ae1f89f858b9dd66a",
            "tests/unittests/data/trees/Jetz_et_al_2012_Aves.sample.tree.newick",
            "3d1fa283092b072b1baaf9f95012d611c74f8ff60306889a8ac14dca5f17da8e",
        ),
    ),
    "phoible_africa": Source("phoible_africa/tree.nwk", _DERIVED),
    "spiracles": Source(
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
