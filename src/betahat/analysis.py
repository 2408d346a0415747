"""A model with what is known of its data: what a `Fit` holds, and what a model file restores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.fitting.driver import NeedsOldRows, fit_model, updated
from betahat.fitting.model import Model
from betahat.fitting.new_rows import as_fitted
from betahat.fitting.passes import DataPass
from betahat.inference.covariance import CovSpec, with_covariance
from betahat.inference.intervals import SpreadKind
from betahat.inference.wald import model_test
from betahat.limits import MOST_COPIED_VALUES
from betahat.sources.base import Source
from betahat.sources.combined import Stacked
from betahat.sources.inputs import open_new_rows
from betahat.sources.memory import copy_of

if TYPE_CHECKING:
    from betahat.checks.diagnostics import Diagnostics
    from betahat.checks.variance_function import VarianceFunction


def _no_rows(feature: str) -> BetahatError:
    advice = "Fit the model on the data again."
    return BetahatError(f"{feature} needs the rows, and a saved or pickled model holds none. {advice}")


class SavedSpread(NamedTuple):
    """What a model without its rows remembers of them."""

    function: VarianceFunction | None = None
    spread_varies: bool = False

    @property
    def variance_function(self) -> VarianceFunction:
        if self.function is None:
            raise _no_rows("A range that follows the spread, unlike spread='constant',")
        return self.function


@dataclass(eq=False)
class Analysis:
    model: Model
    cov: CovSpec
    as_pandas: bool  # whether its tables are
    positional: bool  # fitted on arrays, so that new rows need no names
    source: Source | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the keywords that `ols` was given
    saved: SavedSpread = field(default_factory=SavedSpread)

    def single(self, feature: str) -> Model:
        """The model, for a feature that reads one response."""
        if self.model.responses > 1:
            raise BetahatError(f"{feature} is for one response at a time. Fit the one you want, as in ols(X, Y[:, 0]).")
        return self.model

    def rows(self, feature: str, in_order: bool = False) -> DataPass:
        """A handle for another pass over the fitted rows, which `feature` needs."""
        if self.source is None:
            raise _no_rows(feature)
        if in_order:
            self.source.require_order(feature)
        return DataPass(self.model, self.source.reopened())

    @property
    def paths(self) -> Sequence[Path]:
        return () if self.source is None else self.source.paths

    @cached_property
    def diagnostics(self) -> Diagnostics:
        from betahat.checks.diagnostics import Diagnostics

        return Diagnostics(self.single("check()"), self.rows("check()").source, self.options)

    def spread(self, asked: str | None, kind: str = "prediction") -> VarianceFunction | None:
        """What ranges follow. If nothing is asked, that is as commands, plots and derivations have it."""
        if asked is not None and asked not in get_args(SpreadKind):
            raise BetahatError(f"spread is 'constant' or 'varying', not {asked!r}.")
        if asked == "constant" or kind != "prediction" or self.model.responses > 1 or not self.model.has_noise:
            return None
        from betahat.checks.variance_function import shown_spread

        known = self.saved if self.source is None else self.diagnostics
        return known.variance_function if asked else shown_spread(self.model, known)

    def new_rows(self, new: Any) -> Source:
        """Rows to predict, read as the fitted ones were; or for None, those."""
        if new is None:
            return self.rows("Predicting the fitted rows", in_order=True).source
        source = open_new_rows(new, self.model.terms.predictors, self.positional)
        source.require_order("A prediction for each row")
        return as_fitted(self.model, source, self.model.terms.predictors, every_row=True)

    def with_more_rows(self, more: Source) -> Analysis:
        more = as_fitted(self.model, more, [name for name in self.model.terms.fit_request.names if name[:1] != "("])
        both = None if self.source is None else Stacked.of(self.source, self.model.counts.rows, more)
        try:
            if self.cov.kind != "classical":
                raise NeedsOldRows(f"{self.cov.kind} errors depend on every row's new residual")
            model = updated(self.model, more, can_refit=both is not None)
        except NeedsOldRows:
            if both is None:
                raise
            self.rows("update()").verify()
            model = fit_model(self.model.spec, both.reopened())
        if both is None:  # the old variance function no longer fits, but that the spread varied must not be forgotten
            return replace(self, model=model, saved=self.saved._replace(function=None))
        return analyse(model, both, self.cov, self.as_pandas, self.positional, self.options)

    def detached(self, with_spread: bool) -> Analysis:
        """Without its rows or its clusters' sums. `with_spread` first learns what varying ranges need."""
        model, saved = self.model, self.saved
        if with_spread and self.source is not None and model.has_noise and model.responses == 1:
            with suppress(BetahatError):  # without its data the model is whole, and a varying range says what it lacks
                function = self.diagnostics.variance_function
                has_pattern = bool(function.variables or function.factors or function.tail_levels)
                saved = SavedSpread(function, has_pattern and self.diagnostics.spread_varies)
        if self.cov.kind == "CR2":
            tested = [(own, model_test(model, response)) for response, own in enumerate(model.covariances)]
            model = model.with_covariances([replace(own, small_sample=None, model_test=test) for own, test in tested])
        return replace(self, model=model, source=None, options={}, saved=saved)


def analyse(model: Model, source: Source, cov: CovSpec, as_pandas: bool, positional: bool, options: Any) -> Analysis:
    """With its covariance, and a copy of the columns used if they are small, so that later edits do not matter."""
    request = model.terms.fit_request
    if model.counts.rows * len(request.names) < MOST_COPIED_VALUES:
        source = copy_of(source, request)
    return Analysis(with_covariance(model, source, cov), cov, as_pandas, positional, source.reopened(), options)
