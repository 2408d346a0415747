"""Every feature through every interface at three sizes, beside the fastest peer that does the same job."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression

import betahat as bh
import betahat.sklearn
from benchmarks.inference import statsmodels_checks, statsmodels_influence
from benchmarks.problems import arrays, columns, formula, names, normal_equations
from benchmarks.timing import duration, header, ratio, row, seconds
from betahat.core.lazy import cached_property

SIZES = (100, 10_000, 1_000_000)
RICH = "log(price) ~ x0*kind + x1:x2 + I(x1**2) + sqrt(w)"


class Inputs:
    """One size of data, in the forms that the cases need."""

    def __init__(self, rows, folder):
        rng = np.random.default_rng(rows)
        self.rows, self.folder, self.rng = rows, folder, rng
        self.x, self.y = arrays(rows, 13, seed=1)
        self.w = rng.uniform(0.5, 2, rows)
        kinds = np.array(["flat", "house", "loft", "barn", "boat", "villa", "studio"])
        more = {
            "w": self.w,
            "price": np.exp(self.x[:, 0] / 3 + rng.standard_normal(rows) / 9),
            "kind": kinds[rng.integers(0, 7, rows)],
            "g": rng.integers(0, int(rows**0.5), rows),
        }
        self.polars = pl.DataFrame(columns(self.x, self.y) | more)
        self.pandas = self.polars.to_pandas()
        self.predictors = self.pandas[names(13)]
        self.fit = bh.ols(formula(13), self.pandas)
        self.theirs = smf.ols(formula(13), self.pandas).fit()

    @cached_property
    def files(self):
        self.polars.write_csv(self.folder / "data.csv")
        self.polars.write_parquet(self.folder / "data.parquet")
        return self.folder / "data.csv", self.folder / "data.parquet"


def lin_reg(frame, terms, target="y", **options):
    return frame.select(pds.lin_reg(*terms, target=target, add_bias=True, **options))


def on_arrays(x, y, weights=None):
    if weights is not None:  # so that they are the right ones, and the default has no cause to turn to HC3
        y = x[:, 0] + np.random.default_rng(0).standard_normal(len(y)) / np.sqrt(weights)
    design, frame = sm.add_constant(x), pl.DataFrame(columns(x, y))
    peers = {
        "statsmodels": lambda: (
            (sm.OLS(y, sm.add_constant(x)) if weights is None else sm.WLS(y, sm.add_constant(x), weights)).fit().bse
        ),
        "scikit-learn": lambda: LinearRegression().fit(x, y, weights),
    }
    if len(y) == SIZES[-1]:  # these give coefficients only, and are held against us where that is a real saving
        if weights is None:
            peers["polars-ds"] = lambda: lin_reg(frame, names(x.shape[1]))
            peers["normal equations"] = lambda: normal_equations(design, y)
        else:
            peers["normal equations"] = lambda: np.linalg.solve((weighted := design.T * weights) @ design, weighted @ y)
    return lambda: bh.ols(x, y, weights=weights).se, peers


def with_gaps(d, frame):
    gaps = d.polars.with_columns(
        [d.polars[name].set(pl.Series(d.rng.random(d.rows) < 0.02), None) for name in names(4)]
    )
    in_pandas = gaps.to_pandas()
    peers = {"statsmodels": lambda: smf.ols(formula(13), in_pandas).fit().bse}
    if d.rows == SIZES[-1]:
        peers["polars-ds"] = lambda: lin_reg(gaps, names(13), null_policy="skip")
    return lambda: bh.ols(formula(13), gaps if frame == "polars" else in_pandas).se, peers


def on_formula(d, text, frame):
    def by_polars():
        flags = [(pl.col("kind") == kind).cast(float).alias(kind) for kind in d.polars["kind"].unique()[1:]]
        if text != RICH:
            return lin_reg(d.polars, [*names(13), *flags])
        x0, x1, x2 = map(pl.col, names(3))
        terms = [
            x0,
            *flags,
            *((flag * x0).name.suffix(":x0") for flag in flags),
            x1 * x2,
            (x1**2).alias("square"),
            pl.col("w").sqrt(),
        ]
        return lin_reg(d.polars, terms, pl.col("price").log())

    in_their_words = text.replace("log(", "np.log(").replace("sqrt(", "np.sqrt(")
    peers = {"statsmodels": lambda: smf.ols(in_their_words, d.pandas).fit().bse} | (
        {"polars-ds": by_polars} if d.rows == SIZES[-1] else {}
    )
    return lambda: bh.ols(text, frame).se, peers


def only(ours, theirs, peer="statsmodels"):
    return ours, {peer: theirs}


def robust(d, ours, theirs):
    return only(lambda: bh.ols(d.x, d.y, **ours).se, lambda: sm.OLS(d.y, sm.add_constant(d.x)).fit(**theirs).bse)


def estimator(d, work):
    ours, theirs = (kind().fit(d.x, d.y) for kind in (betahat.sklearn.LinearRegression, LinearRegression))
    return only(lambda: work(ours), lambda: work(theirs), "scikit-learn")


def predicting(d):
    ours, theirs = bh.ols(d.x, d.y), LinearRegression().fit(d.x, d.y)
    return only(lambda: ours.predict(d.x), lambda: theirs.predict(d.x), "scikit-learn")


def command_line(d):
    script = (
        "import pandas, statsmodels.formula.api as smf; "
        f"print(smf.ols({formula(13)!r}, pandas.read_csv({str(d.files[0])!r})).fit().summary())"
    )
    commands = [sys.executable, "-m", "betahat", "fit", d.files[0], formula(13)], [sys.executable, "-c", script]
    return only(
        *(lambda command=command: subprocess.run(command, check=True, capture_output=True) for command in commands)
    )


def lin_by_hand(d):
    return smf.ols("y ~ kind*(center(x0) + center(x1))", d.pandas).fit(cov_type="HC2").bse


def saving(d):
    path = d.folder / "model"
    return only(
        lambda: (bh.ols(d.x, d.y).save(path), bh.load(path)),
        lambda: (sm.OLS(d.y, sm.add_constant(d.x)).fit().save(path), pickle.loads(path.read_bytes())),
    )


CASES = {
    **{
        f"Arrays, {width} columns": lambda d, width=width: on_arrays(*arrays(d.rows, min(width, d.rows - 10), 2))
        for width in (3, 13, 37, 130)
    },
    "Arrays, weights": lambda d: on_arrays(d.x, d.y, d.w),
    "Arrays, float32": lambda d: on_arrays(d.x.astype(np.float32), d.y.astype(np.float32)),
    "Arrays, integers": lambda d: on_arrays((100 * d.x).astype(np.int64), d.y),
    "pandas, missing values": lambda d: with_gaps(d, "pandas"),
    "Polars, missing values": lambda d: with_gaps(d, "polars"),
    "pandas, text factor": lambda d: on_formula(d, formula(13) + " + kind", d.pandas),
    "Polars, text factor": lambda d: on_formula(d, formula(13) + " + kind", d.polars),
    "pandas, interactions and transforms": lambda d: on_formula(d, RICH, d.pandas),
    "Polars, interactions and transforms": lambda d: on_formula(d, RICH, d.polars),
    "CSV file": lambda d: only(
        lambda: bh.ols(formula(13) + " + kind", d.files[0]).se,
        lambda: smf.ols(formula(13) + " + kind", pd.read_csv(d.files[0])).fit().bse,
    ),
    "Parquet file": lambda d: only(
        lambda: bh.ols(formula(13), d.files[1]).se, lambda: smf.ols(formula(13), pd.read_parquet(d.files[1])).fit().bse
    ),
    "Command line, with checks": command_line,
    "Estimator, `fit`": lambda d: estimator(d, lambda model: model.fit(d.x, d.y)),
    "Estimator, `fit` on pandas": lambda d: estimator(d, lambda model: model.fit(d.predictors, d.pandas.y)),
    "Estimator, `predict`": lambda d: estimator(d, lambda model: model.predict(d.x)),
    "`predict`, arrays": predicting,
    "`predict`, pandas": lambda d: only(lambda: d.fit.predict(d.pandas), lambda: d.theirs.predict(d.pandas)),
    "`predict_interval`": lambda d: only(
        lambda: d.fit.predict_interval(d.pandas), lambda: d.theirs.get_prediction(d.pandas).summary_frame()
    ),
    "Fit and `residuals`": lambda d: only(
        lambda: bh.ols(d.x, d.y).residuals, lambda: sm.OLS(d.y, sm.add_constant(d.x)).fit().resid
    ),
    "HC3": lambda d: robust(d, {"cov": "HC3"}, {"cov_type": "HC3"}),
    "HAC": lambda d: robust(d, {"cov": "HAC", "lags": 5}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 5}}),
    "CR1": lambda d: robust(
        d,
        {"cov": "CR1", "cluster": d.pandas.g.to_numpy()},
        {"cov_type": "cluster", "cov_kwds": {"groups": d.pandas.g.to_numpy()}},
    ),
    "Fit and `augment`": lambda d: only(
        lambda: bh.ols(d.x, d.y).augment(), lambda: statsmodels_influence(sm.OLS(d.y, sm.add_constant(d.x)).fit())
    ),
    "Fit and `check`": lambda d: only(
        lambda: bh.ols(d.x, d.y).check(), lambda: statsmodels_checks(sm.OLS(d.y, sm.add_constant(d.x)).fit())
    ),
    "`test`": lambda d: only(
        lambda: d.fit.test("x0 = x1, x2 = 0").p, lambda: d.theirs.f_test("x0 = x1, x2 = 0").pvalue
    ),
    "`anova`": lambda d: only(d.fit.anova, lambda: sm.stats.anova_lm(d.theirs, typ=2)),
    "Printing": lambda d: only(lambda: str(d.fit), lambda: str(d.theirs.summary())),
    "`effect`": lambda d: only(lambda: bh.effect(d.pandas, "y", "kind", ["x0", "x1"]), lambda: lin_by_hand(d)),
    "`ols_by`": lambda d: only(
        lambda: bh.ols_by(formula(3), d.pandas, "g"),
        lambda: [smf.ols(formula(3), rows).fit().bse for _, rows in d.pandas.groupby("g")],
    ),
    "Fit, `save` and `load`": saving,
}


def cell(ours, peers):
    mine = seconds(ours, budget=0.15)
    theirs, peer = min((seconds(work, budget=0.15, least=1), name) for name, work in peers.items())
    return f"{duration(mine)}, {ratio(theirs, mine)}" + ("" if peer == "statsmodels" else f" {peer}")


def main():
    """Each cell holds our time and the speed-up over the fastest peer, which is statsmodels unless named."""
    wanted = os.environ.get("SWEEP_ONLY", "")
    header("Work", *(f"{rows:,} rows" for rows in SIZES))
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Inputs(rows, Path(tempfile.mkdtemp(dir=folder))) for rows in SIZES]
        for name, case in CASES.items():
            if wanted in name:
                row(name, *(cell(*case(data)) for data in inputs))
