"""Warns at the user's line, however many of our functions lie between."""

import os
import warnings
from pathlib import Path

from phyloformula.errors import PhyloformulaWarning


def caution(message: str) -> None:
    package = f"{Path(__file__).parents[1]}{os.sep}"
    warnings.warn(message, PhyloformulaWarning, stacklevel=2, skip_file_prefixes=(package,))
