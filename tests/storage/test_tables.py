import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.values import as_text, from_column
from phyloformula.storage.archive import Shelf
from phyloformula.storage.tables import read_table, write_table

DAYS = pd.to_datetime(["2020-01-01", None, "2020-07-01"])
COLUMNS = {
    "float": [0.1, np.nan, -np.inf],
    "float32": np.array([0.1, 2, 3], "float32"),
    "uint8": np.array([1, 2, 255], "uint8"),
    "bool": [True, False, True],
    "text": ["Å <b>\x00", None, "NA"],
    "string": pd.array(["", None, "nan"], "string"),
    "mixed": pd.array([1, "1", None], object),
    "Int64": pd.array([2**62 + 1, None, 3], "Int64"),
    "Float64": pd.array([0.1, None, np.inf], "Float64"),
    "boolean": pd.array([True, None, False], "boolean"),
    "ordered": pd.Categorical(["lo", None, "hi"], ["lo", "unused", "hi"], ordered=True),
    "codes": pd.Categorical([3, 1, 3], [3, 1]),
    "cut": pd.cut([0.5, 1.5, np.nan], [0, 1, np.inf]),
    "days": DAYS,
    "zoned": DAYS.tz_localize("Europe/Zurich"),
    "gaps": DAYS - DAYS[0],
    "months": DAYS.to_period("M"),
    "dates": [datetime.date(2020, 1, 1), None, datetime.date(1, 2, 3)],
    "decimal": [Decimal("0.10"), None, Decimal(3)],
    "arrow int": pd.array([1, None, 3], "int32[pyarrow]"),
    "arrow float": pd.array([0.1, None, 3], "double[pyarrow]"),
    "arrow date": pd.array([datetime.date(2020, 1, 1), None, None], "date32[pyarrow]"),
}
INDEXES = [
    pd.RangeIndex(5, 11, 2, name="row"),
    pd.Index(["a", "a", None], name="sp"),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["sp", None]),
    pd.CategoricalIndex(["b", "a", "b"], ["b", "a"]),
    DAYS,
]


def round_trip(table, needed=()):
    shelf = Shelf()
    return read_table(shelf, write_table(shelf, table, needed))


@pytest.mark.parametrize("index", INDEXES)
def test_types_and_index_are_kept(index):
    table = pd.DataFrame(COLUMNS).set_axis(index)
    pd.testing.assert_frame_equal(round_trip(table), table, check_exact=True)


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["b", None, "a"]),
        pa.array(["b", None, "a"], pa.large_string()),
        pa.array([Decimal("1.5"), None, Decimal(2)]),
        pa.array(["b", None, "a"]).dictionary_encode(),
    ],
)
def test_other_arrow_types_keep_their_values(array):
    table = pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(array)})
    assert list(as_text(from_column(round_trip(table, ["a"]).a))) == list(as_text(from_column(table.a)))


def test_arbitrary_objects_are_left_out_unless_needed():
    table = pd.DataFrame({"x": [1.0, 2.0], "shape": [object(), {}]})
    assert list(round_trip(table)) == ["x"]
    with pytest.raises(PhyloformulaError, match="'shape' holds values of type object"):
        round_trip(table, ["shape"])
