"""Small real data sets. data/README.md credits their authors and gives their licence."""

from pathlib import Path

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.trees.read import read_tree
from phyloformula.trees.tree import Tree

_FOLDER = Path(__file__).parent / "data"


def load(name: str) -> pd.DataFrame:
    """Return a bundled data set.

    Parameters
    ----------
    name
        `"birdextinct"` (Pimm, Jones and Diamond 1988), `"sleepstudy"` (Belenky et al. 2003), `"shorebird"`
        (Lislevand and Thomas 2006) or `"bonyfish"` (Benun Sutton and Wilson 2019).
    """
    table = pd.read_csv(_path(name, "csv", "data set"), dtype={"Subject": "category"})
    return table.assign(logtime=np.log(table["time"])) if name == "birdextinct" else table


def load_tree(name: str) -> Tree:
    """Return the tree that goes with a bundled data set.

    Parameters
    ----------
    name
        `"shorebird"` or `"bonyfish"`.
    """
    return read_tree(_path(name, "nwk", "tree"))


def _path(name: str, suffix: str, kind: str) -> Path:
    paths = {path.stem: path for path in sorted(_FOLDER.glob(f"*.{suffix}"))}
    if not isinstance(name, str) or name not in paths:
        raise PhyloformulaError(f"No bundled {kind} is named '{name}'. Choose from {listing(paths)}.")
    return paths[name]
