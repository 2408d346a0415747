"""Which prediction range the command line, derivation, plots and report show."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from betahat.fit import Fit


def shown_spread(fit: Fit) -> str:
    """`"varying"` under an HC covariance or where the checks find unequal spread, and otherwise `"constant"`."""
    return "varying" if fit.choice.kind.startswith("HC") or fit.spread_varies else "constant"
