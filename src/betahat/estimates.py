"""The numbers of a fit that need no further pass over its rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from betahat.core.block import Array
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError, FormulaError, suggestion
from betahat.fitting.model import Model
from betahat.formula.syntax import parse_expression
from betahat.inference import quality
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import t_p_value
from betahat.inference.wald import FTest, model_test
from betahat.sources.tables import Table, make_table

if TYPE_CHECKING:
    from betahat.inference.hypotheses import Test

_GLANCE = ("sse", "sigma", "r2", "adj_r2", "f", "f_p", "loglik", "aic", "bic")


class Term(NamedTuple):
    """One coefficient, with its 95% interval. With several responses, each number is an array over them."""

    term: str
    estimate: Any
    se: Any
    t: Any
    df: Any
    p: Any
    low: Any
    high: Any


class UnknownTermError(BetahatError, KeyError):
    __str__ = BetahatError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """With several responses, arrays gain a last axis over them and numbers become arrays."""

    model: Model
    covariances: Sequence[Covariance]  # one per response
    as_pandas: bool

    @property
    def many_responses(self) -> bool:
        """Whether the fit was given a 2-D response."""
        return bool(self.model.design.structure.spec.responses)

    def _per_response(self, values: Array) -> Any:
        if self.many_responses:
            return values
        return values[..., 0] if values.ndim > 1 else float(values[0])

    def _one_response(self, feature: str) -> None:
        if self.model.design.layout.responses > 1:
            raise BetahatError(f"{feature} is for one response at a time. Fit the one you want, as in ols(X, Y[:, 0]).")

    def _table(self, columns: dict[str, Any], index: Any = None) -> Table:
        return make_table(columns, self.as_pandas, index)

    @property
    def formula(self) -> str:
        """The formula as it was given; for arrays, `y ~ .`."""
        return self.model.design.structure.spec.formula

    @property
    def names(self) -> list[str]:
        """The coefficients' names, in the order of every per-coefficient array."""
        return list(self.model.design.names)

    @property
    def coef(self) -> Array:
        """The coefficients; NaN for an aliased column."""
        return self._per_response(self.model.coef.copy())

    @property
    def _se(self) -> Array:
        covariances = self.covariances
        unit_se = (
            covariances[0].unit_se[:, None]
            if covariances[0] is covariances[-1]
            else np.array([c.unit_se for c in covariances]).T
        )
        return self.model.in_user_units(unit_se * self.model.scaled_sigma)

    @property
    def _df(self) -> Array:
        return np.array([covariance.df for covariance in self.covariances]).T

    @property
    def se(self) -> Array:
        """Standard errors, under the chosen covariance."""
        return self._per_response(self._se)

    @property
    def t(self) -> Array:
        """Each coefficient over its standard error; NaN in an exact fit."""
        return quality.t_statistic(self.coef, self.se)

    @property
    def p(self) -> Array:
        """Two-sided p-values for each coefficient being zero."""
        return t_p_value(self.t, self._per_response(self._df))

    @property
    def vcov(self) -> Array:
        """The covariance matrix of the coefficients."""
        model, matrices = self.model, []
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            for covariance, sigma, units in zip(self.covariances, model.scaled_sigma, model.coef_units.T, strict=True):
                scale = np.where(model.aliased, np.nan, sigma * units)
                matrices.append(covariance.of(model.contrasts) * scale * scale[:, None])
        return self._per_response(np.stack(matrices, axis=-1))

    def conf_int(self, level: float = 0.95) -> Array:
        """Confidence intervals: a row per coefficient, holding its low and high ends."""
        columns = quality.tidy_columns(self.model.coef, self._se, self._df, level)
        return self._per_response(np.stack((columns["low"], columns["high"]), axis=1))

    def __getitem__(self, name: str) -> Term:
        """One coefficient by name."""
        names = self.model.design.names
        place = names.index(_coefficient_name(name, names))
        columns = quality.tidy_columns(self.model.coef[place], self._se[place], self._df[place], 0.95)
        return Term(names[place], **{key: self._per_response(values) for key, values in columns.items()})

    def __contains__(self, name: object) -> bool:
        return name in self.model.design.names

    __iter__ = None

    @property
    def n(self) -> int:
        """The number of observations: rows used, each counted by its frequency."""
        return self.model.n

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return self.model.rank

    @property
    def df_resid(self) -> int:
        """Residual degrees of freedom, `n - rank`."""
        return self.model.df_resid

    @property
    def sse(self) -> Any:
        """The (weighted) sum of squared residuals."""
        with np.errstate(over="ignore"):
            return self._per_response(self.model.solution.sse * self.model.response_units * self.model.response_units)

    @property
    def sigma(self) -> Any:
        """The residual standard deviation."""
        return self._per_response(self.model.scaled_sigma * self.model.response_units)

    @property
    def r2(self) -> Any:
        """R²: centred if the columns span a constant, and NaN if the response does not vary."""
        return self._per_response(quality.r_squared(self.model.solution))

    @property
    def adj_r2(self) -> Any:
        """R² adjusted for the number of coefficients."""
        return self._per_response(quality.adjusted_r_squared(self.model))

    @cached_property
    def model_tests(self) -> list[FTest]:
        """Per response, the test behind `f`, with its degrees of freedom."""
        return [model_test(self.model, covariance, response) for response, covariance in enumerate(self.covariances)]

    @property
    def f(self) -> Any:
        """The F statistic of all predictors together, under the chosen covariance."""
        return self._per_response(np.array([test.f for test in self.model_tests]))

    @property
    def f_p(self) -> Any:
        """The p-value of `f`."""
        return self._per_response(np.array([test.p for test in self.model_tests]))

    @property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood."""
        return self._per_response(quality.log_likelihood(self.model))

    @property
    def aic(self) -> Any:
        """Akaike's information criterion, counting sigma as a parameter."""
        return self._per_response(quality.information_criterion(self.model, 2.0))

    @property
    def bic(self) -> Any:
        """The Bayesian information criterion, counting sigma as a parameter."""
        return self._per_response(quality.information_criterion(self.model, math.log(self.n)))

    @property
    def notes(self) -> list[str]:
        """What is unusual about the fit: aliased columns, an exact fit, withheld errors, lost digits."""
        from betahat.present.summary import notes

        return notes(self)

    def _with_responses(self, columns: dict[str, Any], each: int) -> dict[str, Any]:
        responses = self.model.design.structure.spec.responses
        return ({"response": [name for name in responses for _ in range(each)]} if responses else {}) | columns

    def tidy_columns(self, level: float = 0.95) -> dict[str, Any]:
        """`tidy()` as a dict of columns."""
        columns = quality.tidy_columns(self.model.coef.T.flatten(), self._se.T.ravel(), self._df.T.ravel(), level)
        return self._with_responses({"term": self.names * len(self.covariances)} | columns, len(self.model.coef))

    def tidy(self, level: float = 0.95) -> Table:
        """A row per coefficient: `term`, `estimate`, `se`, `t`, `df`, `p`, `low`, `high`."""
        return self._table(self.tidy_columns(level))

    def glance_columns(self) -> dict[str, Any]:
        """`glance()` as a dict of columns."""
        model, count = self.model, len(self.covariances)
        shared = {
            "n": self.n,
            "n_left_out": model.counts.rows - model.counts.used,
            "rank": self.rank,
            "df_resid": self.df_resid,
        }
        columns = {name: [value] * count for name, value in shared.items()}
        columns |= {name: np.atleast_1d(getattr(self, name)).tolist() for name in _GLANCE}
        described = {"r2_centred": [bool(model.solution.centred)] * count, "cov": [c.kind for c in self.covariances]}
        return self._with_responses(columns | described, 1)

    def glance(self) -> Table:
        """One row with the counts and the measures of fit."""
        return self._table(self.glance_columns())

    def standardized(self, level: float = 0.95) -> Table:
        """`tidy()` in standard deviations of the response per standard deviation of each column."""
        self._one_response("standardized()")
        deviations = quality.column_means_and_deviations(self.model)[1]
        ratio = deviations[:-1] / (deviations[-1] or np.nan)
        columns = quality.tidy_columns(self.model.coef[:, 0] * ratio, self._se[:, 0] * ratio, self._df[:, 0], level)
        first = int(self.model.design.structure.intercept)
        return self._table({name: values[first:] for name, values in ({"term": self.names} | columns).items()})

    def test(self, hypothesis: str | Sequence[str] | Array, level: float = 0.95) -> Test:
        """Test linear restrictions together: `"a = b"`, `"2*a + b = 1, c = 0"`, or a whole term, `"region = 0"`.

        A matrix L, with a column per coefficient, tests `L @ coef = 0`.
        """
        from betahat.inference.hypotheses import test_hypothesis

        self._one_response("test()")
        return test_hypothesis(self.model, self.covariances[0], hypothesis, level)

    def anova(self, type: int = 2) -> Table:
        """A row per term, then the residuals: `term`, `df`, `sum_sq`, `f`, `p`.

        Type 1 tests each term after those before it, and type 2 after all that do not contain it.
        """
        from betahat.inference.anova import anova_columns

        self._one_response("anova()")
        return self._table(anova_columns(self.model, self.covariances[0], type))

    def vif(self) -> Table:
        """Generalised variance inflation per term: `gvif`, `df`, and `gvif_adjusted`, by which its intervals widen."""
        from betahat.inference.inflation import vif_columns

        return self._table(vif_columns(self.model))

    def sse_at(self, coefficients: Any) -> float:
        """The (weighted) sum of squared residuals at any coefficients, given in the order of `names` or as a dict."""
        from betahat.inference.loss import sse_at

        self._one_response("sse_at()")
        if hasattr(coefficients, "items"):
            names = self.model.design.names
            given = {_coefficient_name(name, names): value for name, value in coefficients.items()}
            coefficients = [given.get(name, fitted) for name, fitted in zip(names, self.model.coef[:, 0], strict=True)]
        return sse_at(self.model, coefficients)


def _coefficient_name(typed: str, names: list[str]) -> str:
    """`I(x**2)` finds `I(x^2)`, and a name in backticks finds itself."""
    if typed in names:
        return typed
    try:
        if (canonical := parse_expression(str(typed)).label) in names:
            return canonical
    except FormulaError:
        pass
    raise UnknownTermError(f"The model has no coefficient {typed!r}. {suggestion(str(typed), names)}")
