"""Python names for a script's variables."""

import keyword
import re
import unicodedata
from collections.abc import Iterable

# Everything that translated code refers to by itself.
RESERVED = {"pf", "r", "np", "os", "plt", "print", "display", "len", "globals", *keyword.kwlist}


class Names:
    """Assigns Python names. A valid name is kept, and any other gets one that the script does not use."""

    def __init__(self, used: Iterable[str]) -> None:
        self.taken = {*used, *RESERVED}
        self.given: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name not in self.given:
            self.given[name] = name if _tidy(name) == name and name not in RESERVED else self.fresh(name)
        return self.given[name]

    def parameter_name(self, name: str) -> str:
        """Return the name for a function's parameter, which is a plain `x` for purrr's `.x`."""
        if name in (".x", ".df") and name not in self.given:
            self.given[name] = self.fresh(name[1:])
        return self[name]

    def fresh(self, wish: str) -> str:
        wish = _tidy(wish)
        name, count = wish, 0
        while name in self.taken:
            count += 1
            name = f"{wish}_{count if count > 1 else ''}"
        self.taken.add(name)
        return name


def _tidy(name: str) -> str:
    name = "".join(
        character if f"x{character}".isidentifier() else "_" for character in unicodedata.normalize("NFKC", name)
    )
    name = re.sub("^_+", "_", name)
    return name if name.isidentifier() and name != "_" else f"x{name}"
