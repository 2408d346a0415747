"""The fit itself: arrays, frames and small loops."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression

import betahat as bh
from benchmarks.problems import arrays, columns, formula, names, normal_equations, polars_ds_report
from benchmarks.timing import duration, header, race, race_header, ratio, row, seconds

SHAPES = [  # rows, columns, floor, aim
    (10**7, 1, 4, 6),
    (7 * 10**6, 2, 4, 6),
    (4 * 10**6, 7, 4, 6),
    (2 * 10**6, 10, 4, 6),
    (2 * 10**6, 17, 4, 6),
    (700_000, 43, 3, 4),
    (200_000, 160, 2, 2.5),
    (60_000, 450, 1, 1.3),
    (30_000, 1000, 1, 1.3),
    (20_000, 2000, 1, 1.3),
]


def on_arrays(rows, width, floor, aim):
    x, y = arrays(rows, width)
    frame, design = pl.DataFrame(columns(x, y)), sm.add_constant(x)
    by_polars = seconds(lambda: frame.select(pds.lin_reg(*names(width), target="y", add_bias=True)))
    slow = [
        duration(seconds(work, least=1)) if width < 1000 else "-"
        for work in (lambda: sm.OLS(y, design).fit().bse, lambda: LinearRegression().fit(x, y))
    ]
    read = seconds(lambda: (x.ravel() @ x.ravel(), y @ y))
    for order in "CF":
        laid_out, ready = np.asarray(x, order=order), np.asarray(design, order=order)
        ours = seconds(lambda laid_out=laid_out: bh.ols(laid_out, y).se)
        by_numpy = seconds(lambda ready=ready: normal_equations(ready, y))
        tracemalloc.start()
        bh.ols(laid_out, y)
        allocated = tracemalloc.get_traced_memory()[1] / (x.nbytes + y.nbytes)
        tracemalloc.stop()
        times = map(duration, (ours, by_polars, by_numpy))
        row(
            f"{rows:,}×{width}, {order}",
            *times,
            ratio(min(by_polars, by_numpy), ours),
            f"{floor}×",
            f"{aim}×",
            *slow,
            duration(read),
            f"{allocated:.2%}",
        )


def main():
    header(
        "Arrays, order",
        "betahat",
        "polars-ds",
        "Normal equations",
        "Speed-up",
        "Floor",
        "Aim",
        "statsmodels",
        "scikit-learn",
        "One read",
        "Allocated",
    )
    for shape in SHAPES:
        on_arrays(*shape)
    race_header()
    x, y = arrays(2 * 10**6, 10, condition=1e7)
    design = sm.add_constant(x)
    race(
        "2M×10, condition number 1e7",
        lambda: bh.ols(x, y).se,
        "`np.linalg.lstsq`",
        lambda: np.linalg.lstsq(design, y),
        "4×",
        "8×",
    )
    data = columns(*arrays(10**6, 10))
    in_polars = pl.DataFrame(data)
    for name, frame in (("pandas", pd.DataFrame(data)), ("Polars", in_polars)):
        ours = lambda frame=frame: bh.ols(formula(10), frame).tidy()  # noqa: E731
        race(
            f"Formula, {name}, 1M×10",
            ours,
            "polars-ds `lin_reg_report`",
            lambda: polars_ds_report(in_polars, 10),
            "5×",
            "8×",
        )
    small = pd.DataFrame(columns(*arrays(200, 3)))
    race(
        "Formula, 200×3, in a loop",
        lambda: bh.ols(formula(3), small).se,
        "statsmodels",
        lambda: smf.ols(formula(3), small).fit().bse,
        "5×",
        "15×",
    )
    x, y = arrays(200, 1)
    design = sm.add_constant(x)
    race(
        "Arrays, 200×1, in a loop",
        lambda: bh.ols(x, y).se,
        "statsmodels, constant ready-made",
        lambda: sm.OLS(y, design).fit().bse,
        "1×",
        "2×",
    )
