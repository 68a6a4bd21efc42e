"""`y | mi()` and `y | mi(se)`: responses with missing values or known errors."""

from phyloformula import ops
from phyloformula.columns.frame import Frame
from phyloformula.families.additions import Addition, register
from phyloformula.families.base import Given
from phyloformula.ops import Array, Floats
from phyloformula.rlang.nodes import Node
from phyloformula.terms.imputation import read_errors

ERRORS = "measurement_error"


@register
class Missing(Addition):
    """`mi()` leaves the distribution unchanged: it is that of the true values, which an `Imputation` supplies."""

    name, signature, order = "mi", ("sdy",), 2
    required, columns, is_needed_to_predict = 0, (), False

    @property
    def error(self) -> Node | None:
        node = self.arguments.get("sdy")
        return None if node is None or node.text in ("NA", "NULL") else node

    def read(self, frame: Frame, y: Floats | None) -> dict[str, Floats]:
        assert y is not None
        return {ERRORS: read_errors(self.error, frame, y)}


class AbsorbedError(Missing):
    """A normal true value and its normal error add up to a normal measurement. Predictions are of the true value."""

    def _measured(self, given: Given) -> Given:
        return given.with_value("sigma", ops.sqrt(ops.square(given["sigma"]) + given[ERRORS] ** 2))

    def log_density(self, y: Array, given: Given) -> Array:
        return self.inner.log_density(y, self._measured(given))

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return self.inner.normal_form(y, self._measured(given))
