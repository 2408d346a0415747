"""The effect command."""

from typing import Annotated

import typer

import betahat as bh
from betahat.cli.options import ConfidenceLevel, Data, Fitting, Json, Reading, text, with_groups
from betahat.cli.writing import print_json, show


@with_groups
def effect(
    data: Data,
    outcome: Annotated[str, typer.Option(metavar="COLUMN", help="What was measured.")],
    treatment: Annotated[str, typer.Option(metavar="COLUMN", help="Each row's arm.")],
    covariates: Annotated[
        list[str] | None,
        typer.Option(
            "--covariates", "--covariate", metavar="COLUMNS", help="Measured beforehand. Separate with commas."
        ),
    ] = None,
    control: Annotated[str | None, text("ARM", "The arm to compare with. By default, the first.")] = None,
    level: ConfidenceLevel = 0.95,
    as_json: Json = False,
    *,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Estimate the lift of each arm of an A/B test over its control.

    \b
    Examples:
      betahat effect test.csv --outcome spend --treatment arm
      betahat effect test.csv --outcome spend --treatment arm --covariates before --cluster store
    """
    import re

    from betahat.present.tables import effect_parts

    source = reading.open(data)
    commas_outside_brackets = r"\s*,\s*(?![^(]*\))"
    terms = [
        term
        for given in covariates or ()
        for term in ([given] if given in source.names else re.split(commas_outside_brackets, given))
    ]
    with fitting.keywords() as keywords:
        rows = bh.effect(source, outcome, treatment, terms, control=control, level=level, **keywords).to_dicts()
    print_json({"effects": rows}) if as_json else show(effect_parts(rows, outcome, terms, level))
