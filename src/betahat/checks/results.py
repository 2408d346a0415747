"""`Checks`: the six verdicts on a fit, with its sample, its spread and the textbook statistics."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from betahat.checks.cases import Cases
from betahat.checks.collinearity import check_collinearity
from betahat.checks.diagnosis import diagnose
from betahat.checks.homoscedasticity import check_homoscedasticity, evening_rewrite
from betahat.checks.independence import check_independence
from betahat.checks.influence import check_influence
from betahat.checks.linearity import check_linearity
from betahat.checks.normality import check_normality
from betahat.checks.sample import Sample, draw_sample
from betahat.checks.sentinels import check_sentinels
from betahat.checks.spread import Spread, spread_of
from betahat.checks.statistics import Statistic, standard_statistics
from betahat.checks.trials import Trials
from betahat.checks.verdict import Verdict
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError, suggestion
from betahat.fitting.rows import Rows
from betahat.inference.covariance import Covariance
from betahat.sources.base import quietly

if TYPE_CHECKING:
    from betahat.present.document import Page

NAMES = ("linearity", "independence", "homoscedasticity", "normality", "collinearity", "influence")


class UnknownCheckError(BetahatError, KeyError):
    """A name that is none of the six."""

    __str__ = BetahatError.__str__


class Checks(Mapping[str, Verdict]):
    """A verdict per assumption. The textbook statistics are attributes, and cost one more pass when first read."""

    def __init__(self, verdicts: Mapping[str, Verdict], rows: Rows, sample: Sample, spread_varies: bool) -> None:
        self._verdicts = {name: verdicts[name] for name in NAMES}
        self.model, self.source = rows.model, rows.source.reopened()
        self.sample = sample
        self.spread_varies = spread_varies  # whatever the fit's covariance allows for

    def __getitem__(self, name: str) -> Verdict:
        if name not in self._verdicts:
            raise UnknownCheckError(f"There is no check {name!r}. {suggestion(str(name), NAMES)}")
        return self._verdicts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    @cached_property
    def spread(self) -> Spread:
        """What prediction ranges follow under `spread="varying"`."""
        return quietly(spread_of, Cases(self.model, self.sample))

    @cached_property
    def statistics(self) -> Mapping[str, Statistic]:
        """The textbook statistics, by the names of the attributes below."""
        return quietly(standard_statistics, Rows(self.model, self.source.reopened()), Cases(self.model, self.sample))

    @property
    def breusch_pagan(self) -> Statistic:
        """Koenker's studentised test of the squared residuals against the model's columns."""
        return self.statistics["breusch_pagan"]

    @property
    def reset(self) -> Statistic:
        """Ramsey's test of the fitted values' squares and cubes."""
        return self.statistics["reset"]

    @property
    def durbin_watson(self) -> Statistic:
        """The statistic alone, without a p-value."""
        return self.statistics["durbin_watson"]

    @property
    def breusch_godfrey(self) -> Statistic:
        """Of order 1, in its chi-squared form."""
        return self.statistics["breusch_godfrey"]

    @property
    def shapiro_wilk(self) -> Statistic:
        """Past 5,000 rows, on a sample of about that many."""
        return self.statistics["shapiro_wilk"]

    @property
    def jarque_bera(self) -> Statistic:
        """The test of skewness and kurtosis together."""
        return self.statistics["jarque_bera"]

    def to_plain(self) -> dict[str, Any]:
        """The verdicts, for JSON."""
        return {name: verdict.to_plain() for name, verdict in self.items()}

    def statistics_to_plain(self) -> dict[str, Any]:
        """The textbook statistics, for JSON."""
        return {name: statistic._asdict() for name, statistic in self.statistics.items()}

    def page(self) -> Page:
        """What printing shows, which also converts to HTML, Markdown and LaTeX."""
        from betahat.present.document import Page
        from betahat.present.verdicts import verdict_parts

        return Page(verdict_parts(self, detailed=True))

    def __repr__(self) -> str:
        return str(self.page())

    def _repr_html_(self) -> str:
        return self.page()._repr_html_()


def run_checks(rows: Rows, covariance: Covariance, options: Mapping[str, Any]) -> Checks:
    """One pass over the rows, and one more if a robust covariance is the remedy. `options` are the fit's keywords."""
    return quietly(_run, rows, covariance, options)


def _run(rows: Rows, covariance: Covariance, options: Mapping[str, Any]) -> Checks:
    model, sample = rows.model, draw_sample(rows)
    trials = Trials(rows, covariance, options, Cases(model, sample))
    verdicts = {"collinearity": check_collinearity(trials)}
    if not model.has_noise:
        reason = "The fit is exact" if model.df_resid else "There are only as many rows as coefficients"
        silent = Verdict("unknown", f"{reason}, so there are no errors to check.")
        return Checks(dict.fromkeys(NAMES, silent) | verdicts, rows, sample, False)
    diagnosis = diagnose(trials.cases)
    if (coded := check_sentinels(trials)) is not None:
        silent = Verdict("unknown", "This cannot be judged while codes for missing values are among the numbers.")
        return Checks(
            dict.fromkeys(NAMES, silent) | {"influence": coded}, rows, sample, bool(diagnosis.scatter.profiles)
        )
    verdicts["influence"] = check_influence(trials, diagnosis)
    verdicts["linearity"], new = check_linearity(trials, diagnosis)
    if not diagnosis.clean.has_noise:
        silent = Verdict("unknown", "Apart from the fault found, the fit is exact, so there are no errors to check.")
        return Checks(dict.fromkeys(NAMES, silent) | verdicts, rows, sample, False)
    verdicts["independence"] = serial = check_independence(trials, diagnosis.clean)
    correlation = serial.figures["correlation"] if serial.status == "problem" or serial.allowed_for else 0.0
    new = new if new is not None and new.transform else evening_rewrite(trials, diagnosis)
    verdicts["homoscedasticity"] = check_homoscedasticity(trials, diagnosis, new, serial.remedy)
    verdicts["normality"] = check_normality(trials, diagnosis.clean, new, correlation)
    return Checks(verdicts, rows, sample, bool(diagnosis.scatter.profiles))
