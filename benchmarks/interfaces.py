"""Each job beyond a plain fit, through every interface and at three sizes, beside its fastest peer."""

import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import polars as pl

import betahat as bh
from benchmarks import jobs
from benchmarks.timing import duration, header, ratio, row, seconds

BRIEF = partial(seconds, budget=0.15)


def in_process(folder, *words):
    return BRIEF(
        partial(subprocess.run, [sys.executable, *words], cwd=folder, capture_output=True, check=True), least=2
    )


def main():
    for rows in (100, 10_000, 1_000_000):
        header(f"{rows:,} rows", "Peer", "Arrays", "pandas", "Polars", "Parquet", "CSV", "Command, cold")
        with tempfile.TemporaryDirectory() as folder:
            arrays = jobs.table(rows)
            frames, paths = (pd.DataFrame(arrays), pl.DataFrame(arrays)), [f"{folder}/t.parquet", f"{folder}/t.csv"]
            frames[1].write_parquet(paths[0]), frames[1].write_csv(paths[1])
            for name, job in jobs.JOBS.items():
                theirs = [BRIEF(partial(job.theirs, frames[job.in_polars]))] * 3
                theirs += [theirs[0] + BRIEF(partial(jobs.read_for, job, path)) for path in paths]
                ours = [BRIEF(partial(job.ours, bh, data)) for data in (arrays, *frames, *paths)]
                command, *words = shlex.split(job.command)
                ours.append(in_process(folder, "-m", "betahat", command, paths[1], *words))
                theirs.append(in_process(folder, "-P", Path(jobs.__file__), name, paths[1]))
                row(name, job.peer, *(f"{duration(a)}, {ratio(b, a)}" for a, b in zip(ours, theirs, strict=True)))
