"""Whole processes, as most people meet the library: imports, any loading or compiling, one fit, and the exit."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.problems import arrays, columns, formula
from benchmarks.timing import duration, race, race_header

HOUSES = Path(__file__).parents[1] / "examples" / "houses.csv"
DATA = "import numpy as np; x = np.random.rand({rows}, 8); y = x[:, 0] + np.random.rand({rows})\n"
OURS = "import betahat as bh; fit = bh.ols(x, y); print(fit.coef, fit.se)"
POLARS_DS = (
    "import polars as pl, polars_ds as pds; frame = pl.DataFrame(x).with_columns(y=y); "
    "print(frame.select(pds.lin_reg(*frame.columns[:8], target='y', add_bias=True)))"
)
STATSMODELS = (
    "import pandas, statsmodels.formula.api as smf; print(smf.ols({!r}, pandas.read_csv({!r})).fit().summary())"
)


def python(*words, **environment):
    return lambda: subprocess.run(
        [sys.executable, *words], check=True, capture_output=True, env=os.environ | environment
    )


def scripts(empty):
    for rows, work, ours, environment, floor in (
        (250_000, "", OURS, {}, "1×"),
        (2_500_000, "", OURS, {}, "1×"),
        (250_000, ", just after installing", OURS, {"NUMBA_CACHE_DIR": empty}, "0.7×"),
        (250_000, ", printing the summary", OURS + "; print(fit)", {}, "-"),
    ):
        data = DATA.format(rows=rows)
        theirs = python("-c", data + POLARS_DS)
        race(f"A script, {rows:,}×8{work}", python("-c", data + ours, **environment), "polars-ds", theirs, floor, "2×")


def command(work, path, model, floor, aim):
    theirs = python("-c", STATSMODELS.format(model, str(path)))
    race(
        f"`betahat fit` with checks, {work}",
        python("-m", "betahat", "fit", path, model),
        "statsmodels",
        theirs,
        floor,
        aim,
    )


def main():
    race_header()
    with tempfile.TemporaryDirectory() as folder:
        scripts(folder)
        command("the six houses", HOUSES, "price ~ sq_ft", "2×", "2.5×")
        path, frame = Path(folder, "data.csv"), pl.DataFrame(columns(*arrays(10**6, 13)))
        frame = frame.with_columns(kind=pl.format("k{}", pl.int_range(pl.len()) * 31 % 7))
        for digits, work in ((None, "17 digits"), (3, "3 decimals")):
            frame.write_csv(path, float_precision=digits)
            command(f"CSV of 1M×13, {work}", path, formula(13), "3×", "5×")
        command("the same with a text factor", path, formula(13) + " + kind", "3×", "5×")
        start = time.perf_counter()
        python("-m", "betahat", "compile", NUMBA_CACHE_DIR=folder)()
        print(f"\nCompiling the kernels, which no fit waits for, takes {duration(time.perf_counter() - start)}.")
