"""How time and memory grow with ten times the rows, columns, levels or groups."""

import tracemalloc
from functools import partial

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.timing import duration, header, row, seconds

USUAL = {"rows": 200_000, "columns": 4, "levels": 20, "groups": 1000}
WORK = {
    "Fixed effects, clustered": lambda data, xs: bh.ols(f"y ~ {xs} | group + g", data, cluster="group"),
    "A factor, and checks": lambda data, xs: bh.ols(f"y ~ {xs} + g", data).check().next_step,
    "A lag in a panel": lambda data, xs: bh.ols(f"y ~ {xs} + lag(x0)", data, unit="group", time="t", cov="HAC"),
    "A spline, and slopes": lambda data, xs: bh.ols(f"y ~ {xs} + ns(t, 4) + g", data).slopes(),
    "ANOVA and contrasts": lambda data, xs: [(fit := bh.ols(f"y ~ {xs} + g", data)).anova(3), fit.contrasts("g")],
    "Ten-fold validation": lambda data, xs: bh.ols(f"y ~ {xs} + g", data).cross_validate(),
    "Ridge, its penalty chosen": lambda data, xs: bh.ols(f"y ~ {xs} + g", data, ridge="auto"),
    "`auto`": lambda data, xs: bh.auto("y", data),
    "Windows of 100 rows": lambda data, xs: bh.rolling(f"y ~ {xs}", data, 100, by="group", time="t"),
    "Groups": lambda data, xs: bh.ols_by(f"y ~ {xs}", data, "group"),
    "A scorecard by segment": lambda data, xs: bh.effect(data, xs.split(" + "), "arm", "y", by="g"),
}


def problem(rows, columns, levels, groups):
    rng, place = np.random.default_rng(3), np.arange(rows)
    xs = {f"x{number}": rng.normal(size=rows) for number in range(columns)}
    keys = {"group": place % groups, "t": place // groups, "arm": rng.integers(0, 2, rows)}
    keys["g"] = rng.choice([f"level {number}" for number in range(levels)], rows)
    return pl.DataFrame(xs | keys | {"y": xs["x0"] + rng.normal(size=rows)}), " + ".join(xs)


def cost(work):
    time = seconds(work, 0.2, 2)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return time, peak


def main():
    problems = [problem(**USUAL), *(problem(**USUAL | {name: 10 * size}) for name, size in USUAL.items())]
    header("Work", "Time, memory", *(f"10× {name}" for name in USUAL))
    for name, work in WORK.items():
        (time, peak), *larger = (cost(partial(work, *own)) for own in problems)
        row(name, f"{duration(time)}, {peak / 1e6:.0f} MB", *(f"{a / time:.1f}×, {b / peak:.1f}×" for a, b in larger))
