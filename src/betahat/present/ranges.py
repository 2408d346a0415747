"""Which prediction range the command line, derivation, plots and report show."""

from __future__ import annotations

from typing import TYPE_CHECKING

from betahat.sources.base import Source

if TYPE_CHECKING:
    from betahat.fit import Fit


def shown_spread(fit: Fit) -> str:
    """`"varying"` under an HC covariance or where the checks find unequal spread, and otherwise `"constant"`."""
    return "varying" if fit.choice.is_hc or fit.spread_varies else "constant"


def lacks_weights(fit: Fit, new: Source) -> bool:
    """Whether a weighted fit's new rows come without weights, so that only their mean can be bounded."""
    return (column := fit.model.design.structure.spec.weights) is not None and not new.has(column)
