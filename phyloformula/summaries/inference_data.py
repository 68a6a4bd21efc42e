"""A fit as ArviZ's `DataTree`. Whatever is large or slow to make stays lazy until it is read."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.effects import effect_stem, gather_effects
from phyloformula.posterior.posterior import Posterior, by_chain
from phyloformula.posterior.selection import response_label
from phyloformula.prediction.posterior_draws import log_lik, posterior_predict
from phyloformula.summaries.prior_draws import log_prior, parameters_with_priors
from phyloformula.summaries.variables import Catalogue
from phyloformula.terms.groups import Block

SAMPLE = ("chain", "draw")
RESERVED = (*SAMPLE, "obs", "sample")
# nutpie's names -> ArviZ's.
STATISTICS = {
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


class _OnDemand(BackendArray):
    """An array for xarray that is computed when it is indexed. `read` takes the positions wanted along each axis."""

    def __init__(self, shape: tuple[int, ...], read: Callable[..., Floats], dtype: type) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(dtype), read

    def __deepcopy__(self, memo: Any) -> "_OnDemand":
        return self  # nothing writes to it, and `read` holds the whole fit

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> Floats:
        positions = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        shape = [len(along) for along in positions if along.ndim]
        return self.read(*map(np.atleast_1d, positions)).reshape(shape) if all(shape) else np.empty(shape, self.dtype)


class _Once:
    """Makes its value when first called. Unlike `functools.cache`, it can be pickled."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make, self.value = make, None

    def __call__(self) -> Any:
        if self.value is None:
            self.value = self.make()
        return self.value


def _lazy(sizes: dict[str, int], read: Callable[..., Floats], dtype: type = float) -> xarray.Variable:
    array: Any = indexing.LazilyIndexedArray(_OnDemand(tuple(sizes.values()), read, dtype))
    return xarray.Variable(list(sizes), indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array)))


def _made_once(fit: Posterior, sizes: dict[str, int], make: Callable[[], Any], dtype: type = float) -> xarray.Variable:
    sizes = _sample_sizes(fit) | sizes
    return _lazy(sizes, partial(_read_from, _Once(make), tuple(sizes.values())), dtype)


def _read_from(make: _Once, shape: tuple[int, ...], *positions: Indices) -> Floats:
    whole = np.asarray(make()).reshape(shape)
    is_all = all(np.array_equal(along, np.arange(size)) for along, size in zip(positions, shape, strict=True))
    return whole if is_all else whole[np.ix_(*positions)]


def _sample_sizes(fit: Posterior) -> dict[str, int]:
    return {"chain": fit.sampled.chains, "draw": fit.sampled.count // fit.sampled.chains}


def _safe(name: str) -> str:
    """Replace slashes, which would make a path in the `DataTree`, with D, as brms does."""
    return name.replace("/", "D")


def _read_effects(fit: Posterior, block: Block, own: Indices, *positions: Indices) -> Floats:
    chains, draws, levels, columns = positions
    numbers = chains[:, None] * _sample_sizes(fit)["draw"] + draws
    places = levels[:, None] * len(block.columns) + own[columns]
    return _read_only(gather_effects(fit.sampled, {block.key: places.ravel()}, numbers.ravel())[block.key])


def _effects(fit: Posterior, taken: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an array for each group and predictor, and their coordinates."""
    pieces: dict[str, list[tuple[Block, Indices]]] = {}
    for block in fit.design.blocks:
        stems = np.array([effect_stem(block, naming) for naming, _ in block.columns])
        for stem in dict.fromkeys(stems.tolist()):
            pieces.setdefault(_safe(stem), []).append((block, np.flatnonzero(stems == stem)))
    arrays: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for stem, own in pieces.items():
        block, columns = own[0]
        group = _safe(block.name) + ("_level" if block.name in taken or block.name in pieces else "")
        labels = {group: list(block.levels), f"{stem}_coef": [owner.columns[i][1] for owner, at in own for i in at]}
        sizes = _sample_sizes(fit) | {name: len(values) for name, values in labels.items()}
        if len(own) == 1 and block.key in fit.sampled.stored and len(columns) == len(block.columns):
            arrays[stem] = xarray.Variable(list(sizes), _read_only(by_chain(fit, fit.sampled.stored[block.key])))
        else:
            arrays[stem] = _lazy(sizes, partial(_read_side_by_side, fit, own))
        coords |= labels
    return arrays, coords


def _read_side_by_side(fit: Posterior, own: list[tuple[Block, Indices]], *positions: Indices) -> Floats:
    """Read and join the effects that several terms give to one group, as `(1|g) + (0 + x|g)` do."""
    *others, columns = positions
    if len(own) == 1:
        return _read_effects(fit, *own[0], *positions)
    shape = [*map(len, others), -1]
    pieces = [_read_effects(fit, block, at, *others, np.arange(len(at))).reshape(shape) for block, at in own]
    return np.concatenate(pieces, axis=-1)[..., columns]


def _read_only(array: Floats) -> Floats:
    """Return a view that cannot be written to, since the `DataTree` shares the fit's memory."""
    view = array.view()
    view.flags.writeable = False
    return view


def _parameters(fit: Posterior, columns: dict[str, Floats]) -> dict[str, Any]:
    """Return a variable for each number, except that a vector which the summary leaves out is one array."""
    found: dict[str, Any] = {name: (SAMPLE, _read_only(by_chain(fit, column))) for name, column in columns.items()}
    for parameter in fit.design.parameters:
        stems = {re.sub(r"\[\d+\]$", "", name) for name in parameter.names}
        is_latent = not parameter.section and not parameter.elements and len(parameter.names) > 1
        if is_latent and len(stems) == 1 and set(parameter.names) <= set(found):
            stem, numbers = stems.pop(), [int(name[:-1].rpartition("[")[2]) for name in parameter.names]
            vector = np.stack([found.pop(name)[1] for name in parameter.names], axis=-1)
            found[stem] = xarray.DataArray(vector, {f"{stem}_index": numbers}, [*SAMPLE, f"{stem}_index"])
    return {_safe(name): array for name, array in found.items()}


def _outcome(fit: Posterior, response: Response) -> tuple[str, xarray.DataArray]:
    observed, name = fit.design.rows.observed[response.name], _safe(response_label(response))
    if name in RESERVED:
        name += "_response"
    rows = "obs" if len(observed.frame) == len(fit.design.frame) else f"{name}_obs"
    coords: dict[str, Any] = {rows: _row_labels(fit)[observed.positions]}
    if np.asarray(observed.y).ndim == 2:
        coords[f"{name}_category"] = list(response.family.categories)
    dtype = float if np.isnan(np.asarray(observed.y)).any() else _dtype(response)
    return name, xarray.DataArray(np.array(observed.y, dtype), coords, list(coords))


def _dtype(response: Response) -> type:
    return np.int64 if response.family.support.is_whole or response.family.kind == "category" else float


def _row_labels(fit: Posterior) -> np.ndarray:
    """The data's index, or positions in the data where that does not tell rows apart."""
    frame = fit.design.frame
    index = frame.scope.data.index[frame.rows]
    return index.to_numpy() if index.is_unique and index.nlevels == 1 else frame.rows


def _one_response(joint: _Once, rows: Indices | slice, columns: slice, dtype: type) -> Floats:
    drawn = joint().to_numpy().reshape(*joint().shape[:3], -1)[:, :, rows, columns]
    if dtype is not float and not (np.abs(drawn) < 2.0**63).all():
        raise PhyloformulaError(
            "Some simulated counts are undefined or too large for whole numbers. Narrow the priors, or use "
            "fit.posterior_predict(), which gives them as floats."
        )
    return drawn.astype(dtype, copy=False)


def _data_groups(fit: Posterior, sample: dict[str, Any]) -> dict[str, xarray.Dataset]:
    outcomes = dict(_outcome(fit, response) for response in fit.design.responses)
    observed = xarray.Dataset(outcomes)
    seed = fit.sampled.settings.seed if fit.sampled.settings else None
    # One call makes all the responses, so that their residuals are correlated as the model says and no more.
    joint = _Once(partial(posterior_predict, fit, seed=seed or 0))
    rows = np.unique(np.concatenate([encoded.positions for encoded in fit.design.rows.observed.values()]))
    labels = {"obs": _row_labels(fit)[rows]}
    replicates, margins, start = {}, {}, 0
    for (name, outcome), response in zip(outcomes.items(), fit.design.responses, strict=True):
        encoded = fit.design.rows.observed[response.name]
        columns = slice(start, start + math.prod(outcome.shape[1:]))
        start = columns.stop
        own = slice(None) if len(encoded.positions) == len(rows) else np.searchsorted(rows, encoded.positions)
        sizes = {str(dim): size for dim, size in outcome.sizes.items()}
        dtype = _dtype(response)
        replicates[name] = _made_once(fit, sizes, partial(_one_response, joint, own, columns, dtype), dtype)
        if len(outcomes) > 1:
            make = partial(log_lik, fit, resp=response_label(response))
            margins[name] = _made_once(fit, {str(outcome.dims[0]): len(outcome)}, make)
            labels[str(outcome.dims[0])] = outcome[outcome.dims[0]].to_numpy()
    pointwise = _made_once(fit, {"obs": len(rows)}, partial(log_lik, fit))
    return {
        "observed_data": observed,
        # ArviZ's `loo` needs a lone variable, and its `loo_pit` looks up each response, which a coordinate satisfies.
        "log_likelihood": xarray.Dataset({"_".join(outcomes): pointwise}, sample | labels | margins),
        "posterior_predictive": xarray.Dataset(replicates, sample | dict(observed.coords)),
    }


def inference_data(fit: Posterior) -> xarray.DataTree:
    catalogue = Catalogue(fit)
    sample = {name: np.arange(size) for name, size in _sample_sizes(fit).items()}
    parameters = _parameters(fit, catalogue.scalars)
    effects, coords = _effects(fit, {*parameters, *RESERVED})
    statistics = {
        STATISTICS.get(name, name): (SAMPLE, _read_only(values)) for name, values in fit.sampled.statistics.items()
    }
    densities = {
        _safe(parameter.key): _made_once(fit, {}, partial(log_prior, fit, parameter))
        for parameter in parameters_with_priors(fit)
    }
    groups = {
        "posterior": xarray.Dataset(parameters | effects, sample | coords),
        "sample_stats": xarray.Dataset(statistics, sample),
        **_data_groups(fit, sample),
        "log_prior": xarray.Dataset(densities, sample),
        "prior": xarray.Dataset(_parameters(fit, catalogue.priors), sample),
    }
    return xarray.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})
