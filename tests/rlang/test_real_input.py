import datetime
import decimal
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import phyloformula as pf
from tests.rlang.data import DATA, matrix

FORMULA = "y ~ xna + factor(k) + I(i^3) + ana * l + fruit + (1|k)"
PLAIN = DATA[["y", "xna", "k", "i", "ana", "l", "fruit"]].assign(l=DATA["l"].astype(object).mask(DATA.index == 3))
FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "object with pd.NA": lambda d: d.convert_dtypes().astype(object),
    "small integers": lambda d: d.astype({"k": "uint8", "i": "int32"}),
    "codes as floats": lambda d: d.astype({"k": "float32"}),
    "decimal": lambda d: d.assign(k=[decimal.Decimal(f"{k}.0") for k in d["k"]]),
    "categorical": lambda d: d.astype({"k": "category", "ana": "category"}),
    "sparse": lambda d: d.astype({"xna": "Sparse[float]", "k": "Sparse[int]"}),
    "repeated index": lambda d: d.set_axis(["same"] * len(d)),
    "reversed index": lambda d: d.set_axis(d.index[::-1]),
    "two-level index": lambda d: d.set_index(["k", "fruit"], drop=False),
    "other columns": lambda d: d.assign(lists=[[1]] * len(d)).join(pd.DataFrame({0: 1j}, d.index)),
    "dict": lambda d: d.to_dict("list"),
    "arrow table": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "lazy polars": lambda d: pl.from_pandas(d).lazy(),
    "polars categorical": lambda d: pl.from_pandas(d).cast({"fruit": pl.Categorical}),
}


def one_column(values, term="x"):
    return matrix(f"y ~ {term}", pd.DataFrame({"x": values}).assign(y=1.0)).iloc[:, 1:]


@pytest.mark.parametrize("form", FORMS)
def test_the_type_of_a_column_changes_nothing(form):
    model, expected = pf.Model(FORMULA, FORMS[form](PLAIN)), pf.Model(FORMULA, PLAIN)
    assert list(model.design_matrix()) == list(expected.design_matrix())
    assert_array_equal(model.design_matrix(), expected.design_matrix())
    assert model.design.blocks[0].levels == ("2", "5", "10")


def test_declared_orders_of_levels_are_kept():
    values = pd.Categorical(["b", "c", "a"], ["c", "a", "b"])
    assert list(one_column(values)) == list(one_column(pd.arrays.ArrowExtensionArray(pa.array(values)))) == ["xa", "xb"]
    assert (
        list(matrix("y ~ x", pl.DataFrame({"y": [1, 2], "x": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))})))[1]
        == "x.L"
    )


DAYS = [datetime.date(1970, 1, 11), None, datetime.date(2020, 1, 1)]


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS).tz_localize("UTC").tz_convert("Asia/Tokyo"),
        pd.array(DAYS, "date32[pyarrow]"),
        pd.array(pd.to_datetime(DAYS), "timestamp[us][pyarrow]"),
    ],
)
def test_dates_are_days_in_arithmetic_and_dates_as_levels(dates):
    assert one_column(dates)["x"].tolist() == [10, 18262]
    assert list(one_column(dates, "factor(x)")) == ["factorx2020M01M01"]
    assert one_column(dates, "I(x > '1999-12-31')").iloc[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("day", ["2020-01-06", "2020/01/06", "2020-1-6", "2020-01-06 00:00"])
def test_text_beside_dates_is_a_date_in_their_time_zone(zone, day):
    dates = pd.date_range("2020-01-05", periods=3, tz=zone)
    columns = one_column(dates, f"I(x >= '{day}') + I('{day}' == x) + I(x %in% '{day}')")
    assert columns.T.to_numpy().tolist() == [[0, 1, 1], [0, 1, 0], [0, 1, 0]]
    with pytest.raises(pf.PhyloformulaError, match="year first"):
        one_column(dates, "I(x > '06/01/2020')")


def test_both_spellings_of_an_accent_are_equal():
    assert one_column(["e\u0301", "e"], "I(x == 'é') + I(x %in% 'é')").T.to_numpy().tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("codes", [[7, 10], [7.0, 10.0], ["7", "10"], pd.array([7, 10]), pd.Categorical([7.0, 10.0])])
def test_integer_species_codes_match_tips(codes):
    data = pd.DataFrame({"sp": codes, "y": [1, 2]})
    model = pf.Model("y ~ (1|gr(sp, cov=A))", data, "poisson", data2={"A": "(10:1,7:2);"})
    assert set(model.design.blocks[0].levels) == {"7", "10"}


@pytest.mark.parametrize(
    "table",
    [lambda columns: pd.DataFrame(columns, dtype="Int64"), pa.table, pl.DataFrame],
    ids=["pandas", "arrow", "polars"],
)
def test_long_codes_stay_distinct_beside_a_missing_one(table):
    data = table({"g": [2**60, 2**60 + 1, None], "y": [1, 2, 3]})
    assert pf.Model("y ~ (1|g)", data, "poisson").design.blocks[0].levels == (str(2**60), str(2**60 + 1))


@pytest.mark.parametrize("stored", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_accented_and_odd_names(stored, typed):
    data = DATA.rename(columns={"x": unicodedata.normalize(stored, "größe"), "z": "log mass (g)", "w": "体重"})
    X = matrix(unicodedata.normalize(typed, "y ~ größe + `log mass (g)` + 体重"), data)
    assert_array_equal(X, matrix("y ~ x + z + w"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5"], "'1,5'.*decimal"),
        (["1", "2", "n/a"], "look like numbers"),
        ([1.5, "2"], "look like numbers"),
        ([[1], [2]], "single real numbers"),
        ([1j, 2j], "single real numbers"),
        ([1, np.inf], "infinite in row 1"),
        ([None, None], "Every row"),
    ],
)
def test_bad_columns_are_named(values, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        one_column(values)


def test_numbers_may_be_declared_categories():
    assert list(one_column(pd.Categorical(["1,5", "2,5"]))) == ["x25"]
    assert list(one_column(["1,5", "2,5"], "factor(x)")) == ["factorx25"]


def test_a_variable_in_the_index_is_pointed_out():
    with pytest.raises(pf.PhyloformulaError, match="reset_index"):
        pf.Model("y ~ (1|a)", DATA.set_index("a"))


def test_a_model_keeps_the_data_that_it_was_given():
    numbers = np.arange(8.0).reshape(4, 2)
    data = pd.DataFrame(numbers, columns=["y", "x"], copy=False)
    model = pf.Model("y ~ x", data)
    numbers[:] = 0
    del data["x"]
    assert model.design_matrix()["x"].tolist() == model.data["x"].tolist() == [1, 3, 5, 7]


PAST_THE_LIMITS = """
import resource, sys
import numpy as np, pandas as pd, phyloformula as pf

data = pd.DataFrame({"y": np.arange(1e5), "x": np.arange(1e5), "id": [f"s{i}" for i in range(100_000)]})
data["g"] = data["id"].str[-3:] + "g"
star = pf.read_tree("(" + ",".join(f"t{i}:1" for i in range(20_000)) + ");")
with open(sys.argv[1], "wb") as file:
    file.truncate(2**32)
many = "(" + "+".join(f"x{i}" for i in range(12)) + ")^12"
pf.Model("y ~ x", data)
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
formulas = [
    "x + " * 30_000 + "x", "(" * 500 + "x" + ")" * 500, "-" * 5000 + "x", "x" + "^2" * 5000, "x" + "[1]" * 5000,
    "*".join(f"x{i}" for i in range(40)), "+".join([many] * 1000), "id", "ordered(id)", "C(id, contr.sum)",
    "g:factor(x %% 100)", "g * x * log(x + 1)", "poly(x, 4000, raw = TRUE)", "bs(x, df = 4000)",
    "cut(x, 1e9)", "I(1:1e12)",
]
attempts = [lambda text=text: pf.Model("y ~ " + text, data) for text in formulas] + [
    lambda: pf.read_tree("(" + "a," * 5_000_000 + "a);"),
    lambda: pf.read_tree("(" * 5_000_000),
    lambda: pf.read_trees(sys.argv[1]),
    lambda: pf.vcv(star).to_pandas(),
    lambda: pf.Model("y ~ (1|gr(id, cov=A))", data, data2={"A": np.broadcast_to(0.0, (20_000, 20_000))}),
    star.to_text,
]
for attempt in attempts:
    try:
        print("accepted", attempt())
    except pf.PhyloformulaError as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_input_past_each_limit_is_refused_within_half_a_gigabyte(tmp_path):
    run = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS, tmp_path / "huge"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert ["the limit of" in line for line in run.stdout.splitlines()] == [True] * 22, run.stdout


def test_logical_values_match_levels_that_are_numbers():
    data = pd.DataFrame({"y": [1.0, 2, 4, 3], "x": [-1, 1, 2, -2]})
    model = pf.Model('y ~ factor(x > 0, levels = 0:1, labels = c("low", "high"))', data)
    assert model.nobs == 4 and any(name.endswith("high") for name in model.priors["coef"])
