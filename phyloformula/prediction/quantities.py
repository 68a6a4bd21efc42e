"""What can be computed for each draw and row: predictors, means, outcomes and log-likelihoods."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.families.base import Given
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.memory import allocate, batches
from phyloformula.posterior.posterior import Posterior, require_same_rows
from phyloformula.posterior.selection import Selection, response_label, response_named
from phyloformula.prediction.context import ALL_ROWS, Chunk, PredictionRequest, chunks
from phyloformula.priors.parameter import Naming

if TYPE_CHECKING:
    import xarray

FEWER_DRAWS = "Ask for fewer draws with ndraws=, fewer rows with newdata=, or a summary with fitted() or predict()."


class Piece(NamedTuple):
    """A quantity for one response. `array` broadcasts to (draws, rows), or has a last axis for `categories`."""

    response: Response
    array: Floats
    categories: Sequence[str] = ()


type Quantity = Callable[[Chunk, list[str]], list[Piece]]


def _given(chunk: Chunk, response: Response) -> Given:
    return response.given(chunk.state.observed[response.name], chunk.state.linear, chunk.state.values)


def _with_categories(response: Response, array: Floats) -> Piece:
    return Piece(response, array, response.family.categories if np.ndim(array) == 3 else ())


def means(chunk: Chunk, names: list[str]) -> list[Piece]:
    responses = [response_named(chunk.context.design, name) for name in names]
    return [_with_categories(response, response.distribution.mean(_given(chunk, response))) for response in responses]


def category_probabilities(response: Response, given: Given) -> Floats:
    """Return an array with a last axis for the categories. A multinomial response has them for one trial."""
    return response.family.mean(given.with_value("trials", np.ones(1)))


def predictor(dpar: str | None, nlpar: str | None, transform: bool) -> Quantity:
    """Return the quantity that is one parameter's predictor; by default the main one, or one for each category."""
    require_flags(transform=transform)
    if dpar is not None and nlpar is not None:
        raise PhyloformulaError("Give `dpar` or `nlpar`, not both.")

    def compute(chunk: Chunk, name: str) -> Piece:
        response = response_named(chunk.context.design, name)
        if nlpar is not None:
            known = [naming.nlpar for naming in chunk.state.linear if naming.resp == name and naming.nlpar]
            _require(nlpar, known, "non-linear", response)
            return Piece(response, chunk.state.linear[Naming(name, "", nlpar)])
        return parameter_of(response, _given(chunk, response), dpar, transform)

    return lambda chunk, names: [compute(chunk, name) for name in names]


def parameter_of(response: Response, given: Given, dpar: str | None, transform: bool) -> Piece:
    """Return a distributional parameter, by default the main ones, on the scale of its link or else its own."""
    family = response.family
    if dpar is not None:
        _require(
            dpar, [parameter.name for parameter in family.dpars if parameter.name in given], "distributional", response
        )
    elif transform and family.categories:
        return Piece(response, category_probabilities(response, given), family.categories)
    wanted = [parameter.name for parameter in family.dpars if parameter.is_main] if dpar is None else [dpar]
    arrays = [family.parameter(name, given) if transform else given.linear[name] for name in wanted]
    if len(arrays) == 1:
        return Piece(response, arrays[0])
    return Piece(response, np.stack(np.broadcast_arrays(*arrays), -1), [name.removeprefix("mu") for name in wanted])


def expected(dpar: str | None, nlpar: str | None) -> Quantity:
    """Return the quantity that is the mean response, or else one parameter on its own scale."""
    return means if dpar is None and nlpar is None else predictor(dpar, nlpar, True)


def _require(name: str, known: list[str], kind: str, response: Response) -> None:
    if name not in known:
        raise PhyloformulaError(
            f"The response {response_label(response)} has no {kind} parameter {name!r}. {suggestion(str(name), known)}"
        )


def outcomes(chunk: Chunk, names: list[str]) -> list[Piece]:
    pieces = {}
    for likelihood in chunk.context.likelihoods:
        drawn = likelihood.simulate(chunk.state, (chunk.size,), chunk.rng)
        for position, response in enumerate(likelihood.responses):
            own = drawn[..., position] if len(likelihood.responses) > 1 else drawn
            pieces[response.name] = _with_categories(response, own)
    return [pieces[name] for name in names]


def errors(prediction: Quantity) -> Quantity:
    """Return the quantity that is the response minus a prediction."""

    def compute(chunk: Chunk, names: list[str]) -> list[Piece]:
        for response in chunk.context.design.responses:
            if response.name in names and response.family.kind == "category":
                raise PhyloformulaError(
                    f"The response {response_label(response)} is a category, so it has no residuals. "
                    "Compare posterior_epred() with the data instead."
                )
        return [
            piece._replace(array=chunk.state.observed[piece.response.name].y - piece.array)
            for piece in prediction(chunk, names)
        ]

    return compute


def log_likelihoods(chunk: Chunk, names: list[str]) -> list[Piece]:
    return [Piece(likelihood.responses[0], likelihood.log_lik(chunk.state)) for likelihood in chunk.context.likelihoods]


class Evaluated(NamedTuple):
    """A quantity of shape (draws, rows), and then a last axis if there are several categories or responses."""

    array: Floats
    selection: Selection
    index: pd.Index
    last: dict[str, list[str]]  # the name and labels of the last axis, if there is one

    def labelled(self, name: str | None = None) -> "xarray.DataArray":
        import xarray

        draws, chains, order = self.selection
        coords = {
            "chain": np.arange(chains),
            "draw": draws[order] if chains == 1 else np.arange(len(draws) // chains),
            "obs": self.index.to_flat_index().to_numpy(),
            **self.last,
        }
        return xarray.DataArray(self.array.reshape(*map(len, coords.values())), coords, list(coords), name)


def collect(
    fit: Posterior, quantity: Quantity, request: PredictionRequest, selection: Selection, rng: Any
) -> Evaluated:
    """Evaluate a quantity at the selected draws, a chunk at a time."""
    if request.newdata is None:
        require_same_rows(fit)
    is_summed, result = quantity is log_likelihoods, None
    for chunk in chunks(fit, request, selection, rng):
        pieces, positions = zip(*(_windowed(chunk, piece) for piece in quantity(chunk, request.responses)), strict=True)
        if result is None:
            rows, last = np.unique(np.concatenate(positions)), {} if is_summed else _last_axis(pieces)
            result = allocate((len(selection.draws), len(rows), *map(len, last.values())), "values", FEWER_DRAWS)
            places = [slice(None) if len(own) == len(rows) else np.searchsorted(rows, own) for own in positions]
            index = chunk.context.index[rows]
        store = _add_up if is_summed else _lay_out
        store(result[chunk.where], pieces, places)
    assert result is not None
    return Evaluated(result[selection.order], selection, index, last)


def _windowed(chunk: Chunk, piece: Piece) -> tuple[Piece, Indices]:
    """Return the piece at the wanted rows, and their positions among all the rows."""
    positions, window = chunk.state.observed[piece.response.name].positions, chunk.context.window
    if window == ALL_ROWS:
        return piece, positions
    own = slice(*np.searchsorted(positions, [window.start, window.stop]))
    shape = (chunk.size, len(positions), len(piece.categories)) if piece.categories else (chunk.size, len(positions))
    return piece._replace(array=np.broadcast_to(piece.array, shape)[:, own]), positions[own]


def summarise(
    fit: Posterior,
    quantity: Quantity,
    request: PredictionRequest,
    selection: Selection,
    rng: Any,
    summary: Callable[[Evaluated], pd.DataFrame],
) -> pd.DataFrame:
    """Summarise a quantity for one run of rows after another, so that memory is bounded."""
    rows = len(fit.design.frame if request.newdata is None else as_data_frame(request.newdata, "newdata"))
    columns = sum(len(response_named(fit.design, name).family.categories) or 1 for name in request.responses)
    windows = batches(rows, len(selection.draws) * columns)
    if len(windows) < 2:
        return summary(collect(fit, quantity, request, selection, rng))
    # Every run must draw the same new levels.
    (shared,) = rng.spawn(1)
    return pd.concat(
        summary(collect(fit, quantity, request._replace(window=window), selection, deepcopy(shared)))
        for window in windows
    )


def _last_axis(pieces: Sequence[Piece]) -> dict[str, list[str]]:
    if len(pieces) == 1:
        return {"category": list(pieces[0].categories)} if pieces[0].categories else {}
    labels = [
        [f"{piece.response.name}_{label}" for label in piece.categories] or [piece.response.name] for piece in pieces
    ]
    return {"response": [label for group in labels for label in group]}


def _add_up(out: Floats, pieces: Sequence[Piece], places: list[slice | Indices]) -> None:
    out[:] = 0
    for piece, place in zip(pieces, places, strict=True):
        out[:, place] += piece.array


def _lay_out(out: Floats, pieces: Sequence[Piece], places: list[slice | Indices]) -> None:
    """Put the pieces side by side. A row that `subset()` leaves out of only some responses is NaN in those."""
    out, start = np.atleast_3d(out), 0
    for piece, place in zip(pieces, places, strict=True):
        columns = slice(start, start + (len(piece.categories) or 1))
        start = columns.stop
        if not isinstance(place, slice):
            out[:, :, columns] = np.nan
        out[:, place, columns] = piece.array if piece.categories else np.asarray(piece.array)[..., None]
