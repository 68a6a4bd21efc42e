"""The arguments that fitting takes, and what to say of others."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.inference.settings import Settings

SETTINGS = [field.name for field in fields(Settings)]
FIT_ARGUMENTS = [*SETTINGS, "cores", "file", "progress", "executor"]
# For the mistakes that are no misspellings.
HINTS = {
    ("update", "data"): "Use newdata=.",
    ("fit_many", "file"): "Use folder=.",
    **{("Model", name): "Pass it to fit()." for name in FIT_ARGUMENTS},
}
ONLY_IN_BRMS = {
    **dict.fromkeys(["backend", "init", "inits", "save_pars", "threads"], "It is for Stan; leave it out."),
    **dict.fromkeys(["refresh", "silent"], "Use progress=False."),
    "cov_ranef": 'Write gr(g, cov=A), and pass data2={"A": ...}.',
}


def refuse_unknown(function: str, given: Iterable[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            hint = HINTS.get((function, name)) or ONLY_IN_BRMS.get(name) or suggestion(name, known)
            raise PhyloformulaError(f"{function}() has no argument '{name}'. {hint}")
