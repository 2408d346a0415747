"""`compare`: models side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.fit import Fit
from betahat.inference.nesting import nested_test, same_rows
from betahat.inference.wald import FTest
from betahat.present.comparison import comparison_parts
from betahat.present.document import Page
from betahat.sources.tables import Table, make_table


class Comparison(Page):
    """Prints as text, and has `to_markdown()`, `to_latex()` and `to_html()`.

    `tests[i]` tests model i + 1 against model i, and is None unless one is nested in the other.
    """

    def __init__(self, fits: Sequence[Fit], names: Sequence[str], tests: Sequence[FTest | None]) -> None:
        self._comparable = _comparable(fits)
        super().__init__(comparison_parts(fits, names, tests, self._comparable))
        self.fits, self.names, self.tests = fits, names, tests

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
        columns |= {
            key: [getattr(fit, key) for fit in self.fits]
            for key in ("n", "df_resid", "sse", "r2", "adj_r2", "aic", "bic")
        }
        columns |= {
            key: [float(getattr(test, key, np.nan)) for test in (None, *self.tests)] for key in ("df", "f", "p")
        }
        columns |= {key: np.where(self._comparable, np.ravel(columns[key]), np.nan) for key in ("aic", "bic")}
        return make_table(columns, self.fits[0].as_pandas)


def compare(*fits: Fit, names: Sequence[str] | None = None, test: bool = True) -> Comparison:
    """Set models side by side, with an F test between neighbours where one is nested in the other.

    Models of one response that were fitted on different rows are refused, since no measure of theirs compares.
    `test=False` shows them anyway, without tests.
    """
    if len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if len(fits) < 2 or not all(isinstance(fit, Fit) and fit.model.design.layout.responses == 1 for fit in fits):
        raise BetahatError("compare() takes two or more fits, each of one response.")
    names = [f"({number})" for number in range(1, len(fits) + 1)] if names is None else list(names)
    if len(names) != len(fits):
        raise BetahatError(f"There are {len(fits)} models but {len(names)} names.")
    return Comparison(fits, names, [_tested(a, b) if test else None for a, b in pairwise(fits)])


def _comparable(fits: Sequence[Fit]) -> list[bool]:
    """The largest set of two or more whose likelihoods are those of the same numbers."""

    def alike(a: Fit, b: Fit) -> bool:
        return a.model.design.structure.responses == b.model.design.structure.responses and same_rows(a.model, b.model)

    largest = max(([alike(fit, other) for other in fits] for fit in fits), key=sum)
    return largest if sum(largest) > 1 else [False] * len(fits)


def _tested(first: Fit, second: Fit) -> FTest | None:
    small, large = sorted((first, second), key=lambda fit: fit.rank)
    if len({fit.model.design.structure.responses[0] for fit in (first, second)}) > 1:
        return None
    if not same_rows(first.model, second.model):
        gaps = " or ".join(map(repr, first.model.counts.missing.keys() ^ second.model.counts.missing.keys()))
        way_out = (
            f"Drop the rows where {gaps} is missing and fit both again"
            if gaps
            else "Fit both on the same rows and weights"
        )
        raise BetahatError(
            f"The models were fitted on different rows ({first.n:,} and {second.n:,}), or with different weights, so "
            "they do "
            f"not compare. {way_out}, or use --no-test (in Python, test=False) to see them side by side without a test."
        )
    return nested_test(small.model, large.model if large.source is None else large.rows(), large.covariances[0])
