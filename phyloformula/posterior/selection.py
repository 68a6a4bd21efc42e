"""Which draws and which responses a result is computed for."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.inference.settings import whole_number
from phyloformula.ops import Indices
from phyloformula.posterior.arguments import as_names
from phyloformula.posterior.posterior import Posterior

type Resp = str | Sequence[str] | None


class Selection(NamedTuple):
    """Draws by their numbers, in rising order. A subset of the draws counts as one chain."""

    draws: Indices
    chains: int
    order: Indices | slice = slice(None)  # puts them in the order in which they were asked for

    def by_part(self, fit: Posterior) -> Iterator[tuple[Posterior, Indices, int]]:
        """Yield each part that has some of these draws, their numbers in it, and the first one's position here."""
        first = 0
        for part in fit.parts:
            start, stop = np.searchsorted(self.draws, [first, first + part.sampled.count])
            if stop > start:
                yield part, self.draws[start:stop] - first, int(start)
            first += part.sampled.count


def select_draws(fit: Posterior, ndraws: int | None = None, draw_ids: Any = None) -> Selection:
    """Choose draws. `ndraws` are spread evenly over all chains, so that separate calls use the same ones."""
    count = fit.sampled.count
    if draw_ids is not None:
        ids = np.atleast_1d(draw_ids)
        if ndraws is not None:
            raise PhyloformulaError("Give `ndraws` or `draw_ids`, not both.")
        if ids.ndim > 1 or ids.dtype.kind not in "iu" or not len(ids) or ids.min() < 0 or ids.max() >= count:
            raise PhyloformulaError(f"`draw_ids` must be whole numbers from 0 to {count - 1}.")
        return Selection(np.sort(ids).astype(np.int64), 1, np.argsort(np.argsort(ids, kind="stable")))
    wanted = count if ndraws is None else whole_number("ndraws", ndraws, 1)
    if wanted > count:
        raise PhyloformulaError(f"ndraws = {wanted:,}, but the fit has only {count:,} draws. Ask for fewer.")
    return Selection((2 * np.arange(wanted) + 1) * count // (2 * wanted), fit.sampled.chains if wanted == count else 1)


def select_responses(design: Design, resp: Resp) -> list[str]:
    """Return the responses' names in the design, where a lone response has a blank one."""
    known = {response_label(response): response.name for response in design.responses}
    wanted = list(known) if resp is None else as_names("resp", resp)
    known |= {response.plan.spec.variable.text: response.name for response in design.responses}
    for name in wanted or [""]:
        if name not in known:
            raise PhyloformulaError(f"The model has no response {name!r}. {suggestion(name, known)}")
    return list(dict.fromkeys(known[name] for name in wanted))


def response_label(response: Response) -> str:
    return response.name or response.plan.spec.variable.text


def response_named(design: Design, name: str) -> Response:
    return next(response for response in design.responses if response.name == name)


def generator(seed: Any) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))
