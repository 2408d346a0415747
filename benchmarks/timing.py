"""Timing, and the tables that show it."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

PAUSE = 0.3  # for idle BLAS threads to stop spinning
PEERS = ("numpy", "numba", "polars", "pandas", "polars-ds", "statsmodels", "scikit-learn", "pyfixest")


def seconds(work, budget=0.5, least=3):
    """The median time of `work`, after one call to warm up. Work that takes seconds is run just once more."""
    time.sleep(PAUSE)
    times = []
    while len(times) <= (least if sum(times) < 4 else 1) or sum(times[1:]) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def in_new_process(code):
    """Run Python code by itself. Return the last number that it prints, and its peak memory in MB."""
    report = "\nprint([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"
    words = subprocess.run(
        [sys.executable, "-c", code + report], capture_output=True, text=True, check=True
    ).stdout.split()
    return float(words[-2]), int(words[-1]) * 1024 / 1e6


def duration(value):
    return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.0f} µs"


def ratio(theirs, ours):
    return f"{theirs / ours:.{0 if theirs > 20 * ours else 1 if theirs > 2 * ours else 2}f}×"


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def race_header():
    header("Work", "betahat", "Peer", "Peer's time", "Speed-up", "Floor", "Aim")


def race(work, ours, peer, theirs, floor, aim="-"):
    mine, other = seconds(ours), seconds(theirs)
    row(work, duration(mine), peer, duration(other), ratio(other, mine), floor, aim)


def machine():
    details = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", details)
    vectors = "AVX-512" if "avx512f" in details else "AVX2" if "avx2" in details else platform.machine()
    versions = ", ".join(f"{package} {version(package)}" for package in PEERS)
    return (
        f"{name[1] if name else platform.processor()} ({vectors}), {os.cpu_count()} cores; "
        f"Python {platform.python_version()}, {versions}."
    )
