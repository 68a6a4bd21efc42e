"""The objects in R's `.rds` and `.RData` files, as the package rdata parses them."""

import warnings
from collections.abc import Iterator
from typing import Any

from phyloformula.errors import PhyloformulaError

LATIN1_FLAG, UTF8_FLAG = 1 << 2, 1 << 3


def parse_r_data(content: bytes, origin: str) -> Any:
    """Return the file's object: of an `.RData` file, the pair list of its variables."""
    from rdata.parser import parse_data

    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = parse_data(content)
        if (encoding := parsed.extra.encoding or "").startswith(("CP", "ISO")):
            _recode(parsed.object, encoding)
        return parsed.object
    except Exception as error:  # the parser raises many kinds on a damaged file
        raise PhyloformulaError(
            f"Cannot read {origin} as R data ({error!r}). Save the object again by itself."
        ) from None


def _recode(top: Any, encoding: str) -> None:
    """Convert text with no encoding flag from the file's code page to UTF-8. Older R on Windows writes such text."""
    pending = [top]
    while pending:
        node = pending.pop()
        if isinstance(node, list | tuple):
            pending += node
        elif hasattr(node, "info") and node.info.type.name != "CHAR":
            pending += [node.value, node.attributes, node.tag]
        elif hasattr(node, "info") and node.value and not node.info.gp & (LATIN1_FLAG | UTF8_FLAG):
            node.value = node.value.decode(encoding, "backslashreplace").encode()


def resolved(node: Any) -> Any:
    """Return the object that a reference points to, or else the node itself."""
    return node.referenced_object if node.info.type.name == "REF" else node


def pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """Yield the names and values of a pair list, such as an object's attributes."""
    while node is not None and node.info.type.name == "LIST":
        yield string(resolved(node.tag).value) or "", node.value[0]
        node = node.value[1]


def string(node: Any) -> str | None:
    """Decode one string of R's; None for NA. Bytes that are not text are escaped, as R shows them."""
    encoding = "latin-1" if node.info.gp & LATIN1_FLAG else "utf-8"
    return None if node.value is None else node.value.decode(encoding, "backslashreplace")


def strings(node: Any) -> list[str | None]:
    return [string(resolved(element)) for element in resolved(node).value]


def text_attribute(node: Any, name: str) -> list[str | None]:
    """Return an attribute such as `names` or `class`, which is empty if the object lacks it."""
    attribute = dict(pairs(node.attributes)).get(name)
    return [] if attribute is None else strings(attribute)
