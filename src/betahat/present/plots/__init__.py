"""Pictures of a fit, as Matplotlib figures that need no pyplot and no display."""

import textwrap
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from betahat.errors import BetahatError, listing, suggestion
from betahat.fitting.model import Model
from betahat.output import PathLike, replacing
from betahat.present.account import column_notes, conventions, rows_line
from betahat.present.document import visible
from betahat.present.plots.canvas import Picture, finished, footnote
from betahat.present.plots.check_panels import PANELS, check_picture, checks_picture
from betahat.present.plots.coefficients import coefficient_picture
from betahat.present.plots.event_study import event_picture, event_term
from betahat.present.plots.loss_surface import loss_picture
from betahat.present.plots.predictors import fit_picture, partial_picture
from betahat.present.verdicts import Checks

_OF_MODEL: dict[str, Callable[[Model], Picture]] = {"coefficients": coefficient_picture, "loss": loss_picture}
_OF_MODEL["event"] = event_picture
_OF_ROWS: dict[str, Callable[[Checks], Picture]] = {"checks": checks_picture, "fit": fit_picture}
_OF_ROWS |= {"partial": partial_picture} | {name: partial(check_picture, name) for name in PANELS}
_ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def needs_rows(kind: str, path: PathLike | None) -> bool:
    """Whether a kind of plot shows the rows. A kind or a path that will not do is refused."""
    if not isinstance(kind, str) or kind not in _OF_ROWS | _OF_MODEL:
        raise BetahatError(f"There is no plot {kind!r}. {suggestion(str(kind), _OF_ROWS | _OF_MODEL)}")
    if path is not None and Path(path).suffix.lower() not in _ENDINGS:
        way_out = f"End the name with one of {listing(_ENDINGS)}."
        raise BetahatError(f"Cannot tell a picture's format from {Path(path).name!r}. {way_out}")
    return kind in _OF_ROWS


def plot(kind: str, model: Model, checks: Checks | None) -> Picture:
    """With a footnote on what the fit left out, and for coefficients on what they are measured from."""
    is_only_event = kind == "coefficients" and list(model.terms) == [event_term(model)]
    figure = _OF_MODEL["event" if is_only_event else kind](model) if checks is None else _OF_ROWS[kind](checks)
    lines = [rows_line(model.counts)] if model.counts.used < model.counts.rows else []
    lines += [*column_notes(model.design), *(conventions(model.design) if kind in ("coefficients", "event") else ())]
    wrapped = textwrap.wrap(visible(" ".join(lines)), round(15 * figure.get_figwidth()), max_lines=4, placeholder=" …")
    footnote(figure, "\n".join([*filter(None, [figure.get_supxlabel()]), *wrapped]))
    return finished(figure)


def save_picture(figure: Picture, path: PathLike, inputs: Iterable[PathLike]) -> None:
    with replacing(path, inputs) as scratch:
        figure.savefig(scratch, format=Path(path).suffix.lower()[1:], dpi=150)
