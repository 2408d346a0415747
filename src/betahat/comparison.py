"""`compare`: models side by side."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.analysis import Analysis
from betahat.core.distributions import FTest
from betahat.errors import BetahatError
from betahat.fit import Fit, analysis_of
from betahat.fitting.model import Model
from betahat.inference.wald import nested_test, same_rows
from betahat.present.page import Page
from betahat.present.tables import comparison_parts
from betahat.sources.result_tables import Table, make_table


class Comparison(Page):
    """Prints as text, and has `to_markdown()`, `to_latex()` and `to_html()`.

    `tests[i]` tests model i + 1 against model i, and is None unless one is nested in the other.
    """

    def __init__(self, fits: Sequence[Fit[Any, Any]], names: Sequence[str], tests: Sequence[FTest | None]) -> None:
        models = [analysis_of(fit).model for fit in fits]
        self.fits, self.names, self.tests, self._comparable = fits, names, tests, _comparable(models)
        super().__init__(comparison_parts(models, names, tests, self._comparable))

    @property
    def f(self) -> float:
        """The F statistic between the last two models; NaN if they are not nested."""
        return np.nan if self.tests[-1] is None else self.tests[-1].f

    @property
    def p(self) -> float:
        """The p-value of `f`."""
        return np.nan if self.tests[-1] is None else self.tests[-1].p

    def glance(self) -> Table:
        """A row per model: its measures of fit, and `df`, `f` and `p` against the model before."""
        columns: dict[str, Any] = {"model": list(self.names)}
        for key in ("n", "df_resid", "sse", "r2", "adj_r2", "aic", "bic"):
            columns[key] = [getattr(fit, key) for fit in self.fits]
        for key in ("df", "f", "p"):
            columns[key] = [float(getattr(test, key, np.nan)) for test in (None, *self.tests)]
        columns |= {key: np.where(self._comparable, np.ravel(columns[key]), np.nan) for key in ("aic", "bic")}
        return make_table(columns, analysis_of(self.fits[0]).as_pandas)


def compare(*fits: Fit[Any, Any], names: Sequence[str] | None = None, test: bool = True) -> Comparison:
    """Set models side by side, with an F test between neighbours where one is nested in the other.

    Models of one response that were fitted on different rows are refused, since no measure of theirs compares.
    `test=False` shows them anyway, without tests.
    """
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if len(fits) < 2 or not all(isinstance(fit, Fit) and analysis_of(fit).model.responses == 1 for fit in fits):
        raise BetahatError("compare() takes two or more fits, each of one response.")
    names = [f"({number})" for number in range(1, len(fits) + 1)] if names is None else list(names)
    if len(names) != len(fits):
        raise BetahatError(f"There are {len(fits)} models but {len(names)} names.")
    return Comparison(fits, names, [_tested(*pair) if test else None for pair in pairwise(map(analysis_of, fits))])


def _comparable(models: Sequence[Model]) -> list[bool]:
    """The largest set of two or more whose likelihoods are those of the same numbers."""
    alike = ([a.terms.responses == b.terms.responses and same_rows(a, b) for b in models] for a in models)
    return largest if sum(largest := max(alike, key=sum)) > 1 else [False] * len(models)


def _tested(first: Analysis, second: Analysis) -> FTest | None:
    a, b = first.model, second.model
    if a.terms.responses[0] != b.terms.responses[0]:
        return None
    if not same_rows(a, b):
        way_out = "Fit both on the same rows and weights"
        if gaps := " or ".join(map(repr, a.counts.missing.keys() ^ b.counts.missing.keys())):
            way_out = f"Drop the rows where {gaps} is missing and fit both again"
        raise BetahatError(
            f"The models were fitted on different rows ({a.n:,} and {b.n:,}), or with different weights, so they do "
            f"not compare. {way_out}, or use --no-test (in Python, test=False) to see them side by side without a test."
        )
    small, large = sorted((first, second), key=lambda analysis: analysis.model.rank)
    return nested_test(small.model, large.model, large.source)
