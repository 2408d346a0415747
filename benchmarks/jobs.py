"""Each job beyond a plain fit: in betahat, as a command, and in its fastest peer. A peer loads only what it needs."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

XS, OUTCOMES = ["x0", "x1", "x2", "x3"], ["y", "x1", "x2", "x3"]
PLAIN = f"y ~ {' + '.join(XS)}"
PANEL, CURVED, CROSSED = f"{PLAIN} | firm + year", "y ~ bs(x0, df=5) + x1*x2", "y ~ g*h + x0"


def table(rows, seed=7):
    rng, place = np.random.default_rng(seed), np.arange(rows)
    data = {name: rng.normal(size=rows) for name in XS} | {"firm": place // 10, "year": place % 10}
    data |= {"g": rng.choice(list("abcd"), rows), "h": rng.choice(list("pq"), rows), "shop": place % (rows // 50)}
    return data | {"y": 9 + data["x0"] + np.sin(data["x1"]) + (data["g"] == "a") + rng.normal(size=rows)}


class Job(NamedTuple):
    ours: Callable  # of betahat and the data
    command: str  # less the data
    peer: str
    theirs: Callable
    in_polars: bool = False  # whether the peer takes a Polars frame


def by_pyfixest(data):
    import pyfixest

    return pyfixest.feols(PANEL, data, vcov={"CRV1": "firm"}).se()


def by_statsmodels(formula, data, **options):
    import statsmodels.formula.api as smf

    return smf.ols(formula, data).fit(**options)


def lagged(data):
    data = data.sort_values(["firm", "year"])
    return by_statsmodels("y ~ x0 + before", data.assign(before=data.groupby("firm").x0.shift())).bse


def differences(data):
    fit = by_statsmodels(CURVED, data)
    return [(fit.predict(data.assign(**{name: data[name] + 1e-6})) - fit.fittedvalues).mean() for name in XS[1:3]]


def pairwise(data):
    from statsmodels.stats.anova import anova_lm

    fit = by_statsmodels(CROSSED, data)
    return anova_lm(fit, typ=3), fit.t_test_pairwise("g")


def validated(data):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_score

    return cross_val_score(LinearRegression(), data[XS].to_numpy(), data.y.to_numpy(), cv=10)


def shrunk(data):
    from sklearn.linear_model import RidgeCV

    return RidgeCV(np.logspace(-3, 3, 13)).fit(data[XS].to_numpy(), data.y.to_numpy())


def boosted(data):
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.model_selection import cross_val_score

    predictors = data.drop(columns="y").astype(dict.fromkeys("gh", "category"))
    return cross_val_score(HistGradientBoostingRegressor(), predictors, data.y, cv=5)


def windows(data):
    import polars_ds

    return data.select(polars_ds.rolling_lin_reg("x0", target="y", window_size=30, add_bias=True))


def groups(data):
    import polars_ds

    return data.group_by("shop").agg(polars_ds.lin_reg_report(*XS, target="y", add_bias=True))


def _pairs(fit):
    return fit.anova(3), fit.contrasts("g")


JOBS = {
    "Fixed effects, CR1": Job(
        lambda bh, data: bh.ols(PANEL, data, cluster="firm", cov="CR1").se,
        f"fit '{PANEL}' --cluster firm --cov CR1 --no-checks",
        "pyfixest",
        by_pyfixest,
    ),
    "A lag in a panel": Job(
        lambda bh, data: bh.ols("y ~ x0 + lag(x0)", data, unit="firm", time="year").se,
        "fit 'y ~ x0 + lag(x0)' --unit firm --time year --no-checks",
        "statsmodels",
        lagged,
    ),
    "A spline, and slopes": Job(
        lambda bh, data: bh.ols(CURVED, data).slopes(), f"slopes '{CURVED}'", "statsmodels", differences
    ),
    "ANOVA and contrasts": Job(
        lambda bh, data: _pairs(bh.ols(CROSSED, data)), f"contrasts '{CROSSED}' --of g", "statsmodels", pairwise
    ),
    "Ten-fold validation": Job(
        lambda bh, data: bh.ols(PLAIN, data).cross_validate(),
        f"fit '{PLAIN}' --cross-validate --no-checks",
        "scikit-learn",
        validated,
    ),
    "Ridge, its penalty chosen": Job(
        lambda bh, data: bh.ols(PLAIN, data, ridge="auto").coef, f"fit '{PLAIN}' --ridge auto", "scikit-learn", shrunk
    ),
    "`auto`": Job(lambda bh, data: bh.auto("y", data), "auto y", "boosting, five folds", boosted),
    "Windows of 30 rows": Job(
        lambda bh, data: bh.rolling("y ~ x0", data, 30),
        "rolling 'y ~ x0' --window 30 --out out.parquet",
        "polars-ds",
        windows,
        True,
    ),
    "Groups of 50 rows": Job(
        lambda bh, data: bh.ols_by(PLAIN, data, "shop"),
        f"fit '{PLAIN}' --by shop --out out.parquet",
        "polars-ds",
        groups,
        True,
    ),
    "A scorecard of 4 outcomes": Job(
        lambda bh, data: bh.effect(data, OUTCOMES, "h", "x0"),
        f"effect --outcome {','.join(OUTCOMES)} --treatment h --covariates x0",
        "statsmodels",
        lambda data: [by_statsmodels(f"{name} ~ h*x0", data, cov_type="HC2").bse for name in OUTCOMES],
    ),
}


def read_for(job, path):
    if job.in_polars:
        import polars

        return polars.read_csv(path) if path.endswith(".csv") else polars.read_parquet(path)
    import pandas

    return pandas.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pandas.read_parquet(path)


if __name__ == "__main__":
    chosen = JOBS[sys.argv[1]]
    found = chosen.theirs(read_for(chosen, sys.argv[2]))
    if chosen.in_polars:
        found.write_parquet("out.parquet")
