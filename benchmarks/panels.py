"""Absorbed effects against R's fixest (if Rscript has it) and pyfixest; and large factors written as ordinary terms."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import betahat as bh
from benchmarks.problems import arrays, columns, formula
from benchmarks.timing import duration, header, in_new_process, ratio, row, seconds

FIXEST = """
words <- commandArgs(TRUE); rows <- read.csv(words[1]); fixest::setFixest_nthreads(0)
fit <- function() system.time(fixest::feols(as.formula(words[2]), rows, cluster = ~worker))[["elapsed"]]
cat(if ((first <- fit()) > 4) first else median(replicate(3, fit())))
"""


def workers(rows, moves_nearby, seed=0, first_worker=0):
    """Ten years of each worker, among 4,000 firms. Each year they go anywhere, or 3% go to a firm close by."""
    rng, count = np.random.default_rng(seed), rows // 10
    firm = rng.integers(0, 4000, (count, 10))
    if moves_nearby:
        firm = (firm[:, :1] + (rng.integers(-5, 6, firm.shape) * (rng.random(firm.shape) < 0.03)).cumsum(axis=1)) % 4000
    (x, y), (worker, year), firm = arrays(rows, 5, seed), np.divmod(np.arange(rows), 10), firm.ravel()
    ability, premium = rng.normal(size=count)[worker], np.sin(firm * 1.7)
    data = columns(x + (ability + premium)[:, None] / 2, y + ability + premium + year / 10)
    return pl.DataFrame(data | {"worker": worker + first_worker, "firm": firm, "year": year})


def peers(frame, model, folder):
    import pyfixest as pf

    data, found = frame.to_pandas(), {}
    for name, demeaner in (("pyfixest", pf.MapDemeaner()), ("pyfixest LSMR", pf.LsmrDemeaner())):
        with contextlib.suppress(ValueError):  # it may not converge
            found[name] = seconds(
                lambda own=demeaner: pf.feols(model, data, vcov={"CRV1": "worker"}, demeaner=own).se()
            )
    if rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript")):
        frame.write_csv(folder / "rows.csv")
        finished = subprocess.run([rscript, "-e", FIXEST, folder / "rows.csv", model], capture_output=True, text=True)
        found |= {"fixest": float(finished.stdout)} if not finished.returncode else {}
    return found


def absorbed(folder):
    header("Fixed effects, with CR1", "betahat", "Peers", "Speed-up", "Floor", "Aim")
    for work, effects, nearby, floor, aim in (
        ("Workers and years", "worker + year", False, 4, 10),
        ("All three, workers moving anywhere", "worker + firm + year", False, 2, 4),
        ("All three, 3% moving to nearby firms", "worker + firm + year", True, 3, 8),
    ):
        frame, model = workers(1_000_000, nearby), f"{formula(5)} | {effects}"
        data = frame.to_pandas()
        ours = seconds(lambda model=model, data=data: bh.ols(model, data, cluster="worker", cov="CR1").se)
        theirs = peers(frame, model, folder)
        times = ", ".join(f"{name} {duration(own)}" for name, own in theirs.items())
        row(work, duration(ours), times, ratio(min(theirs.values()), ours), f"{floor}×", f"{aim}×")


def from_parquet(folder):
    pieces = [workers(2_000_000, True, seed, 200_000 * seed).lazy() for seed in range(10)]
    pl.concat(pieces).sink_parquet(folder / "rows.parquet")
    call = (
        f"bh.ols('{formula(5)} | worker + firm + year', {str(folder / 'rows.parquet')!r}, cluster='worker', cov='CR1')"
    )
    taken, peak = in_new_process(f"import time, betahat as bh; t = time.time(); {call}; print(time.time() - t)")
    print(f"\n20 million such rows from Parquet take {duration(taken)} and {peak:,.0f} MB (floor 2 GB, aim 1 GB).")


def ordinary(folder):
    header("5,000 levels as a term, 50,000 rows", "Time", "Peak memory")
    start = (
        "import time, numpy as np, betahat as bh; from functools import partial; rng = np.random.default_rng(0)\n"
        "data = dict(zip('xy', rng.normal(size=(2, 50_000))), firm=rng.integers(0, 5000, 50_000))\n"
        f"ols = partial(bh.ols, 'y ~ x + C(firm)', data); path = {str(folder / 'model.json')!r}\n"
    )
    for call in (
        "ols(cov='classical')", "ols(cov='HC3')", "ols(cov='CR1', cluster='firm')", "ols(cluster='firm')",
        "ols(cov='HC1').anova()", "ols().check()", "str(ols(cov='HC1'))", "ols(cluster='firm').save(path)",
    ):  # fmt: skip
        taken, peak = in_new_process(f"{start}{call}; t = time.time(); {call}; print(time.time() - t)")
        row(f"`{call}`", duration(taken), f"{peak:,.0f} MB")


def main():
    with tempfile.TemporaryDirectory() as folder:
        for part in (absorbed, from_parquet, ordinary):
            part(Path(folder))
