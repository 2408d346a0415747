"""Trying remedies before they are offered: other formulas, other responses and other covariances."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from betahat.checks.findings import UNCHANGED, Finding, IntervalChange, Remedy, Rewrite
from betahat.checks.refit import Refit
from betahat.checks.sample import DiagnosticSample
from betahat.checks.search.added_terms import Extended, extend
from betahat.checks.search.diagnosis import Diagnosis, diagnose
from betahat.checks.search.lack_of_fit import find_lack_of_fit
from betahat.checks.thresholds import CLEARLY_WORSE, LEAST_RANGE_FOR_LOG, NEGLIGIBLE
from betahat.columns import Labels, take
from betahat.core.block import Array
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError, DataChangedError
from betahat.fitting.driver import fit_model
from betahat.fitting.model import Model
from betahat.fitting.passes import DataPass
from betahat.inference.covariance import CovSpec, with_covariance
from betahat.sources.containers.values import Values
from betahat.sources.memory import Frame


class Trials:
    """A fit and its sample, with what the checks have found so far."""

    def __init__(self, rows: DataPass, options: Mapping[str, Any], sample: DiagnosticSample) -> None:
        self.rows, self.model, self.options, self.sample = rows, rows.model, dict(options), sample
        self.found: dict[str, Finding] = {}
        self.new_response: tuple[Remedy, Refit] | None = None  # which may mend several faults at once

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnose(self.sample)

    def remedy(self, rewrite: Rewrite = UNCHANGED, **more: Any) -> Remedy:
        return Remedy(self.model.terms.formula_with(*rewrite), more.pop("options", self.options), rewrite, **more)

    def fit(self, rewrite: Rewrite, inside: Array) -> Model | None:
        """Another formula on some entries of the sample, or None if it cannot be fitted."""
        terms, columns = self.model.terms, {}
        for name, column in self.sample.chunk.columns.items():
            if name != terms.spec.frequency or name in terms.predictors:
                kept = take(column, inside)
                in_own_order = kept._replace(declared=True) if isinstance(kept, Labels) else kept
                columns[name] = Values(terms.types[name], in_own_order)
        spec = terms.spec._replace(formula=terms.formula_with(*rewrite))
        with suppress(BetahatError):  # the sample may lack all but one level of a factor
            return fit_model(spec._replace(frequency=None), Frame(columns, list(columns), may_change=False))
        try:
            return fit_model(spec, self.rows.source)
        except DataChangedError:
            raise
        except BetahatError:
            return None

    def change_in_r2(self, rewrite: Rewrite, kept: Array) -> tuple[float, ...]:
        """Before and after; nothing if either cannot be fitted."""
        before = self.model if self.sample.complete else self.fit(UNCHANGED, self.sample.fair)
        after = self.fit(rewrite, self.sample.fair & kept)
        return () if before is None or after is None else (float(before.r2[0]), float(after.r2[0]))

    def transforms(self) -> list[str]:
        """The functions of the response that every row allows, the stronger first."""
        response = self.model.terms.responses[0]
        low, high = self.model.range_of(response) or (-1.0, -1.0)
        if response.kind != "name" or low < 0 or high < LEAST_RANGE_FOR_LOG * low:
            return []
        return ["log", "sqrt"] if low > 0 else ["sqrt"]

    def transformed(self, transform: str, inside: Array) -> Refit:
        """The fit's own columns, with a function of its response."""
        values = self.sample.response
        return Refit(self.sample, inside, np.log(values) if transform == "log" else np.sqrt(values / values.max()))

    def logged(self, inside: Array) -> Extended | None:
        """The logarithm of the response, with any terms that it then needs; None if some row has no logarithm."""
        if "log" not in self.transforms():
            return None
        return extend(refit := self.transformed("log", inside), find_lack_of_fit(refit))

    def rewritten(self, extended: Extended, transform: str | None) -> Remedy | None:
        """A variable is dropped where a function of it does as well alone. None if nothing changes, or a fit fails."""
        inside, rewrite = extended.refit.inside, Rewrite(transform, [t for step in extended.steps for t in step.terms])
        if not (rewrite.added or transform) or (model := self.fit(rewrite, inside)) is None:
            return None
        for step in extended.steps:
            used = [term for term in self.model.terms if step.replaces in term]
            if used == [(step.replaces,)] and used[0] not in rewrite.dropped:
                fewer = self.fit(shorter := rewrite._replace(dropped=[*rewrite.dropped, *used]), inside)
                allowed = math.exp((CLEARLY_WORSE / model.n + NEGLIGIBLE) / 2)
                if fewer is not None and fewer.sigma[0] <= allowed * model.sigma[0]:
                    model, rewrite = fewer, shorter
        plain = self.diagnosis.plain
        errors = math.sqrt(plain.sse / plain.df) * float(self.model.sigma[0]), float(model.sigma[0])
        remedy = self.remedy(rewrite, effect=() if transform else errors)
        if transform:
            self.new_response = remedy, extended.refit
        return remedy

    def robust(self, cov: CovSpec) -> Remedy:
        """Another covariance, worked out on all the rows."""
        model = self.model
        old, new = model.estimates(), with_covariance(model, self.rows.source, cov).estimates()
        columns = (old["estimate"], old["low"], old["high"], new["low"], new["high"])
        changes = tuple(map(IntervalChange, model.names, *(column.tolist() for column in columns)))
        options = {name: value for name, value in self.options.items() if name not in ("cov", "lags", "cluster")}
        options |= {"cov": cov.kind} | ({} if cov.lags is None else {"lags": cov.lags})
        # Without its role, a cluster's column would join a dot.
        formula = model.terms.expanded_formula if model.spec.clusters else model.terms.formula_with()
        return Remedy(formula, options, intervals=changes)
