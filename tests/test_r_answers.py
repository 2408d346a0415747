"""Every value that R, sandwich, car and estimatr give for the reference cases."""

import re

import numpy as np
import pandas as pd
import pytest
from reference import DATA, R_CASES, assert_close

import betahat as bh

pytestmark = [pytest.mark.parametrize("case", R_CASES), pytest.mark.usefixtures("every_engine")]


def frame(case):
    return pd.read_csv(DATA / "r" / case["data"], keep_default_na=False, na_values=[""])


def fit_of(case, data=None, **options):
    options = options or {"cov": "classical"}
    return bh.ols(case["formula_r"], frame(case) if data is None else data, weights=case["weights"], **options)


def test_coefficients(case):
    fit = fit_of(case, DATA / "r" / case["data"])
    in_our_spelling = [
        re.sub(r"factor\((\w+)\)", r"\1", name).replace("(Intercept)", "Intercept") for name in case["names_r"]
    ]
    assert [re.sub(r"[\[\]]", "", name) for name in fit.names] == in_our_spelling
    for key in ("coef", "se", "t"):
        assert_close(getattr(fit, key), case[key])
    assert_close(fit.p, case["p"], atol=0)
    assert_close(fit.conf_int().T, [case["ci95"]["lower"], case["ci95"]["upper"]])
    assert_close(np.sqrt(fit.vcov.diagonal()), case["se"])


def test_measures_of_fit(case):
    fit = fit_of(case)
    assert (fit.n, fit.rank, fit.df_resid) == (case["n"], case["rank"], case["df_residual"])
    assert fit.glance()["n_left_out"][0] == case["n_missing"] + case["n_zero_weight"]
    assert_close(
        [fit.sigma, fit.sse, fit.loglik, fit.aic, fit.bic],
        [case[key] for key in ("sigma", "rss", "loglik", "aic", "bic")],
    )
    found = [fit.r2, fit.adj_r2, fit.f, fit.f_p]
    if case["id"] == "warpbreaks_implicit_constant":  # we centre wherever the columns span a constant
        centred = bh.ols("breaks ~ tension + wool", frame(case), cov="classical")
        assert_close(found, [centred.r2, centred.adj_r2, centred.f, centred.f_p])
    else:
        assert_close(found, [case["r_squared"], case["adj_r_squared"], case["f"]["statistic"], case["f"]["p"]], atol=0)


def test_predictions(case):
    fit, expected = fit_of(case), case["predict"]
    new = pd.DataFrame(expected["newdata"])
    assert_close(fit.predict(new), expected["fit"])
    for kind, key in (("mean", "confidence95"), ("prediction", "prediction95")):
        table = fit.predict_interval(new, kind=kind, spread="constant")
        assert_close([table["low"], table["high"]], [expected[key]["lower"], expected[key]["upper"]])


def test_robust_errors(case):
    """R reports HC0, HC1 and HAC errors that rest on a row of leverage 1, which HC2 shows it cannot have."""
    withheld = np.isnan(fit_of(case, cov="HC2").se)
    assert not (case["se_hc"]["HC2"] and (withheld & ~np.isnan(fit_of(case).se)).any())
    for kind, se in case["se_hc"].items():
        if se is not None:
            assert_close(fit_of(case, cov=kind).se, np.where(withheld, np.nan, np.array(se, float)))
    expected = case["se_newey_west"]
    hac = np.where(withheld, np.nan, np.array(expected["adjust_true"], float))
    assert_close(fit_of(case, cov="HAC", lags=expected["lag"]).se, hac)
    for expected in case["se_cluster"]:
        assert_close(fit_of(case, cov="CR1", cluster=expected["by"]).se, expected["CR1"])
        if expected["CR2"] is not None:
            table = fit_of(case, cluster=expected["by"]).tidy()
            assert_close([table["se"], table["df"]], [expected["CR2"], expected["CR2_df"]])


def test_anova(case):
    for kind in (1, 2):
        table, expected = fit_of(case).anova(type=kind), case[f"anova_type{kind}"]
        assert list(table["term"]) == [re.sub(r"factor\((\w+)\)", r"\1", term) for term in expected["term"]]
        for key in ("df", "sum_sq", "f", "p"):
            assert_close(table[key], expected[key], atol=0)


def test_influence_and_inflation(case):
    fit, expected = fit_of(case), case["influence"]
    rows = np.array(expected["row"]) - 1
    table = fit.augment().iloc[rows]
    for ours, theirs in zip(
        table.columns, ("fitted", "residual", "hat", "rstandard", "rstudent", "cooks_distance", "dffits"), strict=True
    ):
        assert_close(table[ours], expected[theirs])
    assert_close([fit.fitted[rows], fit.residuals[rows]], [expected["fitted"], expected["residual"]])
    assert_close(fit.dfbetas().iloc[rows], expected["dfbetas"])
    assert list(np.flatnonzero(fit.augment()["leverage"] > 1 - 1e-10) + 1) == list(
        np.atleast_1d(expected["leverage_one_rows"])
    )
    if case["vif"] is not None:
        for key in ("gvif", "df", "gvif_adjusted"):
            assert_close(fit.vif()[key], case["vif"][key])
