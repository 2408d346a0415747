"""`Fit`: the estimates, a handle on the data, and methods that hand over to the other parts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from betahat.columns import Labels, end_to_end
from betahat.core.block import Array
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError, DataChangedError
from betahat.estimates import Estimates
from betahat.fitting.estimating import fit_model
from betahat.fitting.expecting import as_fitted
from betahat.fitting.model import Model
from betahat.fitting.predicting import check_unknown, predict
from betahat.fitting.rows import Rows, joined
from betahat.inference.covariance import Choice, Covariance, classical
from betahat.inference.distributions import check_level
from betahat.inference.intervals import Intervals, check_kind
from betahat.limits import MOST_COPIED_VALUES
from betahat.sources.base import Source, quietly
from betahat.sources.inputs import open_new_rows, with_columns
from betahat.sources.memory import copy_of
from betahat.sources.tables import Picked, Table

if TYPE_CHECKING:
    from pathlib import Path

    from matplotlib.figure import Figure

    from betahat.checks import Checks
    from betahat.checks.spread import Spread
    from betahat.output import PathLike
    from betahat.present.derivation import Derivation
    from betahat.present.document import Page


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """A fitted model, from `ols` or `load`. It never changes. It holds a copy of small data, and a handle on large."""

    choice: Choice = field(default_factory=Choice)
    positional: bool = False  # fitted on arrays, so that new rows need no names
    source: Source | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the keywords that `ols` was given
    saved_spread: Spread | None = None
    saved_spread_varies: bool = False

    def rows(self, feature: str = "This") -> Rows:
        """A handle for another pass over the fitted rows, which `feature` needs."""
        if self.source is None:
            raise BetahatError(
                f"{feature} needs the rows, and a saved or pickled model holds none. Fit the model on the data again."
            )
        return Rows(self.model, self.source.reopened())

    def _single_rows(self, feature: str) -> Rows:
        self._one_response(feature)
        return self.rows(feature)

    def _rows_in_order(self, feature: str, single: bool = False) -> Rows:
        rows = self._single_rows(feature) if single else self.rows(feature)
        rows.source.require_order(feature)
        return rows

    def _per_row_table(self, columns: dict[str, Any]) -> Table:
        return self._table(columns, None if self.source is None else self.source.pandas_index)

    @property
    def fitted(self) -> Array:
        """The fitted value of each input row; NaN where the row was left out."""
        return self._per_response(self._rows_in_order("fitted").residuals_and_fitted(fitted=True))

    @property
    def residuals(self) -> Array:
        """The response less the fitted value, for each input row; NaN where the row was left out."""
        return self._per_response(self._rows_in_order("residuals").residuals_and_fitted(fitted=False))

    def augment(self) -> Table:
        """Per input row: `fitted`, `residual`, `leverage`, `std_residual`, `student_residual`, `cooks_d`, `dffits`."""
        from betahat.inference.influence import augment_columns

        return self._per_row_table(augment_columns(self._rows_in_order("augment()", single=True)))

    def dfbetas(self) -> Table:
        """Per input row and coefficient: how many standard errors the row moves the coefficient by."""
        from betahat.inference.influence import dfbetas_columns

        return self._per_row_table(dfbetas_columns(self._rows_in_order("dfbetas()", single=True)))

    def press(self) -> float:
        """The sum of squared errors in predicting each row from the others; infinite if some row has leverage 1."""
        from betahat.inference.influence import press

        return press(self._single_rows("press()"))

    def new_rows(self, new: Any) -> Source:
        """Rows to predict, read as the fitted ones were."""
        names = self.model.design.structure.predictors
        source = (
            self.rows("Predicting the fitted rows").source
            if new is None
            else open_new_rows(new, names, self.positional)
        )
        source.require_order("A prediction for each row")
        return source if new is None else as_fitted(self.model, source, names, every_row=True)

    def predict(self, new: Any = None, unknown: str = "error") -> Array:
        """A prediction per row of `new`, on the scale of the formula's left side. Without `new`, the fitted values.

        It is NaN where a value is missing or the fit cannot tell, and with `unknown="missing"` for an unseen level.
        """
        check_unknown(unknown)
        return self.fitted if new is None else self._per_response(predict(self.model, self.new_rows(new), unknown))

    def intervals(
        self, source: Source, level: float, kind: str, spread: str | None, weights: Any = None, unknown: str = "error"
    ) -> tuple[Source, Intervals]:
        """What `predict_interval` maps over the new rows, for callers that stream the result."""
        self._one_response("predict_interval()")
        check_level(level)
        check_kind(kind, spread)
        check_unknown(unknown)
        column = None
        if kind == "prediction" and weights is not None:
            source, (column,) = with_columns(source, {"weights": weights})
        elif kind == "prediction":
            column = self.model.design.structure.spec.weights
            if column is not None and not source.has(column):
                where = "weights=" if column.startswith("(") else f"a column {column!r}, or weights="
                raise BetahatError(
                    f"The fit is weighted, so a prediction range needs each new row's weight. Give {where}."
                )
        varying = spread == "varying" or (spread is None and self.choice.is_hc)
        follows = self._spread if varying and kind == "prediction" and self.model.has_noise else None
        return source, Intervals(self.model, self.covariances[0], level, kind == "mean", follows, column, unknown)

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.95,
        kind: str = "prediction",
        spread: str | None = None,
        weights: Any = None,
        unknown: str = "error",
    ) -> Table:
        """A row per row of `new`: `prediction`, `low`, `high`, and whether it is `extrapolated`.

        `kind="prediction"` bounds one more observation, and `"mean"` their average. `spread="varying"` lets the range
        follow the residuals' spread, and is the default under an HC covariance; `"constant"` is the classical range.
        A weighted fit takes each new row's weight from the same column, or from `weights`. If the left side is a
        logarithm or square root, `median`, `median_low` and `median_high` are in the response's own units.
        If some row has no prediction, or with `unknown="missing"`, a last column, `note`, says why.
        """
        source, intervals = self.intervals(self.new_rows(new), level, kind, spread, weights, unknown)
        parts = list(source.map(intervals, intervals.request()))
        columns: dict[str, Any] = {name: joined([part[name] for part in parts]) for name in parts[0] if name != "note"}
        if unknown == "missing" or any(len(part["note"].values) for part in parts):
            places, notes, *_ = end_to_end([Labels(*part["note"][:2]) for part in parts])
            columns["note"] = Picked(places, notes)
        return replace(self, as_pandas=self.as_pandas or source.pandas_index is not None)._table(
            columns, source.pandas_index
        )

    @cached_property
    def _spread(self) -> Spread:
        from betahat.checks.spread import learn_spread

        if self.saved_spread is not None:
            return self.saved_spread
        return (
            self.check().spread
            if "_checks" in self.__dict__
            else learn_spread(self.rows("A range that follows the spread, unlike spread='constant',"))
        )

    @property
    def spread_varies(self) -> bool:
        """Whether the checks find that the residuals' spread is unequal, whatever `cov=` allows for."""
        return self.saved_spread_varies if self.source is None else self.check().spread_varies

    @cached_property
    def _checks(self) -> Checks:
        from betahat.checks import run_checks

        return quietly(run_checks, self._single_rows("check()"), self.covariances[0], self.options)

    def check(self) -> Checks:
        """Test the six assumptions. Each `checks[name]` has a `status`, a `message` and perhaps a `remedy`."""
        return self._checks

    def page(self, level: float = 0.95) -> Page:
        """What `print(fit)` shows, which also converts to HTML, Markdown and LaTeX."""
        from betahat.present.document import Page
        from betahat.present.summary import summary_parts

        return Page(summary_parts(self, level))

    def summary(self, level: float = 0.95) -> Page:
        """What `print(fit)` shows, then the verdicts of the checks."""
        from betahat.present.verdicts import verdict_parts

        page = self.page(level)
        if self.source is not None and self.model.design.layout.responses == 1:
            page.parts += verdict_parts(self.check())
        return page

    def __repr__(self) -> str:
        return str(self.page())

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()

    def explain(self, predict: Any = None) -> Derivation:
        """The derivation of this fit from its own numbers, with the prediction for one new row worked out if given."""
        from betahat.present.derivation import derive

        self._one_response("explain()")
        return derive(self, None if predict is None else self.new_rows(predict))

    def plot(self, kind: str = "checks", path: PathLike | None = None) -> Figure:
        """A Matplotlib figure, also saved if `path` is given.

        `kind` is `"checks"` (six panels), `"fit"`, `"coefficients"`, `"partial"` or `"loss"`, or one check's name.
        """
        from betahat.present.plots import plot

        self._one_response("plot()")
        return plot(self, kind, path)

    def report(self, path: PathLike, predict: Any = None) -> Path:
        """Write one self-contained HTML file: verdict, coefficients, checks, remedies, plots and derivation."""
        from betahat.present.report import write_report

        self._one_response("report()")
        return write_report(self, path, None if predict is None else self.new_rows(predict))

    def update(
        self, more: Any, y: Any = None, *, weights: Any = None, frequency: Any = None, cluster: Any = None
    ) -> Fit:
        """A new fit on the old rows and `more`. For arrays, pass `X, y`, and again any option that was an array."""
        from betahat.fitting.updating import NeedsOldRows, updated
        from betahat.sources.inputs import open_more
        from betahat.sources.stacked import Stacked

        spec = self.model.design.structure.spec
        added = open_more(spec, self.model.design.structure.predictors, more, y, weights, frequency, cluster)
        names = self.model.design.structure.fit_request.names
        added = as_fitted(self.model, added, [name for name in names if not name.startswith("(")])
        both: Source | None = None if self.source is None else Stacked.of(self.source, self.model.counts.rows, added)
        try:
            if self.choice.kind != "classical":
                raise NeedsOldRows(f"{self.choice.kind} errors depend on every row's new residual")
            model = updated(self.model, added, self.source is not None)
        except NeedsOldRows:
            if both is None:
                raise
            self.rows().verify()
            model = fit_model(spec, both.reopened())
        both = None if both is None else kept_source(model, both)
        covariances = estimate_covariances(model, both, self.choice)
        source = None if both is None else both.reopened()
        # The old spread no longer fits the model, but that it varied must not be forgotten.
        return replace(self, model=model, covariances=covariances, source=source, saved_spread=None)

    def detached(self, with_spread: bool) -> Fit:
        """The fit without its data or its clusters' sums. `with_spread` first learns what varying ranges need."""
        spread, varies = self.saved_spread, self.saved_spread_varies
        if self.source is not None and self.model.has_noise and self.model.design.layout.responses == 1:
            try:
                if with_spread or "_checks" in self.__dict__:
                    varies, spread = self.spread_varies, self._spread
                elif self.choice.is_hc or "_spread" in self.__dict__:
                    spread = self._spread
            except DataChangedError:
                pass  # the model is still whole, and a varying range will say that it needs the rows
        covariances = [c if c.small_sample is None else replace(c, small_sample=None) for c in self.covariances]
        copy = replace(
            self, covariances=covariances, source=None, options={}, saved_spread=spread, saved_spread_varies=varies
        )
        if self.choice.kind == "CR2":
            copy.__dict__["model_tests"] = self.model_tests
        return copy

    def __copy__(self, memo: Any = None) -> Fit:
        return self

    __deepcopy__ = __copy__

    def __getstate__(self) -> dict[str, Any]:
        return self.detached(with_spread=False).__dict__

    def save(self, path: PathLike) -> None:
        """Write the model as a JSON file that holds no rows and no code. See `load`."""
        from betahat.storage import save

        save(self.detached(with_spread=True), path, () if self.source is None else self.source.paths)


def kept_source(model: Model, source: Source) -> Source:
    """A copy of the columns used if they are small, so that nothing done to the data afterwards matters."""
    request = model.design.structure.fit_request
    return copy_of(source, request) if model.counts.rows * len(request.names) < MOST_COPIED_VALUES else source


def estimate_covariances(model: Model, source: Source | None, choice: Choice) -> list[Covariance]:
    responses = model.design.layout.responses
    if choice.kind == "classical" or source is None:
        return [classical(model)] * responses
    from betahat.inference.sandwich import estimate_covariance

    return [quietly(estimate_covariance, Rows(model, source, response), choice) for response in range(responses)]
