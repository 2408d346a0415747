"""Queries, generators and shuffled frames."""

import tracemalloc

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from reference import assert_same_fit

import betahat as bh

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"k": rng.integers(0, 500, 3000), "x": rng.normal(size=3000), "g": rng.choice([*"abc"], 3000)})
FRAME["y"] = 3 * FRAME.x + rng.normal(size=3000)
KEYS = pd.DataFrame({"k": np.arange(500), "z": rng.normal(size=500)})
STREAMS = {
    "duckdb": lambda: duckdb.connect().from_df(FRAME),
    "duckdb result": lambda: duckdb.connect().from_df(FRAME).to_arrow_reader(100),
    "reader": lambda: pa.table(FRAME).to_reader(700),
    "dataset": lambda: pyarrow.dataset.dataset(pa.table(FRAME)),
    "scanner": lambda: pyarrow.dataset.dataset(pa.table(FRAME)).scanner(),
    "pandas frames": lambda: (FRAME[at : at + 999] for at in range(0, 3000, 999)),
    "polars frames": lambda: pl.from_pandas(FRAME).iter_slices(1000),
    "dicts": lambda: (FRAME[at : at + 999].to_dict("list") for at in range(0, 3000, 999)),
    "records": lambda: iter(FRAME.to_dict("records")),
}


@pytest.mark.usefixtures("every_engine", "no_copies")
@pytest.mark.parametrize("stream", STREAMS)
def test_streams_serve_every_pass(stream):
    fit, expected = (bh.ols("y ~ x + g", data, cov="HC3") for data in (STREAMS[stream](), FRAME))
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.residuals, expected.residuals, atol=1e-10)
    np.testing.assert_allclose(fit.predict(STREAMS[stream]()), expected.fitted, atol=1e-10)


def test_a_generator_takes_flat_memory():
    def peak(frames):
        tracemalloc.start()
        bh.ols("y ~ x", ({"x": rng.normal(size=100_000), "y": rng.normal(size=100_000)} for _ in range(frames)))
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(100) < 100 * 1_600_000 / 5


def test_streams_that_go_wrong():
    used = STREAMS["reader"]()
    bh.ols("y ~ x", used)
    late = iter([{"x": [None], "y": [1]}, {"x": [1, 2], "y": [3, 5]}])
    assert bh.ols("y ~ x", late).coef[1] == pytest.approx(2)
    for stream, message in (
        (used, "only once"),
        (iter([1, 2]), "should give frames"),
        (iter([{"x": [1], "y": [1]}, {"x": ["a"], "y": [1]}]), "first holds numbers, but then text"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            bh.ols("y ~ x", stream)


def joins():
    left, right, connection = pl.from_pandas(FRAME).lazy(), pl.from_pandas(KEYS).lazy(), duckdb.connect()
    return {
        "polars": left.join(right, on="k"),
        "polars unique": left.unique(),
        "duckdb": connection.from_df(FRAME).join(connection.from_df(KEYS), "k"),
        "dask": dd.from_pandas(FRAME, 3).merge(dd.from_pandas(KEYS, 3), on="k"),
    }


@pytest.mark.parametrize("copied", [True, False])
@pytest.mark.parametrize("query", joins())
def test_rows_in_no_order_serve_what_needs_none(query, copied, request):
    if not copied:
        request.getfixturevalue("no_copies")
    data = joins()[query]
    fit = bh.ols("y ~ x", data, cov="HC3")
    assert_same_fit(fit, bh.ols("y ~ x", FRAME, cov="HC3"))
    assert fit.check()["independence"].status == "unknown"
    assert bh.compare(bh.ols("y ~ 1", data), fit).p < 1e-9
    for ordered in (
        lambda: fit.residuals,
        lambda: fit.predict(data),
        lambda: bh.ols("y ~ x", data, cov="HAC"),
        lambda: bh.ols("y ~ x", data, weights=np.ones(3000)),
    ):
        with pytest.raises(bh.BetahatError, match=r"Sort the query.*or collect"):
            ordered()


@pytest.mark.usefixtures("no_copies")
def test_sorting_or_keeping_the_order_is_a_way_out():
    queries, expected = joins(), bh.ols("y ~ x", FRAME.sort_values("x")).residuals
    kept = pl.from_pandas(FRAME).lazy().sort("x").join(pl.from_pandas(KEYS).lazy(), on="k", maintain_order="left")
    for data in (queries["polars"].sort("x"), kept, queries["duckdb"].order("x"), queries["dask"].sort_values("x")):
        np.testing.assert_allclose(bh.ols("y ~ x", data).residuals, expected, atol=1e-10)


def test_x_and_y_from_one_merged_dask_frame_stay_paired():
    merged = joins()["dask"]
    assert bh.ols(merged[["x"]], merged["y"]).coef[1] == pytest.approx(bh.ols("y ~ x", FRAME).coef[1])
    with pytest.raises(bh.BetahatError, match="no fixed order"):
        bh.ols(merged[["x"]].to_dask_array(), merged["y"].to_dask_array())


def test_values_beside_a_dask_frame_keep_their_mask_and_index():
    parts = dd.from_pandas(FRAME, 3)
    assert bh.ols("y ~ x", parts, weights=np.ma.array(np.ones(3000), mask=FRAME.x > 0)).n == (FRAME.x <= 0).sum()
    assert_same_fit(bh.ols(parts[["x"]], FRAME.y), bh.ols("y ~ x", FRAME))
    with pytest.raises(bh.BetahatError, match="index of y differs"):
        bh.ols(parts[["x"]], FRAME.y[::-1])
