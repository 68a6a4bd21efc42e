"""Has arviz-plots draw in our own axes, so that pyplot does not hold the figure and `ax=` works."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from phyloformula.ops import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# We write all text ourselves, since labels must stay as they were typed.
BARE: Any = dict.fromkeys(["credible_interval", "point_estimate", "point_estimate_text", "title", "remove_axis"], False)


def _collection(ax: "Axes", data: Any, **aesthetics: Any) -> Any:
    import xarray
    from arviz_plots import PlotCollection

    targets = xarray.Dataset({"figure": np.array(ax.figure, object), "plot": np.array(ax, object)})
    return PlotCollection(data, xarray.DataTree(targets), backend="matplotlib", **aesthetics)


def _dataset(rows: Floats) -> Any:
    import xarray

    coords = {"chain": np.arange(rows.shape[0]), "draw": 1 + np.arange(rows.shape[1])}
    return xarray.Dataset({"value": (("chain", "draw"), rows)}, coords)


def draw_distributions(ax: "Axes", rows: Floats, kind: Literal["kde", "ecdf"], **style: Any) -> None:
    """Draw a line for each row's distribution."""
    from arviz_plots import plot_dist

    data = _dataset(rows)
    collection = _collection(ax, data, aes={"overlay": ["chain"]})
    plot_dist(data, sample_dims=["draw"], kind=kind, plot_collection=collection, visuals=BARE | {"dist": style})


def draw_traces(ax: "Axes", chains: Floats, is_divergent: np.ndarray | None, colours: list[Any], **style: Any) -> None:
    """Draw a line for each chain, and a tick at each divergence."""
    import xarray
    from arviz_plots import plot_trace
    from matplotlib.colors import to_hex

    data = _dataset(chains)
    groups = {"posterior": data}
    if is_divergent is not None:
        groups["sample_stats"] = _dataset(is_divergent.astype(bool)).rename(value="diverging")
    collection = _collection(ax, data, aes={"color": ["chain"]}, color=[to_hex(colour) for colour in colours])
    visuals: Any = {"trace": style, "title": False, "xlabel": False, "ticklabels": False}
    plot_trace(xarray.DataTree.from_dict(groups), plot_collection=collection, visuals=visuals)
