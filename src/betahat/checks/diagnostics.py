"""Running the checks on a fit."""

from collections.abc import Callable, Mapping
from typing import Any

from betahat.checks.assumptions.collinearity import check_collinearity
from betahat.checks.assumptions.homoscedasticity import check_homoscedasticity
from betahat.checks.assumptions.independence import check_independence
from betahat.checks.assumptions.influence import check_influence
from betahat.checks.assumptions.linearity import check_linearity
from betahat.checks.assumptions.missing_codes import check_missing_codes
from betahat.checks.assumptions.normality import check_normality
from betahat.checks.findings import Finding, Unjudged
from betahat.checks.remedies import Trials
from betahat.checks.sample import DiagnosticSample, Sample, draw_sample
from betahat.checks.statistics import Statistic, standard_statistics
from betahat.core.folds import quietly
from betahat.core.lazy import cached_property
from betahat.fitting.model import Model
from betahat.fitting.passes import DataPass
from betahat.inference.intervals import Intervals
from betahat.sources.base import Source

# In the order in which they run: each may use what the earlier ones found.
CHECKS: dict[str, Callable[[Trials], Finding]] = {
    "collinearity": check_collinearity,
    "influence": check_influence,
    "linearity": check_linearity,
    "independence": check_independence,
    "homoscedasticity": check_homoscedasticity,
    "normality": check_normality,
}


class Diagnostics:
    """All that the rows show of a fit's assumptions. Each part is worked out when first asked for."""

    def __init__(
        self,
        model: Model,
        source: Source,
        whole: Source | None,
        options: Mapping[str, Any],
        intervals: Callable[[], Intervals],
    ) -> None:
        """`whole` also has the columns that the fit does not use. Remedies repeat the `options`."""
        self.model, self.source, self._options = model, source, options
        self._whole, self.intervals = whole, intervals

    def _rows(self) -> DataPass:
        return DataPass(self.model, self.source.reopened())

    @cached_property
    def sample(self) -> Sample:
        return quietly(draw_sample, self._rows())

    @cached_property
    def statistics(self) -> Mapping[str, Statistic]:
        return quietly(standard_statistics, self._rows(), DiagnosticSample(self.model, self.sample))

    @cached_property
    def findings(self) -> Mapping[str, Finding]:
        """One pass over the rows, and one more if a robust covariance is the remedy."""
        trials = Trials(self._rows(), self._options, DiagnosticSample(self.model, self.sample))
        unjudged = Unjudged("unknown", reason=quietly(_run, trials))
        return {name: trials.found.get(name, unjudged) for name in CHECKS}


def _run(trials: Trials) -> Any:
    """Fill in `trials.found`, and give the reason for any checks that it then lacks."""
    if trials.model.has_noise and (coded := check_missing_codes(trials)) is not None:
        trials.found["influence"] = coded
        return "codes"
    for name, check in CHECKS.items():
        trials.found[name] = check(trials)
        if not trials.model.has_noise:  # only the predictors can be judged
            return "exact" if trials.model.df_resid else "saturated"
        if name == "linearity" and not trials.diagnosis.clean.has_noise:
            break
    return "otherwise exact"
