"""The commands that fit a model: fit, check, explain and compare."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import betahat as bh
from betahat.cli.options import (
    ConfidenceLevel,
    DataAndFormula,
    Fitting,
    Json,
    Predict,
    Reading,
    are_files,
    data_and_formula,
    named_values,
    split_at_formula,
    text,
    typed_rows,
    with_groups,
)
from betahat.cli.writing import account_entries, print_json, show, tell, write_tables
from betahat.errors import BetahatError
from betahat.output import MODEL_ENDINGS, REPORT_ENDINGS, TABLE_ENDINGS, check_ending, check_target

if TYPE_CHECKING:
    from betahat.fit import Fit
    from betahat.present.document import Part
    from betahat.sources.base import Source

_PLOT_KINDS = "checks (the default), fit, coefficients, means, interaction, curve, partial, event, breakdown or loss."


class Format(StrEnum):
    text = "text"
    markdown = "markdown"
    latex = "latex"


@dataclass
class Pictures:
    report: Annotated[str | None, text("FILE", "Write a self-contained HTML report.")] = None
    plot: Annotated[str | None, text("FILE", "Save a plot, as PNG, SVG or PDF.")] = None
    plot_kind: Annotated[str, text("KIND", _PLOT_KINDS)] = "checks"
    plot_term: Annotated[list[str] | None, text("NAME", "A term to plot. Give it again for more.")] = None

    def write(self, fit: "Fit", new: "Source | None" = None) -> None:
        if self.plot:
            row = new if self.plot_kind == "breakdown" else None
            fit.plot(cast(Any, self.plot_kind), self.plot, terms=self.plot_term or None, new=row)
        if self.report:
            fit.report(self.report, new)


@dataclass
class Extras:
    test: Annotated[list[str] | None, text("HYPOTHESIS", 'Test restrictions, such as "a = b".')] = None
    anova: Annotated[int | None, text("TYPE", "Add an ANOVA table of type 1, 2 (the default) or 3.")] = None
    vif: Annotated[bool, typer.Option("--vif", help="Add variance inflation factors.")] = False
    standardized: Annotated[bool, typer.Option("--standardized", help="Add standardised coefficients.")] = False
    press: Annotated[bool, typer.Option("--press", help="Add the leave-one-out prediction error.")] = False
    cross_validate: Annotated[bool, typer.Option("--cross-validate", help="Add the error on rows left out.")] = False
    breakdown: Annotated[str | None, text("FILE", "Write each predictor's part in each of the predictions.")] = None
    augment: Annotated[str | None, text("FILE", "Write each row's residual, leverage and influence.")] = None
    dfbetas: Annotated[str | None, text("FILE", "Write each row's pull on each coefficient.")] = None
    fixed_effects: Annotated[str | None, text("FILE", "Write the estimate for each level after the |.")] = None

    def results(self, fit: "Fit", level: float) -> Iterator[tuple[str, Any, "list[Part]"]]:
        """For each extra that was asked for: its key and value in JSON, and its words."""
        from betahat.present import tables

        if self.test:
            tests = [fit.test(hypothesis, level) for hypothesis in self.test]
            yield "tests", list(map(asdict, tests)), tables.test_parts(tests)
        anova = None if self.anova is None else fit.anova(cast(Any, self.anova))
        for key, title, table in (
            ("anova", f"Analysis of variance, type {self.anova}", anova),
            ("vif", "Variance inflation", fit.vif() if self.vif else None),
            ("standardized", "Standardised coefficients", fit.standardized(level) if self.standardized else None),
        ):
            if table is not None:
                yield key, table.to_dicts(), tables.titled_table(title, table.to_dicts())
        if self.cross_validate:
            found = fit.cross_validate()
            yield (
                "cross_validation",
                {key: own for key, own in vars(found).items() if key != "predictions"},
                tables.validation_parts(found),
            )
        if self.press:
            yield "press", (press := fit.press()), tables.press_parts(press, fit.n)


def check_outputs(
    source: "Source", pictures: Pictures, model: str | None = None, *tables: str | None, others: Sequence[str] = ()
) -> None:
    """Before the work, so that a slip in a path does not waste it. `others` may name more inputs."""
    targets = [
        check_target(path, [*source.paths, *others])
        for path in (pictures.report, pictures.plot, model, *tables)
        if path
    ]
    check_ending(pictures.report or "", "A report", REPORT_ENDINGS)
    check_ending(model or "", "A model", MODEL_ENDINGS)
    for path in tables:
        check_ending(path or "", "A table", TABLE_ENDINGS)
    if len(set(targets)) < len(targets):
        raise BetahatError("Two outputs have the same path. Give each its own.")


@with_groups
def fit(
    words: DataAndFormula,
    predict: Predict = None,
    save: Annotated[str | None, text("FILE", "Save the model, for betahat predict.")] = None,
    by: Annotated[list[str] | None, text("COLUMN", "Fit one model per group.")] = None,
    out: Annotated[str | None, text("FILE", "Write the coefficients, as CSV, Excel or Parquet.")] = None,
    checks: Annotated[bool, typer.Option(help="Check the assumptions.")] = True,
    level: ConfidenceLevel = 0.95,
    as_json: Json = False,
    *,
    pictures: Pictures,
    extras: Extras,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Fit a model, check its assumptions, and predict.

    \b
    Examples:
      betahat fit houses.csv "price ~ sq_ft" --predict sq_ft=1000
      betahat fit sales.xlsx "log(price) ~ sq_ft + type" --report report.html
      betahat fit "logs/*.parquet" "y ~ x" --cluster user --json
      betahat fit sales.csv "price ~ sq_ft" --by town --out towns.csv
    """
    data, formula, more_values = split_at_formula(words) if predict else (*data_and_formula(words), [])
    source = reading.open(data)
    check_outputs(
        source,
        pictures,
        save,
        out,
        extras.augment,
        extras.dfbetas,
        extras.fixed_effects,
        extras.breakdown,
        others=predict or (),
    )
    with fitting.keywords(source) as keywords:
        if by:
            asks_more = predict or save or pictures != Pictures() or extras != Extras(augment=extras.augment)
            if asks_more or keywords.keys() & {"unit", "ridge"}:
                way_out = "For more, fit a group on its own."
                raise BetahatError(f"--by gives each group's coefficients, with their errors. {way_out}")
            return _fit_groups(formula, source, by, keywords, level, (out, extras.augment), as_json)
        result = bh.ols(formula, source, **keywords)
        new = new_rows_of(result, predict and [*predict, *more_values], reading)
        document, parts = described(
            result, new, extras, level, reading.words(data) if checks and not fitting.ridge else None
        )
        pictures.write(result, new)
        tables = {out: lambda: result.tidy(level), extras.augment: result.augment, extras.dfbetas: result.dfbetas}
        tables |= {
            extras.fixed_effects: result.fixed_effects,
            extras.breakdown: lambda: result.breakdown(new, "missing"),
        }
        for path in filter(None, tables):
            write_tables([tables[path]().to_dict()], path, source.paths)
        if save:
            result.save(save)
    print_json(document) if as_json else show(parts)


def new_rows_of(fit: "Fit", words: Sequence[str] | None, reading: Reading) -> "Source | None":
    """From files, or from values typed as NAME=VALUE."""
    if not words:
        return None
    return replace(reading, sheet=None, skip=None).open(words) if are_files(words) else typed_rows(fit, words, reading)


def described(fit: "Fit", new: "Source | None", extras: Extras, level: float, data: list[str] | None) -> Any:
    """As JSON and in words. With the words that named the `data`, it is checked too."""
    from betahat.fit import analysis_of
    from betahat.inference.wald import glance_columns
    from betahat.present.predictions import predictions
    from betahat.present.summary import summary_parts
    from betahat.sources.result_tables import records

    analysis = analysis_of(fit)
    model, parts = analysis.model, summary_parts(analysis.model, level)
    document: dict[str, Any] = {"formula": fit.formula, "terms": records(model.estimates(level))}
    document |= {"model": records(glance_columns(model))[0]} | account_entries(model.design, model.counts, fit.notes)
    verdicts = []
    if data is not None:
        from betahat.present.verdicts import verdict_parts

        verdicts = verdict_parts(fit.check(), data=data)
    if new is not None:
        intervals = analysis.intervals(level=level, unknown="missing" if new.paths else "error")
        document["predictions"], more_parts = predictions(intervals, analysis.new_rows(new))
        parts += more_parts
    for key, value, more_parts in extras.results(fit, level):
        document[key], parts = value, parts + more_parts
    document |= {} if model.penalty is None else {"ridge": fit.ridge}
    return document | ({} if data is None else fit.check().to_plain()), parts + verdicts


def _fit_groups(
    formula: str,
    source: "Source",
    by: list[str],
    keywords: Any,
    level: float,
    paths: Sequence[str | None],
    as_json: bool,
) -> None:
    from betahat.core.folds import quietly
    from betahat.fitting.group_passes import GroupPass, residual_columns
    from betahat.groups import fit_by, grouped_table
    from betahat.present.account import account
    from betahat.present.tables import group_parts
    from betahat.sources.opening import open_data

    fits, rows, cov = fit_by(formula, open_data(source, keywords.pop("client", None)), by, **keywords)
    table, design, counts = grouped_table(fits, rows, cov, level).drop("notes"), fits.design, fits.stats.counts
    out, per_row = paths
    if per_row:
        write_tables([quietly(residual_columns, GroupPass(fits, rows))], per_row, source.paths)
    if out:
        write_tables([table.to_dict()], out, source.paths)
    if as_json:
        print_json({"terms": table.to_dicts(), **account_entries(design, counts)})
    elif out:
        tell(account(design, counts))
    else:
        show(group_parts(table.head(200).to_dicts(), len(table), account(design, counts, rows_always=True)))


@with_groups
def check(
    words: DataAndFormula,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if any check finds a problem.")] = False,
    as_json: Json = False,
    *,
    pictures: Pictures,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Say whether the assumptions hold, and what to do if not.

    \b
    Examples:
      betahat check sales.csv "price ~ sq_ft" --plot checks.png
      betahat check sales.csv "price ~ sq_ft" --strict --json
    """
    from betahat.present.verdicts import verdict_parts

    data, formula = data_and_formula(words)
    source = reading.open(data)
    check_outputs(source, pictures)
    with fitting.keywords(source) as keywords:
        result = bh.ols(formula, source, **keywords)
        checks = result.check()
        pictures.write(result)
        if as_json:
            statistics = {name: found._asdict() for name, found in checks.diagnostics.statistics.items()}
            document = {"formula": formula, **checks.to_plain(), "statistics": statistics}
            print_json(document | account_entries(checks.model.design, checks.model.counts, result.notes))
        else:
            show(verdict_parts(checks, detailed=True, data=reading.words(data)))
    if strict and any(found.status == "problem" for found in checks.values()):
        raise typer.Exit(1)


def _print_page(page: Any, format: Format) -> None:
    if format is Format.text:
        show(page.parts)
    else:
        print(page.to_markdown() if format is Format.markdown else page.to_latex(), end="")


@with_groups
def explain(
    words: DataAndFormula,
    predict: Predict = None,
    format: Format = Format.text,
    *,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Show the derivation of a fit, step by step, from your own numbers.

    \b
    Examples:
      betahat explain houses.csv "price ~ sq_ft" --predict sq_ft=1000
      betahat explain houses.csv "price ~ sq_ft" --format markdown > working.md
    """
    data, formula = data_and_formula(words)
    with fitting.keywords(source := reading.open(data)) as keywords:
        result = bh.ols(formula, source, **keywords)
        _print_page(result.explain(typed_rows(result, predict, reading) if predict else None), format)


@with_groups
def compare(
    words: Annotated[list[str], typer.Argument(metavar="DATA FORMULA...", help="The data, then the formulas.")],
    name: Annotated[list[str] | None, text("TEXT", "A model's heading. Give one for each.")] = None,
    label: Annotated[list[str] | None, text("NAME=TEXT", "What to call a coefficient or a column.")] = None,
    keep: Annotated[list[str] | None, text("TERM", "Show only these, in order.")] = None,
    drop: Annotated[list[str] | None, text("TERM", "Do not show these.")] = None,
    stars: Annotated[bool, typer.Option("--stars", help="Mark p below 0.05, 0.01 and 0.001.")] = False,
    digits: Annotated[int | None, text("N", "The decimals of estimates and errors.")] = None,
    cross_validate: Annotated[bool, typer.Option("--cross-validate", help="Add the error on rows left out.")] = False,
    test: Annotated[bool, typer.Option(help="Test nested models that share their rows.")] = True,
    format: Format = Format.text,
    out: Annotated[str | None, text("FILE", "Write the table as .tex, .docx, .xlsx, .md or .html.")] = None,
    plot: Annotated[str | None, text("FILE", "Save a plot of the coefficients.")] = None,
    as_json: Json = False,
    *,
    fitting: Fitting,
    reading: Reading,
) -> None:
    """Set models side by side, with F tests where they are nested.

    \b
    Example:
      betahat compare sales.csv "price ~ sq_ft" "price ~ sq_ft + type" --stars --out table.docx
    """
    data, first, others = split_at_formula(words)
    source = reading.open(data)
    with fitting.keywords(source) as keywords:
        fits = [bh.ols(formula, source, **keywords) for formula in (first, *others)]
        look: dict[str, Any] = {"labels": named_values(label, "--label"), "keep": keep, "drop": drop, "digits": digits}
        table = bh.compare(
            *fits, names=name or None, stars=stars, test=test, cross_validate=cross_validate or None, **look
        )
    if out:
        table.save(out)
    if plot:
        table.plot(plot)
    if as_json:
        each = zip(table.glance().to_dicts(), fits, strict=True)
        print_json({"models": [row | {"formula": fit.formula, "terms": fit.tidy().to_dicts()} for row, fit in each]})
    elif not out:
        _print_page(table, format)
