"""Sizes past which input is refused. All lie well above real use; docs/limits.md states them."""

from phyloformula.errors import PhyloformulaError

FORMULA_CHARACTERS = 100_000
NESTING = 100
TERMS = 5_000
COLUMNS = 5_000
DESIGN_CELLS = 250_000_000
TIPS = 1_000_000
DENSE_LEVELS = 15_000
FILE_BYTES = 2**31


def refuse_above(limit: int, size: float, what: str, cure: str) -> None:
    if size > limit:
        raise PhyloformulaError(f"{what}: {size:,.0f} is above the limit of {limit:,}. {cure}")
