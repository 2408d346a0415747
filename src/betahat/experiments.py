"""`effect`: the lift of each arm of an experiment over its control."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.columns import LABEL_KINDS, level_text
from betahat.core.block import Array
from betahat.errors import BetahatError, refuse_unknown
from betahat.fit import estimate_covariances
from betahat.fitting.estimating import fit_model
from betahat.fitting.learning import specify
from betahat.fitting.model import Model
from betahat.formula.functions import FACTOR
from betahat.formula.syntax import Node, name_node, parse_expression
from betahat.inference.covariance import Covariance, choose
from betahat.inference.distributions import t_critical
from betahat.inference.hypotheses import combination_se, test_restrictions
from betahat.inference.quality import column_means_and_deviations
from betahat.regression import open_data
from betahat.sources.base import Source
from betahat.sources.inputs import with_roles
from betahat.sources.tables import Table, make_table

_OPTIONS = (
    "outcome",
    "treatment",
    "covariates",
    "cluster",
    "control",
    "cov",
    "level",
    "weights",
    "frequency",
    "client",
)


def effect(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: str | Sequence[str] | None = None,
    *,
    cluster: Any = None,
    control: Any = None,
    cov: str | None = None,
    level: float = 0.95,
    weights: Any = None,
    frequency: Any = None,
    client: Any = None,
    **unknown: Any,
) -> Table:
    """The effect of each arm of an A/B test against the control, adjusted for covariates by Lin's estimator.

    Covariates, measured before the experiment, are column names or terms such as `log(spend)`. The control is the
    first level unless `control` names it. Errors are HC2, or CR2 with `cluster`.

    Returns a row per treated arm: `tidy()`'s columns for the absolute lift; `arm`, `control` and `control_mean`;
    the relative `lift` with `lift_low` and `lift_high`; the share of `variance_saved` by adjusting; `n` and `cov`.
    """
    refuse_unknown(unknown, _OPTIONS)
    source, roles = with_roles(open_data(data, client), weights, frequency, cluster)
    choice = choose(cov or (None if roles.clusters else "HC2"), roles.clusters, None, frequency is not None)
    response, arms = _expression(outcome, source), _expression(treatment, source)
    adjusters = [
        _expression(text, source) for text in ([covariates] if isinstance(covariates, str) else covariates or ())
    ]
    used = [name for node in adjusters for name in node.names()]
    if clash := set(map(source.resolve, used)) & set(map(source.resolve, (*response.names(), *arms.names()))):
        raise BetahatError(f"{clash.pop()!r} cannot be a covariate as well as the outcome or the treatment.")
    is_text = arms.kind == "name" and source.kind(arms.value) in LABEL_KINDS
    plain = f"{response.text} ~ {arms.text if is_text or arms.calls(*FACTOR) else f'C({arms.text})'}"

    def fitted(formula: str) -> tuple[Model, Covariance]:
        model = fit_model(specify(formula, source, *roles, required=used), source)
        return model, estimate_covariances(model, source, choice)[0]

    unadjusted = _Arms(*fitted(plain), control, level)
    terms = " + ".join(_centred(node, source) for node in adjusters)
    adjusted = _Arms(*fitted(f"{plain}*({terms})"), control, level) if adjusters else unadjusted
    rows = [adjusted.row(arm, unadjusted) for arm in adjusted.means if arm != adjusted.control]
    return make_table({key: [row[key] for row in rows] for key in rows[0]}, source.pandas_index is not None)


def _expression(text: str, source: Source) -> Node:
    """A column's name as it is, whatever signs it holds; anything else is formula text."""
    if not isinstance(text, str):
        raise BetahatError(f"effect() takes the names of columns, not {type(text).__name__}.")
    try:
        source.resolve(text)
    except BetahatError:
        if "(" not in text and "`" not in text:
            raise
        return parse_expression(text)
    return name_node(text)


def _centred(node: Node, source: Source) -> str:
    """The contrasts below centre every column anyway; doing it first as well keeps a large offset out of them."""
    return (
        f"center({node.text})"
        if node.kind == "name" and source.kind(node.value) not in LABEL_KINDS
        else f"({node.text})"
    )


class _Arms:
    """Each arm's mean outcome, were every row in that arm, as weights on the coefficients."""

    def __init__(self, model: Model, covariance: Covariance, control: Any, level: float) -> None:
        self.model, self.covariance, self.level = model, covariance, level
        design = model.design
        factor = design.structure.terms[0][0]
        self.levels = design.levels[factor.text]
        used = self.levels.used()
        self.control = used[0] if control is None else self.levels.places([control], loosely=True)[0]
        if self.control not in used:
            raise BetahatError(f"{self.levels.name!r} has no arm {level_text(control)!r}. {self.levels.offer(control)}")
        column_means = dict(zip(design.names, column_means_and_deviations(model)[0], strict=False))
        shared = np.array(
            [
                column_means[c.name] * (c.term < 0 or factor not in design.structure.terms[c.term])
                for c in design.coefficients
            ]
        )
        self.means: dict[int, Array] = {}
        for arm in used:
            own = self.name(arm)
            self.means[arm] = shared + [
                1.0 if name == own else column_means.get(name[len(own) + 1 :], 0.0) * name.startswith(own + ":")
                for name in design.names
            ]

    def name(self, arm: int) -> str:
        return f"{self.levels.name}[{level_text(self.levels.values[arm])}]"

    def contrast(self, arm: int) -> Array:
        return self.means[arm] - self.means[self.control]

    def se(self, weights: Array) -> float:
        return combination_se(self.model, self.covariance, weights)

    def row(self, arm: int, unadjusted: _Arms) -> dict[str, Any]:
        text = f"the effect of {self.name(arm)} at the covariates' means"
        absolute = test_restrictions(
            self.model, self.covariance, self.contrast(arm)[None], np.zeros(1), text, self.level
        )
        base = float(self.means[self.control] @ np.nan_to_num(self.model.coef[:, 0]))
        lift = low = high = np.nan
        if base:  # the delta method, which allows for the error in the control's mean too
            lift = absolute.estimate / abs(base)
            se = self.se(self.contrast(arm) - absolute.estimate / base * self.means[self.control]) / abs(base)
            low, high = (lift + side * float(t_critical(self.level, absolute.df_resid)) * se for side in (-1, 1))
        return {
            "term": self.name(arm),
            **{
                key: getattr(absolute, "df_resid" if key == "df" else key)
                for key in ("estimate", "se", "t", "df", "p", "low", "high")
            },
            "arm": level_text(self.levels.values[arm]),
            "control": level_text(self.levels.values[self.control]),
            "control_mean": base,
            "lift": lift,
            "lift_low": low,
            "lift_high": high,
            "variance_saved": 1 - (absolute.se / (unadjusted.se(unadjusted.contrast(arm)) or np.nan)) ** 2,
            "n": self.model.n,
            "cov": self.covariance.label,
        }
