"""Trying remedies before they are offered: other formulas, other responses and other covariances."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from betahat.checks.cases import Cases
from betahat.checks.refit import Refit
from betahat.checks.verdict import IntervalChange, Remedy
from betahat.columns import Column, Labels, take
from betahat.core.block import Array
from betahat.errors import BetahatError, DataChangedError
from betahat.fitting.estimating import fit_model
from betahat.fitting.model import Model
from betahat.fitting.rows import Rows
from betahat.formula.terms import Term
from betahat.inference.covariance import Choice, Covariance
from betahat.inference.quality import tidy_columns
from betahat.sources.memory import Frame
from betahat.sources.values import Values

_LEAST_RANGE_FOR_LOG = 1.3  # over a narrower range, a logarithm is nearly a straight line


class Trials:
    """A fit, with what is needed to try variations on it."""

    def __init__(self, rows: Rows, covariance: Covariance, options: Mapping[str, Any], cases: Cases) -> None:
        self.rows, self.covariance, self.options, self.cases = rows, covariance, dict(options), cases
        self.model, self.structure = rows.model, rows.model.design.structure
        self._intervals: dict[Choice, tuple[IntervalChange, ...]] = {}

    def formula(self, transform: str | None = None, add: Sequence[str] = (), drop: Sequence[Term] = ()) -> str:
        """The fit's formula, with a function of its left side, and with more or fewer terms."""
        return self.structure.formula_with(transform, add, drop)

    def fit(self, formula: str, inside: Array) -> Model | None:
        """A formula fitted on some entries of the sample, or None if it cannot be."""
        cases, spec = self.cases, self.structure.spec
        columns = {
            name: Values(self.structure.types[name], _in_own_order(take(column, inside)))
            for name, column in cases.chunk.columns.items()
            if name != spec.frequency or name in self.structure.predictors
        }
        source = Frame(columns, list(columns), may_change=False)
        try:
            tried = spec._replace(formula=formula)
            try:
                return fit_model(tried._replace(frequency=None), source)
            except BetahatError:  # the sample may lack all but one level of a factor
                return fit_model(tried, self.rows.source)
        except DataChangedError:
            raise
        except BetahatError:
            return None

    def transforms(self) -> list[str]:
        """The functions of the response that every row allows, the stronger first."""
        moments, place = self.model.moments, 1 + self.model.design.layout.dense
        low, high = moments.low[place], moments.high[place]
        if self.structure.responses[0].kind != "name" or self.structure.offsets:
            return []
        if low < 0 or high < _LEAST_RANGE_FOR_LOG * low:
            return []
        return ["log", "sqrt"] if low > 0 else ["sqrt"]

    def transformed(self, transform: str, inside: Array) -> Refit:
        """The fit's own columns, with a function of its response."""
        response = self.cases.response
        return Refit(
            self.cases, inside, response=np.log(response) if transform == "log" else np.sqrt(response / response.max())
        )

    def robust(self, choice: Choice, advice: str) -> Remedy:
        """Another covariance, worked out on all the rows. `advice` is followed by what it does to the intervals."""
        from betahat.inference.sandwich import estimate_covariance

        model = self.model
        if choice not in self._intervals:
            old, new = (
                tidy_columns(model.coef[:, 0], self._standard_errors(covariance), covariance.df, 0.95)
                for covariance in (self.covariance, estimate_covariance(self.rows, choice))
            )
            columns = (old["estimate"], old["low"], old["high"], new["low"], new["high"])
            each = zip(model.design.names, *(column.tolist() for column in columns), strict=True)
            self._intervals[choice] = tuple(map(IntervalChange._make, each))
        options = {name: value for name, value in self.options.items() if name not in ("cov", "lags", "cluster")}
        options |= {"cov": choice.kind} | ({} if choice.lags is None else {"lags": choice.lags})
        # Without its role, a cluster's column would join a dot.
        formula = self.structure.expanded_formula if self.structure.spec.clusters else self.formula()
        intervals = self._intervals[choice]
        return Remedy(f"{advice} {_widening(intervals, self.structure.intercept)}".strip(), formula, options, intervals)

    def _standard_errors(self, covariance: Covariance) -> Array:
        return self.model.in_user_units(covariance.unit_se[:, None] * self.model.scaled_sigma)[:, 0]


def _in_own_order(column: Column) -> Column:
    return column._replace(declared=True) if isinstance(column, Labels) else column


def width_ratio(change: IntervalChange) -> float:
    """The new interval's width over the old one's; 1 if either is withheld."""
    old, new = change.high - change.low, change.new_high - change.new_low
    return new / old if old > 0 and new > 0 else 1.0


def _widening(intervals: Sequence[IntervalChange], has_intercept: bool) -> str:
    most = max(intervals[has_intercept:] or intervals, key=lambda change: abs(np.log(width_ratio(change))))
    ratio = width_ratio(most)
    if abs(ratio - 1) < 0.05:
        return "The estimates stay the same, and the intervals of the slopes change by less than 5%."
    change = (
        f"{ratio:.1f} times as wide" if ratio >= 2 else f"{abs(ratio - 1):.0%} {'wider' if ratio > 1 else 'narrower'}"
    )
    return f"The estimates stay the same, and the interval for {most.term} becomes {change}."
