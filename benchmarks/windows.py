"""A million rolling windows, beside polars-ds, which gives no standard errors."""

import polars as pl
import polars_ds as pds

import betahat as bh
from benchmarks.problems import arrays, columns, formula
from benchmarks.timing import race, race_header


def main():
    race_header()
    for count, floor in ((1, "5×"), (3, "5×"), (10, "3×")):
        data = pl.DataFrame(columns(*arrays(1_000_000, count)))
        theirs = pds.rolling_lin_reg(*data.columns[:-1], target="y", window_size=250, add_bias=True)
        race(
            f"Windows of 250 rows, 1M×{count}",
            lambda data=data, count=count: bh.rolling(formula(count), data, 250),
            "polars-ds",
            lambda data=data, theirs=theirs: data.select(theirs),
            floor,
            "15×",
        )
