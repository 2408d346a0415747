"""Slopes and splines. marginaleffects needs an older Polars, so it runs from the folder that MARGINALEFFECTS names."""

import os
import subprocess
import sys

import pandas as pd

import betahat as bh
from benchmarks.problems import arrays, columns
from benchmarks.timing import duration, header, ratio, row, seconds

CURVED = "y ~ x1*x2 + x3 + I(x3**2) + x4 + x0"
MARGINALEFFECTS = f"""
import time, numpy as np, pandas as pd, statsmodels.formula.api as smf, marginaleffects
data = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 6)), columns=["y", "x1", "x2", "x3", "x4", "x0"])
fit, times = smf.ols({CURVED!r}, data).fit(), []
for _ in range(4):
    start = time.perf_counter(); marginaleffects.avg_slopes(fit); times.append(time.perf_counter() - start)
print(np.median(times[1:]))
"""


def main():
    import statsmodels.formula.api as smf

    header("Work", "betahat", "Peer", "Peer's time", "Speed-up", "Floor", "Aim")
    if folder := os.environ.get("MARGINALEFFECTS"):
        ours = seconds(bh.ols(CURVED, pd.DataFrame(columns(*arrays(100_000, 5)))).slopes)
        command, environment = [sys.executable, "-c", MARGINALEFFECTS], os.environ | {"PYTHONPATH": folder}
        theirs = float(subprocess.check_output(command, env=environment, text=True))
        work = "`slopes()` of 5 predictors, 100,000 rows"
        row(work, duration(ours), "marginaleffects", duration(theirs), ratio(theirs, ours), "30×", "100×")
    data, splines = pd.DataFrame(columns(*arrays(1_000_000, 3))), "y ~ bs(x1, df=5) + bs(x2, df=5) + bs(x0, df=5)"
    ours, theirs = (
        seconds(call) for call in (lambda: bh.ols(splines, data).se, lambda: smf.ols(splines, data).fit().bse)
    )
    row(
        "Three splines, a million rows",
        duration(ours),
        "statsmodels",
        duration(theirs),
        ratio(theirs, ours),
        "10×",
        "30×",
    )
