"""Responses that are known only to lie in a range (`cens`), or that are seen only within one (`trunc`)."""

import numpy as np

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.errors import listing
from phyloformula.families import ranges
from phyloformula.families.additions import Addition, one_column, register
from phyloformula.families.base import Given
from phyloformula.ops import Array, Floats, Indices
from phyloformula.rlang.nodes import Argument, Call, Name, Node
from phyloformula.rlang.values import as_text, is_missing

LEFT, NONE, RIGHT, INTERVAL = -1, 0, 1, 2
WORDS = {"left": LEFT, "none": NONE, "right": RIGHT, "interval": INTERVAL}
CODES = {"FALSE": NONE, "TRUE": RIGHT} | {str(code): code for code in WORDS.values()}
# As in brms, any beginning of a word will do.
CODES |= {word[:length]: code for word, code in WORDS.items() for length in range(1, len(word) + 1)}


@register
class Truncation(Addition):
    """`trunc(lb, ub)`: the response is seen only from `lb` to `ub`, both included."""

    name, signature, required, order = "trunc", ("lb", "ub"), 0, 5
    columns = ("lb", "ub")

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        lb, ub = (
            one_column(self.arguments[name], frame, allow_infinite=True)
            if name in self.arguments
            else np.full(len(frame), end)
            for name, end in (("lb", -np.inf), ("ub", np.inf))
        )
        if (empty := ~(lb < ub)).any():
            raise self.variables[0].error(f"trunc() needs lb below ub. Correct {frame.describe(empty)}.")
        if y is not None and (outside := (y < lb) | (y > ub)).any():
            raise self.variables[0].error(
                f"The response is outside the bounds of trunc() in {frame.describe(outside)}. "
                "Widen the bounds, or remove those rows."
            )
        return {"trunc_lower": np.nextafter(lb, -np.inf), "trunc_upper": ub}

    def _bounds(self, given: Given) -> tuple[Floats, Floats]:
        return given["trunc_lower"], given["trunc_upper"]

    def adjust(self, given: Given) -> Given:
        return Given({**given.linear, **self.inner.for_truncation(*self._bounds(given), given)}, given.links)

    def log_density(self, y: Array, given: Given) -> Array:
        (lower, upper), given = self._bounds(given), self.adjust(given)
        density = self.inner.log_density(y, given) - self.inner.log_between(lower, upper, given)
        return ops.where((y <= lower) | (y > upper), -np.inf, density)

    def log_between(self, lower: Floats, upper: Floats, given: Given) -> Array:
        (least, most), given = self._bounds(given), self.adjust(given)
        inside = self.inner.log_between(np.maximum(lower, least), np.minimum(upper, most), given)
        return inside - self.inner.log_between(least, most, given)

    def mean(self, given: Given) -> Floats:
        return self.inner.mean_between(*self._bounds(given), self.adjust(given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return ranges.simulate_between(self.inner, *self._bounds(given), self.adjust(given), shape, rng)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return None


@register
class Censoring(Addition):
    """A censored row has Y <= y (left), Y > y (right) or y < Y <= y2 (interval). Predictions are not censored."""

    name, signature, order = "cens", ("x", "y2"), 7
    is_needed_to_predict = False

    @property
    def variables(self) -> list[Node]:
        # y2 may be missing in the rows that do not use it.
        ends = [Call(Name("is.na"), (Argument(None, self.arguments["y2"]),))] if "y2" in self.arguments else []
        return [self.arguments["x"], *ends]

    def _codes(self, frame: Frame) -> Indices:
        node = self.arguments["x"]
        texts = np.where(is_missing(frame[node]), "NA", as_text(frame[node]))
        if (unknown := ~np.isin(texts, list(CODES))).any():
            raise node.error(
                f"cens() needs {listing(WORDS)}, or -1, 0, 1, 2, or TRUE for right and FALSE for none, but {node} is "
                f"{listing(dict.fromkeys(texts[unknown]))} in {frame.describe(unknown)}. Recode it."
            )
        return np.array([CODES[text] for text in texts], dtype=np.int64)

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        if y is None:
            return {}
        node, codes = self.arguments["x"], self._codes(frame)
        is_interval, upper = codes == INTERVAL, np.where(codes == RIGHT, np.inf, y)
        if is_interval.any():
            if "y2" not in self.arguments:
                raise node.error(f"Interval censoring needs the upper ends, as in `y | cens({node}, y2)`.")
            upper = np.where(is_interval, one_column(self.arguments["y2"], frame, allow_infinite=True), upper)
        lower = np.where(codes == LEFT, -np.inf, y)
        if (empty := (codes != NONE) & ~(lower < upper)).any():
            raise node.error(
                f"Censoring needs a response, and an interval an upper end above it. Correct {frame.describe(empty)}."
            )
        self._refuse_impossible(frame, y, codes, lower, upper)
        return {"cens": codes.astype(float), "cens_lower": lower, "cens_upper": upper}

    def _refuse_impossible(self, frame: Frame, y: Floats, codes: Indices, lower: Floats, upper: Floats) -> None:
        data: dict[str, Floats] = {}
        inner = self.inner
        while isinstance(inner, Addition):
            data, inner = data | inner.read(frame, y), inner.inner
        top = np.minimum(data.get("trials", self.support.ub), data.get("trunc_upper", np.inf))
        is_at_floor = (upper <= np.nextafter(data.get("trunc_lower", -np.inf), np.inf)) & (not self.support.is_whole)
        if (impossible := (codes != NONE) & ((lower >= top) | (is_at_floor & (upper != self.support.lb)))).any():
            raise self.arguments["x"].error(
                f"No possible value lies beyond the censored response in {frame.describe(impossible)}. "
                "Mark those rows as not censored, or widen the bounds."
            )

    def log_density(self, y: Array, given: Given) -> Array:
        def compute(is_censored: int, rows: Indices) -> Array:
            some = given.at_rows(rows)
            if is_censored:
                return self.inner.log_between(some["cens_lower"], some["cens_upper"], some)
            return self.inner.log_density(ops.take(y, rows), some)

        return ops.by_rows(given["cens"] != NONE, compute)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return None if given["cens"].any() else self.inner.normal_form(y, given)
