"""Sizes past which input is refused. All lie well above real use; docs/limits.md states them."""

from phyloformula.errors import PhyloformulaError

FORMULA_CHARACTERS = 100_000
NESTING = 100
TERMS = 5_000
COLUMNS = 5_000
DESIGN_CELLS = 250_000_000
TERM_OPERATIONS = 2_000_000
MAGNITUDE = 1e150  # of a number in the data, whose square must still be a number
SEQUENCE = 1_000_000
TIPS = 1_000_000
NODES = 3_000_000
TREES = 1_000_000
TREE_BYTES = 2**28
DRAWN_NODES = 500
DENSE_LEVELS = 15_000
FACTOR_ENTRIES = 40_000_000
ANIMALS = 2_000_000
PRODUCT_CELLS = 4_000_000
FILE_BYTES = 2**31


def refuse_above(limit: int, size: float, what: str, cure: str) -> None:
    """Raise an error that names `what` and its `cure` if `size` is above `limit`."""
    if size > limit:
        shown = f"{size:,.0f}" if size < 1e18 else "more than 1e18"
        raise PhyloformulaError(f"{what}: {shown} is above the limit of {limit:,}. {cure}")


def refuse_large_matrix(rows: int, columns: float) -> None:
    cure = "Use fewer columns; model a factor with many levels as a group term, (1|g)."
    refuse_above(COLUMNS, columns, "Columns in the model matrix", cure)
    refuse_above(DESIGN_CELLS, rows * columns, "Cells in the model matrix", cure)


def refuse_large_tree(tips: int, nodes: int) -> None:
    refuse_above(TIPS, tips, "Tips in the tree", "Prune it to the taxa you need.")
    refuse_above(NODES, nodes, "Nodes in the tree", "Prune it to the taxa you need.")
