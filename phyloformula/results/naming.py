"""brms's names for group-level effects."""

import re

from phyloformula.priors.parameter import Naming
from phyloformula.terms.groups import Block

_BLANK = re.compile(r"[ \t\r\n]")


def effect_stem(block: Block, naming: Naming) -> str:
    """Return the part of a name before the bracket, such as `r_phylo__sigma_y`."""
    return "__".join(filter(None, (f"r_{block.name}", naming.prefix)))


def level_names(block: Block) -> list[str]:
    """Return the levels as they are written in a name: with a dot for each blank, unless two would then coincide."""
    dotted = [_BLANK.sub(".", level) for level in block.levels]
    return dotted if len(set(dotted)) == len(dotted) else list(block.levels)


def effect_names(block: Block) -> list[str]:
    """Return a name such as `r_phylo[Homo.sapiens,Intercept]` for each effect, in C order of (levels, columns)."""
    columns = [(effect_stem(block, naming), coef) for naming, coef in block.columns]
    return [f"{stem}[{level},{coef}]" for level in level_names(block) for stem, coef in columns]
