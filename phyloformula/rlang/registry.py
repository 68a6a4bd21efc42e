"""The only functions that an expression can call."""

from collections.abc import Callable

from phyloformula.rlang.values import Vector

FUNCTIONS: dict[str, Callable[..., Vector]] = {}


def r_function[F: Callable[..., Vector]](*names: str) -> Callable[[F], F]:
    """Register a function of vectors under its R names.

    Its parameters carry R's names, with `_` for `.`. Two keyword-only ones are filled in when present:
    `memory`, a dict that is empty on the training data and kept for new data, and `call`, the syntax node.
    Other keyword-only ones must be named in the call, as when R has an unsupported argument in their place.
    A parameter annotated `Node | None` is given its argument unevaluated.
    """

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register
