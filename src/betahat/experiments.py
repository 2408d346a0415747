"""`effect`: the lift of each arm of an experiment over its control."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from betahat.columns import LABEL_KINDS, Chunk, level_text
from betahat.core.block import Array
from betahat.core.distributions import t_critical
from betahat.core.folds import Several
from betahat.errors import BetahatError, listing, refuse_unknown
from betahat.fit import PerRow
from betahat.fitting.computed import with_expressions
from betahat.fitting.driver import fit_model
from betahat.fitting.learning import specify
from betahat.fitting.model import Model
from betahat.formatting import counted
from betahat.formula.syntax import parse_expression
from betahat.formula.terms import terms_of
from betahat.formula.tree import Node, name_node, quote
from betahat.inference.covariance import CovKind, choose_covariance, with_covariance
from betahat.inference.estimands import cannot_tell, estimated
from betahat.present.account import account
from betahat.sources.base import Source
from betahat.sources.inputs import with_roles
from betahat.sources.opening import open_data
from betahat.sources.result_tables import Table, make_table, records
from betahat.sources.views import Filled, Gaps, indicator_name


def effect(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: str | Sequence[str] | None = None,
    *,
    cluster: Any = None,
    control: Any = None,
    cov: CovKind | None = None,
    level: float = 0.95,
    weights: PerRow = None,
    frequency: PerRow = None,
    subset: PerRow = None,
    client: Any = None,
    **unknown: Any,
) -> Table:
    """The effect of each arm of an A/B test against the control, adjusted for covariates by Lin's estimator.

    Covariates, measured before the experiment, are column names or terms such as `log(spend)`. The control is the
    first level unless `control` names it. Errors are HC2, or CR2 with `cluster`.

    Returns a row per treated arm: `tidy()`'s columns for the absolute lift; `arm`, `control` and `control_mean`;
    the relative `lift` with `lift_low` and `lift_high`; the share of `variance_saved` by adjusting; `n`, `cov`,
    `n_left_out` and `notes`. A row whose covariate is missing is kept, with the value filled in.
    """
    refuse_unknown(unknown, effect)
    source, roles = with_expressions(*with_roles(open_data(data, client), weights, frequency, cluster), subset)
    chosen = choose_covariance(cov or (None if roles.clusters else "HC2"), roles)
    response, arms = _expression(outcome, source), _expression(treatment, source)
    texts = [covariates] if isinstance(covariates, str) else covariates or ()
    adjusters = [_expression(text, source) for text in texts]
    used = [name for node in adjusters for name in node.names()]
    if clash := set(map(source.resolve, used)) & set(map(source.resolve, (*response.names(), *arms.names()))):
        raise BetahatError(f"{clash.pop()!r} cannot be a covariate as well as the outcome or the treatment.")
    is_text = arms.kind == "name" and source.kind(arms.value) in LABEL_KINDS
    plain = f"{response.text} ~ {arms.text if is_text or arms.function.is_factor else f'C({arms.text})'}"

    def fitted(terms: Sequence[str], source: Source) -> _Arms:
        model = fit_model(specify(f"{plain}*({' + '.join(terms)})" if terms else plain, source, roles), source)
        return _Arms(with_covariance(model, source, chosen), control, level)

    unadjusted, terms = fitted([], source), [_centred(node, source) for node in adjusters]
    gaps = _gaps(f"{plain} + {' + '.join(terms)}", source, used) if terms else {}
    filled, marked = Filled(source, gaps) if gaps else source, sorted(gaps, key=lambda name: -gaps[name].missing)
    while True:
        adjusted = fitted([*terms, *(quote(indicator_name(name)) for name in marked)], filled) if terms else unadjusted
        if not marked or adjusted.are_known():
            break
        marked.pop()  # some arm has too few rows with this gap to learn anything from it
    model = adjusted.model
    notes = [*account(model.design, model.counts, with_baselines=False), *_filling_notes(gaps, marked)]
    notes += adjusted.notes(unadjusted)
    shared = {"n_left_out": model.counts.rows - model.counts.used, "notes": " ".join(notes)}
    rows = [adjusted.row(arm, unadjusted) | shared for arm in adjusted.means if arm != adjusted.control]
    table = make_table({key: [row[key] for row in rows] for key in rows[0]}, source.pandas_index is not None)
    # A notebook shows this table in words, and any table made from it as usual.
    object.__setattr__(table, "_repr_html_", partial(_as_html, rows, outcome, texts, level))
    return table


def _as_html(*described: Any) -> str:
    from betahat.present.page import Page
    from betahat.present.tables import effect_parts

    return Page(effect_parts(*described))._repr_html_()


def _gaps(formula: str, source: Source, names: Sequence[str]) -> dict[str, Gaps]:
    """Of the covariates that have any. Leaving their rows out would give the effect on the others alone."""
    request = terms_of(specify(formula, source)).fit_request._replace(names=tuple(dict.fromkeys(names)))
    found = source.fold(_each_columns_gaps, request._replace(as_labels=request.as_labels & set(names)))
    if empty := [name for name, gaps in found.items() if not gaps.present]:
        raise BetahatError(f"{empty[0]!r} has no values. Leave it out of the covariates.")
    return {name: gaps for name, gaps in found.items() if gaps.missing}


def _each_columns_gaps(chunk: Chunk) -> Several:
    return Several({name: Gaps.of(column) for name, column in chunk.columns.items()})


def _filling_notes(gaps: Mapping[str, Gaps], marked: Sequence[str]) -> list[str]:
    return [
        f"{name} is missing in {counted(own.missing, 'row')}, kept by filling it in"
        + (" and adjusting for its being missing." if name in marked else ".")
        for name, own in gaps.items()
    ]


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
    is_number = node.kind == "name" and source.kind(node.value) not in LABEL_KINDS
    return f"center({node.text})" if is_number else f"({node.text})"


class _Arms:
    """Each arm's mean outcome, were every row in that arm, as weights on the coefficients."""

    def __init__(self, model: Model, control: Any, level: float) -> None:
        self.model, self.level, design = model, level, model.design
        factor = design.terms[0][0]
        self.levels = design.levels[factor.text]
        used = self.levels.used()
        self.control = used[0] if control is None else self.levels.places([control], loosely=True)[0]
        if self.control not in used:
            raise BetahatError(f"{self.levels.name!r} has no arm {level_text(control)!r}. {self.levels.offer(control)}")
        means = dict(zip(design.names, model.means_and_deviations()[0], strict=False))
        shared = np.array([0.0 if factor in own.term else means[own.name] for own in design.coefficients])
        self.means: dict[int, Array] = {}
        for arm in used:
            own = {self.name(arm): 1.0} | {f"{self.name(arm)}:{name}": mean for name, mean in means.items()}
            self.means[arm] = shared + [own.get(name, 0.0) for name in design.names]

    def name(self, arm: int) -> str:
        return f"{self.levels.name}[{level_text(self.levels.values[arm])}]"

    def contrast(self, arm: int) -> Array:
        return self.means[arm] - self.means[self.control]

    def are_known(self) -> bool:
        """Whether every arm's mean can be estimated, with a standard error."""
        return not np.isnan(estimated(self.model, np.array(list(self.means.values()))).se).any()

    def notes(self, unadjusted: _Arms) -> list[str]:
        names = zip(self.model.names, self.model.aliased, strict=True)
        aliased = [name for name, is_aliased in names if is_aliased and ":" not in name and name[0] != "("]
        found = [f"Left out, as adding nothing to the other covariates: {listing(aliased)}."] if aliased else []
        return found + list(unadjusted.model.covariance.notes)

    def row(self, arm: int, unadjusted: _Arms) -> dict[str, Any]:
        weights = self.contrast(arm)[None]
        if (unknowable := self.model.undetermined(weights)[0]).any():
            raise cannot_tell(self.model, f"the effect of {self.name(arm)} at the covariates' means", unknowable)
        (absolute,) = records(estimated(self.model, weights).columns(self.level))
        plain_se = float(estimated(unadjusted.model, unadjusted.contrast(arm)[None]).se[0])
        base = float(self.means[self.control] @ np.nan_to_num(self.model.coef[:, 0]))
        lift = low = high = np.nan
        if base:  # the delta method, which allows for the error in the control's mean too
            lift = absolute["estimate"] / abs(base)
            se = float(estimated(self.model, weights - absolute["estimate"] / base * self.means[self.control]).se[0])
            low, high = (
                lift + side * float(t_critical(self.level, absolute["df"])) * se / abs(base) for side in (-1, 1)
            )
        return {
            "term": self.name(arm),
            **absolute,
            "arm": level_text(self.levels.values[arm]),
            "control": level_text(self.levels.values[self.control]),
            "control_mean": base,
            "lift": lift,
            "lift_low": low,
            "lift_high": high,
            "variance_saved": 1 - (absolute["se"] / (plain_se or np.nan)) ** 2,
            "n": self.model.n,
            "cov": self.model.covariance.label,
        }
