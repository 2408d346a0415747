"""What each check found, and its remedy, in plain words."""

import math
from functools import singledispatch
from typing import NamedTuple

from betahat.checks.assumptions.collinearity import Collinearity
from betahat.checks.assumptions.homoscedasticity import Homoscedasticity
from betahat.checks.assumptions.independence import Independence
from betahat.checks.assumptions.influence import Influence
from betahat.checks.assumptions.linearity import Linearity
from betahat.checks.assumptions.missing_codes import MissingCodes
from betahat.checks.assumptions.normality import Normality
from betahat.checks.findings import Finding, Move, Remedy, Unjudged
from betahat.checks.thresholds import (
    CURVE_LEVEL,
    ENOUGH_DF_FOR_COEFFICIENTS,
    EXTREME_ROWS,
    HINT_LEVEL,
    LEAST_CORRELATION,
    LEAST_CURVE,
    MOST_INFLATION,
    NOTABLE_MOVE,
    SPREAD_LEVEL,
)
from betahat.columns import level_text, row_name
from betahat.errors import listing
from betahat.fitting.model import Model
from betahat.formatting import BLANK, counted, digits_for, number, percent, share
from betahat.formula.terms import term_label

_PLAINLY_OFF = 3.0  # standard deviations
_RANGES = 'Prediction ranges need spread="varying", which follows the spread'
_STILL_SOUND = "Predictions for rows like these are still sound."
_UNJUDGED = {
    "exact": "The fit is exact, so there are no errors to check.",
    "saturated": "There are only as many rows as coefficients, so there are no errors to check.",
    "otherwise exact": "Apart from the fault found, the fit is exact, so there are no errors to check.",
    "codes": "This cannot be judged while codes for missing values are among the numbers.",
    "frequencies": "Rows that stand for several observations have no order in which to look for dependence.",
    "unordered": "The rows come in no fixed order. To look for dependence, sort the query by time.",
    "sorted": "The rows are sorted by {}, which makes neighbours alike, so dependence cannot be judged.",
}


class Words(NamedTuple):
    message: str
    advice: str = ""  # for a remedy


@singledispatch
def words(found: Finding, model: Model) -> Words:
    """A check with no words of its own is shown by its figures."""
    figures = listing(f"{name} {number(value)}" for name, value in found.figures.items())
    return Words(f"Measured: {figures}.", found.remedy.advice if found.remedy else "")


def _too_few(question: str) -> Words:
    return Words(f"There are too few rows to tell {question}.")


def _rewriting(remedy: Remedy, model: Model, effect: str) -> str:
    transform, added, dropped = remedy.rewrite
    changes = [f"model {transform}({model.response})"] if transform else []
    if named := listing("an intercept" if term == "1" else term for term in added):
        replaced = listing(term[0].label for term in dropped)
        changes.append(f"use {named} in place of {replaced}" if dropped else f"add {named}")
    change = " and ".join(changes)
    return f"{change[0].upper()}{change[1:]}. Tried on the data, this {effect}."


def _widening(remedy: Remedy, model: Model) -> str:
    slopes = remedy.intervals[1:] if model.terms.intercept else remedy.intervals
    most = max(slopes or remedy.intervals, key=lambda change: abs(math.log(change.ratio)))
    if abs(most.ratio - 1) < 0.05:
        return "The estimates stay the same, and the intervals of the slopes change by less than 5%."
    change = f"{abs(most.ratio - 1):.0%} {'wider' if most.ratio > 1 else 'narrower'}"
    change = f"{most.ratio:.1f} times as wide" if most.ratio >= 2 else change
    return f"The estimates stay the same, and the interval for {most.term} becomes {change}."


@words.register
def _unjudged(found: Unjudged, model: Model) -> Words:
    return Words(_UNJUDGED[found.reason].format(model.response))


@words.register
def _linearity(found: Linearity, model: Model) -> Words:
    response, p, remedy = model.response, found.figures.get("p", 1.0), found.remedy
    if found.status == "unknown":
        return _too_few("whether the relationship is straight")
    if not found.can_bend:
        return Words("The model has no predictor that could bend or interact in a way that it misses.")
    if found.status == "ok" and p < CURVE_LEVEL:
        return Words(f"There is a faint curve, but at under {LEAST_CURVE:.0%} of the noise it is too small to matter.")
    if found.status == "ok" and p < HINT_LEVEL:
        return Words("The residuals hint at a curve or an interaction, but too weakly to rely on.")
    if found.status == "ok":
        return Words("The residuals show no curve and no missed interaction.")
    match found.columns:
        case (first, second):
            what = f"The effect of {first} on {response} depends on {second}, which the formula leaves out."
        case (only,):
            what = f"{response} bends with {only} in a way that the formula does not follow."
        case _:
            what = f"The residuals follow a curve from low predictions of {response} to high ones."
    typical, largest = (number(miss, 2) for miss in found.misses)
    misses = f"The fit misses the average of {response} by about {typical}, and in places by {largest}."
    effect = "removes the pattern" if found.is_removed else "reduces the pattern"
    if remedy and remedy.effect and remedy.effect[1] < 0.99 * remedy.effect[0]:
        effect += f", and the typical error falls from {number(remedy.effect[0], 3)} to {number(remedy.effect[1], 3)}"
    advice = _rewriting(remedy, model, effect) if remedy else ""
    return Words(f"{what} {misses} This distorts the coefficients and the predictions.", advice)


@words.register
def _independence(found: Independence, model: Model) -> Words:
    correlation, kind = found.figures["correlation"], model.covariance.kind
    shown, relation = number(correlation, 2), "similar" if correlation > 0 else "opposite"
    what = f"Neighbouring rows have {relation} errors (correlation {shown})"
    if found.status == "unknown":
        return _too_few("whether neighbouring rows have related errors")
    if found.allowed_for:
        where = ", but within clusters" if model.spec.clusters else ""
        return Words(f"{what}{where}, which the {kind} standard errors allow for.")
    if found.status == "ok" and found.figures["p"] < HINT_LEVEL:
        why = "too weak to matter" if abs(correlation) < LEAST_CORRELATION else "which could well be chance"
        return Words(f"The errors of neighbouring rows have a correlation of {shown}, {why}.")
    if found.status == "ok":
        return Words("Neighbouring rows have unrelated errors.")
    what += ", even across clusters" if model.spec.clusters else ""
    what += ", as happens over time or within groups" if correlation > 0 else ""
    harm = "too small, and p-values too convincing" if correlation > 0 else "wrong"
    advice = "Use HAC standard errors (or, if the rows come in groups such as firms or people, cluster by that column)."
    advice = f"{advice} {_widening(found.remedy, model)}" if found.remedy else ""
    return Words(f"{what}. The coefficients are still sound, but standard errors may be {harm}.", advice)


@words.register
def _homoscedasticity(found: Homoscedasticity, model: Model) -> Words:
    p, kind, remedy = found.figures["p"], model.covariance.kind, found.remedy
    if found.status == "unknown":
        return _too_few("whether the errors are the same size everywhere")
    if not found.columns and p < SPREAD_LEVEL:
        return Words("The size of the errors varies a little, but too little to matter.")
    if not found.columns and p < HINT_LEVEL:
        return Words("The size of the errors may vary, but the signs of it are too weak to rely on.")
    if not found.columns:
        return Words("The errors are about the same size everywhere.")
    (first, *others), (wide, narrow) = found.columns, (_place(place, found.span) for place in found.places)
    errors, ratio = "errors" if model.spec.weights is None else "weighted errors", number(found.figures["ratio"], 2)
    what = f"The {errors} are {ratio} times as large where {first} is {wide} as where it is {narrow}."
    what += f" They also vary with {listing(others)}." if others else ""
    if remedy is None:
        default = "and is the default here" if kind.startswith("HC") else "and is the command line's default"
        allowed = f"The {kind} standard errors allow for that, but they mend nothing else."
        return Words(f"{what} {allowed} {_RANGES} {default}.")
    if not remedy.intervals:
        advice = _rewriting(remedy, model, "evens out the errors, which are then in proportion to the prediction")
    elif remedy.options["cov"] == "HAC":
        advice = f"The HAC standard errors that allow for dependent rows allow for this too. {_RANGES}."
    else:
        advice = "Use HC3 standard errors, with which prediction ranges also follow the spread. "
        advice += _widening(remedy, model)
    harm = "and a prediction range of constant width is too narrow in some places and too wide in others."
    sound = "The coefficients are still sound, but standard errors and p-values may not be"
    return Words(f"{what} {sound}, {harm}", advice)


def _place(place: str | float, span: float) -> str:
    if isinstance(place, str):
        return place
    digits = 2 if abs(place) < 3 * span else digits_for(place, span)
    return f"about {number(float(f'{place:.{digits}g}'), digits)}"


@words.register
def _normality(found: Normality, model: Model) -> Words:
    if found.status == "unknown":
        return _too_few("whether the errors are bell-shaped")
    if found.status == "ok" and found.figures["p"] < HINT_LEVEL:
        return Words("The errors are not exactly bell-shaped, but nothing shows them to be far enough off to matter.")
    if found.status == "ok":
        return Words("The errors are close to bell-shaped.")
    (above, below), (half, most), (row, size) = found.beyond, found.within, found.furthest
    holds = f"A 50% range holds {percent(half, 2)} of the rows, and a 99% range {percent(most)}."
    what = {
        "two values": f"{model.response} takes only two values, so its errors cannot be bell-shaped.",
        "lopsided": f"The errors are lopsided, with a long tail {'above' if found.figures['skewness'] > 0 else 'below'}"
        f" the fit: {percent(above, 2)} of the rows lie above a 95% range and {percent(below, 2)} below it, instead of "
        "2.5% each.",
        "long tails": f"The errors have long tails: most are small and a few are large, such as {size:.0f} times the "
        f"usual size in {row_name(row)}. {holds}",
        "flat": f"The errors are flatter or lumpier than a bell curve. {holds}",
    }[found.shape]
    harm = "This affects prediction ranges and, with so few rows, makes intervals and p-values approximate."
    if model.df_resid >= ENOUGH_DF_FOR_COEFFICIENTS:
        harm = "This affects prediction ranges only: with this many rows, the coefficients and their intervals hold."
    advice = 'Keep the fit, and ask for ranges with spread="varying", which takes their width from the actual errors.'
    if found.remedy and not found.remedy.spread:
        advice = _rewriting(found.remedy, model, "makes the errors bell-shaped")
    return Words(f"{what} {harm}", advice)


@words.register
def _collinearity(found: Collinearity, model: Model) -> Words:
    if found.status == "unknown":
        return _too_few("how well the data pins down each effect")
    if found.status == "ok":
        return Words(_overlap(found.figures["vif"], found.predictors))
    (name, *others), vif, remedy = found.columns, found.figures["vif"], found.remedy
    dropped = listing(map(term_label, remedy.rewrite.dropped if remedy else ()))
    if found.aliased:
        what = f"an exact combination of {listing(others)}" if others else "the same in every row"
        more = {1: "", 2: " So is one more column."}.get(found.aliased, f" So are {found.aliased - 1} more columns.")
        message = f"{name} is {what}, so it has no effect of its own to estimate.{more} {_STILL_SOUND}"
        return Words(message, f"Leave out {dropped}. The fit stays the same.")
    old, new = map(share, remedy.effect) if remedy else (BLANK, BLANK)
    cost = f"goes from {old} to {new}" if old != new else f"stays {'undefined' if old == BLANK else f'at {old}'}"
    return Words(
        f"{name} is nearly determined by {listing(others) or 'the other predictors'} (variance inflation "
        f"{number(vif, 3)}), so the data cannot tell their effects apart, and its interval is "
        f"{number(math.sqrt(vif), 2)} times as wide as it would be. {_STILL_SOUND}",
        f"If you need steadier coefficients, leave out {dropped}; the rest then carry the shared effect. "
        f"Tried on the data, this ends the overlap, and R² {cost}.",
    )


def _overlap(vif: float, predictors: int) -> str:
    widening = number(math.sqrt(vif), 2)
    if predictors < 2:
        return "There are no two separate predictors that could be confused."
    if vif < 1.1:
        return "The predictors hardly overlap, so their effects can be told apart."
    if vif < MOST_INFLATION:
        return f"The predictors can be told apart: overlap widens no interval more than {widening} times."
    cause = "but that comes mostly of having so many predictors for so few rows"
    return f"Overlap widens an interval up to {widening} times (variance inflation {number(vif, 3)}), {cause}."


@words.register
def _influence(found: Influence, model: Model) -> Words:
    odd, lone, said = found.odd, found.lone, list[str]()
    if found.status == "unknown":
        return _too_few("whether one of them sways the fit")
    if found.status == "ok":
        said.append("No row is both out of line and able to sway the fit.")
        if odd:
            said.append(f"The most influential is {row_name(odd[0])}: without it, {_shift(found.moves[0])}.")
        if found.unchecked:
            some = counted(found.unchecked, "row") if found.is_complete else "Some rows"
            said.append(f"{some} cannot be checked, for want of others in the same category.")
        return Words(" ".join(said))
    if odd and found.distance < _PLAINLY_OFF:
        verb = "has unusual predictors, and pulls" if len(odd) == 1 else "have unusual predictors, and pull"
        said.append(f"{_named(odd)} {verb} the fit away from the trend of the other rows.")
    elif odd:
        far = number(found.distance, 2) if found.distance < 1e5 else "over 100,000"
        verb, far = ("lies", far) if len(odd) == 1 else ("lie", f"up to {far}")
        said.append(f"{_named(odd)} {verb} far from what the other rows predict, by {far} times the usual error.")
    if lone:
        verb = "is" if len(lone) == 1 else "are"
        said.append(f"{_named(lone)} {verb} so unlike the others that part of the fit rests there alone, unchecked.")
    if len(odd) >= EXTREME_ROWS and not found.is_complete:
        said.append("These are only the worst: there may be more.")
    them = "it" if len(odd + lone) == 1 else "them"
    said.append(_harm(found.moves, found.figures["sigma_ratio"], them))
    if not found.rows:
        said.append("The rows come in no fixed order, so to find them by number, sort or collect the query.")
    advice = f"Look at {_named(odd + lone).lower()} for slips such as a wrong unit or a misplaced digit."
    return Words(" ".join(said), f"{advice} Correct {them} if you can, and leave {them} out only if you have a reason.")


def _named(positions: tuple[int, ...]) -> str:
    if len(positions) == 1:
        return row_name(positions[0]).capitalize()
    # Commas inside the numbers would blur a list of them.
    return "Rows " + listing(position + 1 for position in sorted(positions))


def _shift(move: Move) -> str:
    digits = digits_for(move.estimate, abs(move.new_estimate - move.estimate))
    old, new = number(move.estimate, digits), number(move.new_estimate, digits)
    return f"the coefficient of {move.term} goes from {old} to {new}"


def _harm(moves: tuple[Move, ...], shrinkage: float, them: str) -> str:
    first = next((own for own in moves if own.term != "Intercept" and own.standard_errors >= NOTABLE_MOVE), moves[0])
    if math.isnan(first.new_estimate):
        return f"Without {them}, the coefficient of {first.term} cannot be estimated."
    smaller = f"the typical error is {min(1 - shrinkage, 0.99):.0%} smaller" if shrinkage < 0.95 else ""
    if first.standard_errors >= NOTABLE_MOVE:
        return f"Without {them}, {_shift(first)}{f', and {smaller}' if smaller else ''}."
    if smaller:
        return f"The coefficients barely move without {them}, but {smaller}, and with it every interval and range."
    return f"The coefficients barely move without {them}, but so large an error suggests a fault in the data."


@words.register
def _missing_codes(found: MissingCodes, model: Model) -> Words:
    (name, *others), (low, high) = found.columns, map(number, found.others)
    how_often = "many rows" if found.count is None else counted(found.count, "row")
    message = (
        f"{name} is exactly {' or '.join(map(level_text, found.codes))} in {how_often}, and otherwise runs from {low} "
        f"to {high}. That looks like a code for a missing value, which the fit takes for a measurement."
    )
    message += f" So it is with {listing(others)}." if others else ""
    old, new = map(share, found.remedy.effect) if found.remedy else (BLANK, BLANK)
    return Words(message, f"If so, declare it missing. Tried on the data, R² then goes from {old} to {new}.")
