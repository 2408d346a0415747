"""Exported predictions, run in SQLite, DuckDB and, where it is installed, LibreOffice."""

import shutil
import sqlite3
import subprocess

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from commands import run

import betahat as bh

AWKWARD = "a \"b'; --"
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.uniform(1, 9, 300), AWKWARD: rng.normal(size=300), "k": rng.integers(1, 5, 300)})
DATA["g"], DATA["flag"] = rng.choice(["O'Neil", 'say "a"', "a*", "(x)"], 300), rng.random(300) < 0.4
DATA["day"] = pd.Timestamp("1999-12-01") + pd.to_timedelta(rng.integers(0, 40_000, 300), "h")
DATA["gap"], DATA["h"] = (
    DATA.x.mask(rng.random(300) < 0.2) ** 2,
    pd.Series(rng.choice(list("aaaaabbbbcde"), 300)).mask(DATA.k == 1),
)
DATA["y"] = np.exp(DATA.x / 5 + rng.normal(size=300) / 4)
NEW = DATA[:40].assign(x=DATA.x[:40] * 1.3 - 0.5, h=DATA.h[:40].replace("e", "new"))
NEW.loc[3, "g"] = "unseen"
Z = f"`{AWKWARD}`"
FORMULAS = [
    f"y ~ x*g + {Z} + flag + gap + offset(k/3)",
    f"log(y) ~ ns(x, df=4):flag + bs({Z}, df=5) + poly(x, 3)*scale(k) + center({Z}):poly(k, 2, raw=T)",
    "sqrt(y) ~ C(g, Sum)*ordered(k) + cut(x, [0, 3, 6, Inf]) + season(k, 3):x",
    f"log10(y) ~ log(x) + log1p(k) + log2(x + k) + exp(-x) + expm1({Z}) + sqrt(x) + abs({Z}) + sin(pi*x) + cos(x)",
    f"asinh(y) ~ tanh({Z}) + asinh({Z}) + floor({Z}) + ceiling(x) + round(k/2) + sign({Z}) + I(k %% 3) + I(x^-k)",
    f"log1p(y) ~ ifelse(x > 5 & !flag, x, k) + pmin(x, 4) + pmax(k, {Z}) + I(g %in% c('a*', '(x)') | k == 2)",
    "y ~ day + year(day) + quarter(day) + weekday(day) + hour(day) + day(day) + I(day >= '2002-03-01')",
    "y ~ month(day) + ifelse(x < 3, 'low', ifelse(x < 6, 'mid', 'high')) + cut(x, 4):as.numeric(flag)",
    "y ~ fill(gap) + ns(fill(x, 2, 8), 3) + lump(fill(h), 30) + lump(g, 5):x",
    "y ~ fill(h):x + I(g != 'a*') | k + g:flag",
    "y ~ g*C(k)",
    "auto",
]


@pytest.fixture(scope="module")
def fits():
    subset = {"y ~ g*C(k)": "!(g == 'a*' & k == 2)"}
    return [bh.auto("y", DATA) if own == "auto" else bh.ols(own, DATA, subset=subset.get(own)) for own in FORMULAS]


def assert_predicts(fit, found):
    expected = fit.predict_interval(NEW, unknown="missing")
    np.testing.assert_allclose(np.array(found, float), expected.get("median", expected.prediction), rtol=1e-8)


@pytest.mark.parametrize("place", range(len(FORMULAS)))
@pytest.mark.parametrize("engine", [sqlite3, duckdb], ids=["sqlite", "duckdb"])
def test_sql(fits, place, engine):
    connection = engine.connect(":memory:")
    connection.register("rows", NEW) if engine is duckdb else NEW.to_sql("rows", connection)
    assert_predicts(
        fits[place],
        [own for (own,) in connection.execute(f'SELECT {fits[place].export("sql")} FROM "rows"').fetchall()],
    )
    connection.close()


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_spreadsheet(fits, tmp_path):
    from openpyxl.formula.translate import Translator

    book = openpyxl.Workbook()
    book.active.append([*NEW, *map(str, range(len(fits)))])
    formulas = [Translator(fit.export("spreadsheet"), "A2") for fit in fits]
    for line, row in enumerate(NEW.astype(object).where(NEW.notna(), None).itertuples(index=False), 2):
        book.active.append([*row, *(own.translate_formula(f"A{line}") for own in formulas)])
    book.save(tmp_path / "rows.xlsx")
    command = [
        "soffice",
        f"-env:UserInstallation={tmp_path.as_uri()}/profile",
        "--headless",
        "--convert-to",
        "csv",
        "rows.xlsx",
    ]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    found = pd.read_csv(tmp_path / "rows.csv", na_values=["#DIV/0!"], encoding_errors="replace")
    for place, fit in enumerate(fits):
        assert_predicts(fit, found[str(place)])


def test_the_command_and_the_formulas_own_scale(tmp_path):
    fit = bh.ols("log(y) ~ x", DATA)
    fit.save(tmp_path / "model.json")
    assert run("export", tmp_path / "model.json", "sql").out.strip() == fit.export("sql")
    assert "EXP" not in fit.export("sql", own_units=False)
    assert "AB2" in fit.export("spreadsheet", columns=[*map(str, range(27)), "X"])
