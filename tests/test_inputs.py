"""Every container, type and layout gives one answer, and bad input gets a clear error."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import SMALL, assert_promise, assert_same_fit, exact_fit
from scipy import sparse

import betahat as bh

rng = np.random.default_rng(0)
X = rng.integers(-50, 50, (700, 7)).astype(float)
Y = X @ rng.normal(size=7) + rng.normal(size=700) * 30
EXACT = exact_fit([np.ones(700), *X.T], Y)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


class Tensor:
    """Viewable by NumPy only once detached, as a tensor that tracks gradients is."""

    def __init__(self, values, tracked=True):
        self.values, self.tracked, self.ndim = values, tracked, values.ndim

    def detach(self):
        return Tensor(self.values, tracked=False)

    def __array__(self, dtype=None, copy=None):
        if self.tracked:
            raise RuntimeError("detach first")
        return self.values


LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(np.repeat(x, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "big-endian": lambda x: x.astype(">f8"),
    **{
        name: lambda x, name=name: x.astype(name) for name in ("int64", "int32", "int8", "float32", "float16", "object")
    },
    "Fortran float32": lambda x: np.asfortranarray(x, np.float32),
    "sparse rows": sparse.csr_matrix,
    "sparse entries": sparse.coo_array,
    "tensor": Tensor,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
}


@pytest.mark.usefixtures("every_engine")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays(layout):
    x = LAYOUTS[layout](X)
    fit = bh.ols(x, read_only(Y))
    assert_promise(fit, *EXACT)
    np.testing.assert_allclose(
        [fit.predict(x), fit.fitted, Y - fit.residuals], [EXACT[0][0] + X @ EXACT[0][1:]] * 3, atol=1e-9
    )


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 9, 13, 37, 70])
@pytest.mark.parametrize("rows", [255, 256, 257, 1000])
def test_every_tile_shape_agrees_with_lapack(bulk, width, rows):
    x, y = rng.normal(size=(rows, width)), rng.normal(size=(rows, 5))
    x[rng.integers(0, rows, 3), -1] = np.nan
    kept = ~np.isnan(x[:, -1])
    expected = np.linalg.lstsq(np.column_stack((np.ones(rows), x))[kept], y[kept])[0]
    np.testing.assert_allclose(bh.ols(x, y).coef, expected, atol=1e-12)


TABLES = {
    "records": lambda d: pd.DataFrame(d).to_dict("records"),
    "structured": lambda d: pd.DataFrame(d).to_records(index=False),
    "pandas": pd.DataFrame,
    "pandas nullable": lambda d: pd.DataFrame(d).convert_dtypes(),
    "pandas on arrow": lambda d: pd.DataFrame(d).convert_dtypes(dtype_backend="pyarrow"),
    "pandas category": lambda d: pd.DataFrame(d).astype({"g": "category"}),
    "polars": pl.DataFrame,
    "polars category": lambda d: pl.DataFrame(d).cast({"g": pl.Categorical}),
    "polars lazy": lambda d: pl.DataFrame(d).lazy(),
    "arrow": pa.table,
}
GAPS = {"x": [1, 2, None, 4, 5, 6, 7, 8, 9, 3], "y": [2.0, 1, 4, 3.5, 7, 5, 8, 9, 1, 6], "g": [*"bbaab", None, *"abab"]}
GAPS["flag"] = [True, False, True, True, False, False, True, False, True, None]


@pytest.mark.parametrize("table", TABLES)
def test_tables(table):
    fit, plain = bh.ols("y ~ x + g + flag", TABLES[table](GAPS)), bh.ols("y ~ x + g + flag", GAPS)
    assert_same_fit(fit, plain)
    assert fit.names == ["Intercept", "x", "g[b]", "flag[True]"]
    assert list(np.flatnonzero(np.isnan(fit.residuals))) == [2, 5, 9]
    assert isinstance(fit.tidy(), pd.DataFrame if table.startswith("pandas") else pl.DataFrame)
    assert "7 rows used; 3 left out for missing values (x: 1, g: 1, flag: 1)" in str(fit)


DAYS = [datetime.date(2024, 2, 25) + datetime.timedelta(day) for day in range(8)]


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        np.array(DAYS, "M8[D]"),
        pd.to_datetime(pd.Series(DAYS)),
        pd.to_datetime(pd.Series(DAYS), utc=True),
        pl.Series(DAYS),
        pd.Series(DAYS),
    ],
)
def test_a_date_is_one_predictor_in_days(dates):
    fit = bh.ols("y ~ day", {"day": dates, "y": SMALL["y"]})
    assert fit.coef[1] == pytest.approx(13 / 12, rel=1e-14)
    assert fit.predict({"day": ["2024-03-04"]}) == pytest.approx(9 * 13 / 12)


def test_decimals_and_masked_values():
    y = [decimal.Decimal(value) for value in SMALL["y"]]
    assert_same_fit(bh.ols(np.ma.masked_equal(SMALL["x"], 8), y), bh.ols(SMALL["x"][:7], SMALL["y"][:7]))


def test_pandas_tables_keep_the_index():
    frame = pd.DataFrame(SMALL, index=list("stuvwxyz"))
    fit = bh.ols("y ~ x", frame)
    assert list(fit.augment().index) == list("stuvwxyz")
    assert list(fit.predict_interval(frame.iloc[2:4]).index) == ["u", "v"]


@pytest.mark.parametrize("new", [10, [10], np.array([[10]]), {"X": 10}, pd.Series({"x": 10, "other": 1}), [{"x": 10}]])
def test_forms_of_a_new_row(new):
    assert bh.ols("y ~ x", SMALL).predict(new) == pytest.approx([130 / 12])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bh.ols("y ~ xx", SMALL), "no column 'xx'. Did you mean 'x'"),
        (lambda: bh.ols("y ~ x", {"x": [], "y": []}), "no rows"),
        (lambda: bh.ols("y ~ x", {"x": [None, 1], "y": [1, None]}), "None of the 2 rows"),
        (lambda: bh.ols("y ~ x", {"x": [1, 2, 3], "y": [1, 2]}), "differ in length"),
        (lambda: bh.ols(X, Y[:-1]), "differ in length"),
        (lambda: bh.ols(X, Y, weights=Y[:5] ** 2), "differ in length"),
        (lambda: bh.ols("y ~ x", SMALL, weights=-SMALL["z"]), "row 2, .* negative"),
        (lambda: bh.ols("y ~ x", SMALL, weights=0 * SMALL["z"]), "weight of zero"),
        (lambda: bh.ols("y ~ x", SMALL, frequency=SMALL["x"] / 2), "whole counts"),
        (lambda: bh.ols("y ~ x", SMALL | {"x": [1, 2, np.inf, 4, 5, 6, 7, 8]}), "row 3, 'x' is infinite"),
        (lambda: bh.ols("y ~ I(x > 2)", SMALL | {"x": [1, 2, np.inf, 4, 5, 6, 7, 8]}), "row 3, 'x' is infinite"),
        (lambda: bh.ols("y ~ log(z)", SMALL), r"row 1, log\(z\) is undefined"),
        (lambda: bh.ols("sqrt(y - 2) ~ x", SMALL), "row 2, sqrt"),
        (lambda: bh.ols("y ~ log(x)", SMALL).predict([3, -1]), "row 2, log"),
        (lambda: bh.ols("g ~ x", SMALL), "'g' must hold numbers"),
        (lambda: bh.ols("y ~ x", SMALL | {"x": [1, 2, "3o", 4, 5, 6, 7, 8]}), "row 3 holds '3o'"),
        (lambda: bh.ols("y ~ x", SMALL | {"x": SMALL["x"] * 1j}), "not a real number"),
        (lambda: bh.ols("y ~ g", SMALL | {"g": ["a"] * 8}), "'a' in every row"),
        (lambda: bh.ols("y ~ x", pd.DataFrame([[1, 2, 3]], columns=list("xxy"))), "more than one column"),
        (lambda: bh.ols("y ~ x", X), "named columns"),
        (lambda: bh.ols(X), "two arrays"),
        (lambda: bh.ols(np.ones((3, 3, 3)), [1, 2, 3]), "shape"),
        (lambda: bh.ols([[1, 2], [3]], [1, 2]), "cannot be read"),
        (lambda: bh.ols(X, Y).predict(X[:, :3]), "3 columns"),
        (lambda: bh.ols(X, Y).conf_int(95), "between 0 and 1"),
        (lambda: bh.ols(X, Y)["x9"], "no coefficient"),
        (lambda: bh.ols("y ~ z", SMALL, weights="x").predict_interval({"z": 1}), "each new row's weight"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call()


def test_more_columns_than_rows():
    fit = bh.ols(X[:4], Y[:4])
    assert (fit.rank, fit.df_resid) == (4, 0)
    assert np.isnan(fit.coef[4:]).all()
    np.testing.assert_allclose(fit.predict(X[:4]), Y[:4])


@pytest.mark.parametrize(
    "formula", ["y ~ id", "y ~ C(a):C(b):C(c)", "y ~ (a + b + c)^3:poly(y2, 30):poly(y3, 30):poly(y4, 30)"]
)
def test_an_exploding_design_is_refused_by_name(formula):
    data = {name: rng.integers(0, 100, 50_000) for name in ("y", "a", "b", "c", "y2", "y3", "y4")}
    with pytest.raises(bh.BetahatError, match=r"'id' has more than|largest term is"):
        bh.ols(formula, data | {"id": [f"row {n}" for n in range(50_000)]})


@pytest.mark.parametrize("container", [lambda frame: frame, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas])
def test_long_columns_in_pieces_with_gaps_and_a_rare_level(container):
    x, g = rng.normal(size=150_000), np.array(["a", "b"])[np.arange(150_000) % 2]
    g[77_777:77_780], x[::1000] = "c", np.nan
    data = {
        "x": x,
        "g": g,
        "h": np.roll(g != "a", 1).astype(str),
        "k": np.arange(150_000) % 50,
        "y": rng.normal(size=150_000),
    }
    frame = pl.DataFrame(data, nan_to_null=True)
    pieces = container(pl.concat([frame[:40_000], frame[40_000:]], rechunk=False))
    assert_same_fit(*(bh.ols("y ~ x*g + h", table, cluster="k", cov="CR1") for table in (pieces, data)))


@pytest.mark.parametrize("formula", [None, "y ~ a + b + c + d", "log(y) ~ a*b + c + d^2"])
def test_a_fit_copies_no_data(formula):
    columns = np.random.default_rng(1).uniform(1, 2, (5, 2_600_000))
    arguments = (columns[:4].T, columns[4]) if formula is None else (formula, dict(zip("abcdy", columns, strict=True)))
    bh.ols(*arguments)
    tracemalloc.start()
    bh.ols(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < columns.nbytes / 10


def test_a_named_index_serves_as_a_column_but_no_dot_takes_it():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(60) // 5, "year": np.arange(60) % 5, "x": rng.normal(size=60)})
    data["y"] = rng.normal(size=60)
    indexed, options = data.set_index(["firm", "year"]), {"unit": "firm", "time": "year", "weights": data.x.values**2}
    assert bh.ols("y ~ lag(x) | firm", indexed, **options).se == bh.ols("y ~ lag(x) | firm", data, **options).se
    assert bh.ols("y ~ .", indexed).names == bh.ols(indexed[["x"]], indexed.y).names == ["Intercept", "x"]


def test_batches_of_arrays():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 3)).astype(np.float32), rng.normal(size=(90, 2))
    for own in (y, y[:, 0]):
        fit = bh.ols(((x[at : at + 40], own[at : at + 40]) for at in range(0, 90, 40)), ridge=2.0)
        np.testing.assert_array_equal(fit.coef, bh.ols(x, own, ridge=2.0).coef)
    faults = {"first had 3": [(x, y), (x[:, :2], y)], "of float64": [(x, y), (1.0 * y[:, [0, 1, 1]], y)]}
    for cause, batches in (faults | {"batch 2": [(x, y), (x, y[1:])], "no rows": [], "two arrays": [1, 2]}).items():
        with pytest.raises(bh.BetahatError, match=cause):
            bh.ols(batches)


def test_a_word_of_a_long_name_is_enough_for_a_hint():
    with pytest.raises(bh.BetahatError, match=r"Did you mean 'Sale price \(\$\)'"):
        bh.ols("price ~ x", {"Sale price ($)": [1, 2], "x": [1, 3]})
