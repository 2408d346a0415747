"""Pictures of a fit, as Matplotlib figures that need no pyplot and no display."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from betahat import output
from betahat.errors import BetahatError, listing, suggestion
from betahat.present.account import column_notes, conventions, rows_line
from betahat.present.document import visible
from betahat.present.plots.bowl import loss_picture
from betahat.present.plots.canvas import Picture, finished, footnote
from betahat.present.plots.coefficients import coefficient_picture
from betahat.present.plots.diagnostics import PANELS, check_picture, checks_picture
from betahat.present.plots.effects import fit_picture, partial_picture

if TYPE_CHECKING:
    from betahat.fit import Fit

KINDS: dict[str, Callable[[Fit], Picture]] = {
    "checks": checks_picture,
    "fit": fit_picture,
    "coefficients": coefficient_picture,
    "partial": partial_picture,
    "loss": loss_picture,
} | {name: partial(check_picture, name) for name in PANELS}
_WITHOUT_ROWS = ("coefficients", "loss")
_ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def plot(fit: Fit, kind: str = "checks", path: output.PathLike | None = None) -> Picture:
    """Draw one of `KINDS`, and save it in the format that `path` ends with."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise BetahatError(f"There is no plot {kind!r}. {suggestion(str(kind), KINDS)}")
    if path is not None and Path(path).suffix.lower() not in _ENDINGS:
        raise BetahatError(
            f"Cannot tell a picture's format from {Path(path).name!r}. End the name with one of {listing(_ENDINGS)}."
        )
    if kind not in _WITHOUT_ROWS:
        fit.rows(f"The {kind!r} plot")
    figure = KINDS[kind](fit)
    footnote(figure, "\n".join(_account(fit, kind, figure)))
    finished(figure)
    if path is not None:
        with output.replacing(path, () if fit.source is None else fit.source.paths) as scratch:
            figure.savefig(scratch, format=Path(path).suffix.lower()[1:], dpi=150)
    return figure


def _account(fit: Fit, kind: str, figure: Picture) -> list[str]:
    """The figure's own footnote, then what the fit left out, and for coefficients what they are measured from."""
    design, counts = fit.model.design, fit.model.counts
    lines = [rows_line(counts)] if counts.used < counts.rows else []
    lines += [*column_notes(design), *(conventions(design) if kind == "coefficients" else ())]
    wrapped = textwrap.wrap(visible(" ".join(lines)), round(15 * figure.get_figwidth()), max_lines=4, placeholder=" …")
    return [*filter(None, [figure.get_supxlabel()]), *wrapped]
