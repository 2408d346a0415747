"""A fit as one HTML file that needs nothing else: no network, no script."""

from __future__ import annotations

import os
import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from betahat import __version__, output
from betahat.checks import Checks, Remedy
from betahat.errors import BetahatError
from betahat.formatting import number, share
from betahat.present import summary, verdicts
from betahat.present.account import rows_line
from betahat.present.derivation import derive
from betahat.present.document import Code, Heading, Page, Paragraph, Part, visible
from betahat.present.plots.bowl import loss_picture
from betahat.present.plots.canvas import Picture, finished
from betahat.present.plots.coefficients import coefficient_picture
from betahat.present.plots.diagnostics import MARKS, check_picture, status_words
from betahat.present.plots.effects import fit_picture, partial_names, partial_picture
from betahat.present.predictions import predictions
from betahat.present.ranges import lacks_weights
from betahat.sources.base import Source

if TYPE_CHECKING:
    from betahat.fit import Fit

_MOST_PREDICTIONS, _MOST_PARTIALS = 100, 6
_HALF_WIDTH = 4.6  # inches: two fit side by side on a desk, and one is legible on a phone


class Image(NamedTuple):
    """A picture inside the page."""

    address: str
    description: str


class Card(NamedTuple):
    """One check, with its plot and any remedy."""

    name: str
    title: str
    status: str
    badge: str
    message: str
    advice: str | None
    remedy: list[Part]
    image: Image


def write_report(fit: Fit, path: output.PathLike, new: Source | None) -> Path:
    """Write the report, with predictions for any `new` rows, and return where it is."""
    inputs = [*fit.rows("report()").source.paths, *(() if new is None else new.paths)]
    output.check_target(path, inputs)
    output.check_ending(path, "A report", output.REPORT_ENDINGS)
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"parts": _html, "visible": visible}
    output.write_text(path, environment.get_template("report.html").render(_contents(fit, new)), inputs)
    return Path(path).expanduser()


def _html(parts: Iterable[Part]) -> Markup:
    return Markup(Page(parts).to_html())  # the renderer escapes every text


def _image(figure: Picture, description: str) -> Image:
    return Image(f"data:image/png;base64,{b64encode(finished(figure).png()).decode()}", description)


def _contents(fit: Fit, new: Source | None) -> dict[str, Any]:
    checks, structure = fit.check(), fit.model.design.structure
    r2, sigma = (fit.glance_columns()[key][0] for key in ("r2", "sigma"))
    quality = summary.quality_lines(fit)
    cards = sorted((_card(fit, name) for name in checks), key=lambda card: card.status != "problem")
    partials = partial_names(fit, _MOST_PARTIALS) if len(structure.predictors) > 1 else []
    return {
        "version": __version__,
        "title": f"A model of {structure.responses[0].label}",
        "formula": fit.formula,
        "headline": verdicts.headline(checks),
        "status": next(
            status for status in ("problem", "unknown", "ok") if any(card.status == status for card in cards)
        ),
        "cards": cards,
        "figures": {
            "Observations": f"{fit.n:,}",
            "R²" if fit.model.solution.centred else "Uncentred R²": share(r2),
            "Typical error" + " at weight 1" * (structure.spec.weights is not None): number(sigma),
        },
        "equation_terms": re.split(r" (?=[-+] [\d.])", summary.equation(fit.model)),
        "coefficients": summary.coefficient_parts(fit),
        "quality": [*map(Paragraph, (*quality, rows_line(fit.model.counts)))],
        "notes": [Paragraph(note, "unknown") for note in fit.notes],
        "predictions": [] if new is None else _predictions(fit, new),
        "fit_images": [
            _image(fit_picture(fit, _HALF_WIDTH), "The data with the fit and its two bands"),
            _image(coefficient_picture(fit, _HALF_WIDTH), "The coefficients with their intervals"),
        ],
        "partial_images": [_image(partial_picture(fit, [name]), f"Partial residuals for {name}") for name in partials],
        "all_partials": len(partials) == len(structure.predictors),
        "loss_image": _image(loss_picture(fit, with_slice=False), "The loss, with its minimum marked")
        if fit.rank
        else None,
        "steps": derive(fit, new).steps,
    }


def _card(fit: Fit, name: str) -> Card:
    verdict, title = fit.check()[name], verdicts.TITLES[name]
    remedy = verdict.remedy
    return Card(
        name,
        title,
        verdict.status,
        f"{MARKS[verdict.status]} {status_words(verdict)}",
        verdict.message,
        None if remedy is None else remedy.advice,
        [] if remedy is None else [*map(Code, _commands(fit.check(), remedy)), *verdicts.evidence_parts(remedy)],
        _image(check_picture(name, fit, with_verdict=False), f"The plot for {title.lower()}"),
    )


def _commands(checks: Checks, remedy: Remedy) -> list[str]:
    """A report gets passed around, so a data file goes by its name, without its folders."""
    shell = verdicts.shell_lines(checks, remedy, shown_path=os.path.basename)
    return [*shell, *verdicts.python_lines(checks, remedy, os.path.basename)]


def _predictions(fit: Fit, new: Source) -> list[Part]:
    rows, parts = predictions(fit, new, 0.95, "mean" if lacks_weights(fit, new) else "prediction", None)
    if len(rows) > _MOST_PREDICTIONS:
        raise BetahatError(
            f"A report lists up to {_MOST_PREDICTIONS} predictions, not {len(rows):,}. For more, use "
            "predict_interval()."
        )
    return [part for part in parts if not isinstance(part, Heading)]
