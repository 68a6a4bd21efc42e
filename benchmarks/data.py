"""The published data of the benchmarks. Each function returns a table and its structures, as `Case.load` does."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.case import ROOT

FOLDER = Path(os.environ.get("PHYLOFORMULA_DATA", ROOT.parent / "shared" / "data"))


def standardised(values):
    return (values - values.mean()) / values.std()


def read(study, name="data.csv"):
    path = FOLDER / "studies" / study / name
    return pd.read_csv(path) if path.suffix == ".csv" else path.read_text()


def with_tree(study):
    return read(study), {"A": read(study, "tree.nwk")}


def phoible():
    folder = FOLDER / "phoible_africa"
    table = pd.read_csv(folder / "languages.csv")
    return table.assign(phylo=table["Glottocode"]), {"A": (folder / "tree.nwk").read_text()}


def birds():
    traits = pd.read_csv(FOLDER / "large" / "birds_traits.csv")
    table = pd.DataFrame(
        {
            "phylo": traits["species"],
            "log_wing": np.log(traits["wing_length_mm"]),
            "log_mass": np.log(traits["mass_g"]),
            "migrant": (traits["migration"] == 3).astype(int),
            "hwi": standardised(traits["hand_wing_index"]),
        }
    )
    return table, {"A": (FOLDER / "large" / "birds_tree.nwk").read_text()}


def sleepstudy():
    return pd.read_csv(ROOT / "phyloformula" / "datasets" / "data" / "sleepstudy.csv"), {}


def gryphons(*traits):
    table = read("gryphons").dropna(subset=list(traits), how="all")
    pedigree = read("gryphons", "pedigree.csv")[["id", "mother", "father"]].astype("Int64")
    return table.assign(sex=table["sex"].map({1: "female", 2: "male"})), {"K": pedigree}


def gryphons_with_matrix(*traits):
    """As brms needs them: with the relationships among all animals of the pedigree."""
    import phyloformula as pf  # not at the top, since the latency part times this import

    table, structures = gryphons(*traits)
    pedigree = pf.pedigree(structures["K"])
    matrix = pedigree.dense(np.arange(len(pedigree.labels)))
    return table, {"G": pd.DataFrame(matrix, pedigree.labels, pedigree.labels)}


def complete_gryphons():
    table, structures = gryphons("bwt", "tarsus")
    return table.dropna(subset=["bwt", "tarsus"]), structures


def fleas():
    table = read("fleas")
    table[["host", "flea"]] = table[["host", "flea"]].replace(" ", "_", regex=True)
    return table, {"H": read("fleas", "hosts.nwk"), "P": read("fleas", "fleas.nwk")}


def lip_cancer():
    table, pairs = read("lips"), read("lips", "neighbours.csv") - 1
    neighbours = np.zeros((len(table), len(table)), int)
    neighbours[pairs["one"], pairs["other"]] = neighbours[pairs["other"], pairs["one"]] = 1
    labels = [f"d{district}" for district in table["district"]]
    return table.assign(district=labels), {"W": pd.DataFrame(neighbours, labels, labels)}


def mammals():
    table, structures = with_tree("mammals")
    return standardised(table.set_index("species")).reset_index(), structures
