"""How each R function is translated, where that takes more than calling its counterpart in `r`."""

from phyloformula.translation.rules import base, dplyr, files, functions, indexing, models, operators, results, trees  # noqa: F401
