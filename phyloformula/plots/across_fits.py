"""One parameter's estimates in several fits, a fit to a row."""

import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.plots import canvas
from phyloformula.plots.intervals import Intervals, describe, draw_intervals, mark_reference
from phyloformula.plots.parameters import CURE, Names, chosen_parameters
from phyloformula.posterior.arguments import as_names
from phyloformula.posterior.posterior import Posterior
from phyloformula.summaries.variables import Catalogue

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_COLUMNS = 5
BELOW = 0.3  # rows


class Entry(NamedTuple):
    """A fit and its place in the picture."""

    key: Hashable
    fit: Posterior
    row: tuple[Hashable, ...]
    panel: Hashable | None


def _parameters(entries: list[Entry], variable: Names, regex: bool) -> list[list[str]]:
    """Return each fit's parameters. A name need only be in one of the fits."""
    found: list[list[str]] = [[] for _ in entries]
    for wanted in [None] if variable is None else as_names("variable", variable):
        errors = []
        for own, entry in zip(found, entries, strict=True):
            try:
                own += chosen_parameters(entry.fit, wanted, regex)
            except PhyloformulaError as error:
                errors.append(error)
        if len(errors) == len(entries):
            raise errors[0]
    if not any(found):
        raise PhyloformulaError("`variable` is empty. Name at least one parameter, or leave it out.")
    return found


def _numbers(argument: str, given: Any, keys: list[Any], shape: tuple[int, ...]) -> dict[Any, Floats]:
    """Check a mapping from some of `keys` to a number or to a pair."""
    try:
        found = {key: np.array(value, float).reshape(shape) for key, value in given.items()}
    except (AttributeError, TypeError, ValueError):
        what = "a (lower, upper) pair" if shape else "a number"
        raise PhyloformulaError(f"`{argument}` must be a dict with {what} for keys such as {keys[0]!r}.") from None
    if unknown := [key for key in found if key not in keys]:
        raise PhyloformulaError(
            f"`{argument}` has the key {unknown[0]!r}. Choose from {listing(map(repr, keys), quote=False)}."
        )
    return found


def _draw_panel(
    ax: "Axes", intervals: list[Intervals], places: Floats, beside: list[Floats | None], reference: Floats | None
) -> None:
    joined = Intervals(*map(np.concatenate, zip(*intervals, strict=True)))
    draw_intervals(ax, joined, places)
    if others := [ends for ends in beside if ends is not None]:
        below = places[[ends is not None for ends in beside], None] + BELOW
        canvas.lines(ax, others, below, color=canvas.GREY, linewidth=1, gid="beside")
    if reference is not None or joined.outer.min() < 0 < joined.outer.max():
        mark_reference(ax, 0 if reference is None else float(reference))


def plot_across(
    entries: list[Entry],
    variable: Names,
    regex: bool,
    reference: Any,
    beside: Any,
    estimator: tuple[float, bool, bool],
    ax: Any,
) -> "Figure":
    """Draw `Fits.plot_estimates`, which describes the arguments. `estimator` is `prob`, `robust` and `hdi`."""
    panels: dict[tuple[str, Hashable], list[Entry]] = {}
    for entry, own in zip(entries, _parameters(entries, variable, regex), strict=True):
        for name in dict.fromkeys(own):
            panels.setdefault((name, entry.panel), []).append(entry)
    names = list(dict.fromkeys(name for name, _ in panels))
    if beside is not None and len(names) > 1:
        raise PhyloformulaError(f"`beside` is for one parameter, but {listing(names)} are drawn. {CURE}")
    others = _numbers("beside", {} if beside is None else beside, [entry.key for entry in entries], (2,))
    titles = {(name, part): name if part is None else part for name, part in panels}
    if not isinstance(reference, Mapping):
        reference = {} if reference is None else dict.fromkeys(titles.values(), reference)
    references = _numbers("reference", reference, list(titles.values()), ())
    rows = {row: place for place, row in enumerate(dict.fromkeys(entry.row for entry in entries))}
    labels, columns = [", ".join(map(str, row)) for row in rows], min(len(panels), MOST_COLUMNS)
    figure, axes = canvas.panels(len(panels), ax, CURE, columns=columns)
    if ax is None:
        height = canvas.rows_height(len(rows)) * math.ceil(len(panels) / columns)
        figure.set_size_inches(canvas.labels_width(labels) + max(4, 2.3 * columns), height)
    for number, (name, part) in enumerate(sorted(panels, key=lambda panel_key: names.index(panel_key[0]))):
        panel, members = axes[number], panels[name, part]
        intervals = [Intervals.of(Catalogue(member.fit).draws([name]), *estimator) for member in members]
        places = np.array([rows[member.row] for member in members], float)
        _draw_panel(
            panel, intervals, places, [others.get(member.key) for member in members], references.get(titles[name, part])
        )
        canvas.label_rows(panel, labels)
        panel.tick_params(labelleft=ax is not None or not number % columns)
        canvas.caption(panel, x=f"{name}\n{describe(*estimator)}", title=None if part is None else str(part))
    return figure
