"""How often an experiment with no effect is called significant at the 5% level, with few clusters or many metrics."""

import numpy as np

import betahat as bh
from benchmarks.timing import header, row

RUNS, CORRELATION = 5000, 0.3


def experiment(rng, clusters):
    sizes = np.ceil(rng.lognormal(3, 1, clusters)).astype(int)
    cluster = np.arange(clusters).repeat(sizes)
    y = CORRELATION**0.5 * rng.normal(size=clusters)[cluster] + (1 - CORRELATION) ** 0.5 * rng.normal(size=len(cluster))
    return {"y": y, "arm": rng.permutation(clusters)[cluster] % 2, "cluster": cluster}


def scorecard(rng):
    metrics = np.exp(0.7 * (rng.normal(size=(20, 400)) + rng.normal(size=400)))
    data = {f"m{number}": values for number, values in enumerate(metrics)}
    return bh.effect(data | {"arm": rng.integers(0, 2, 400)}, list(data), "arm")


def main():
    choices = {
        "Default (CR2)": {"cluster": "cluster"},
        "CR1": {"cluster": "cluster", "cov": "CR1"},
        "Clusters ignored": {},
    }
    header("Clusters", *choices)
    for clusters in (10, 40):
        rng = np.random.default_rng(clusters)
        trials = (experiment(rng, clusters) for _ in range(RUNS))
        rejected = [
            [bh.effect(data, "y", "arm", **options)["p"][0] < 0.05 for options in choices.values()] for data in trials
        ]
        row(clusters, *(f"{rate:.1%}" for rate in np.mean(rejected, axis=0)))
    header("Adjusted p", "Plain p")
    cards = [scorecard(rng) for _ in range(RUNS)]
    row(*(f"{np.mean([card[name].min() < 0.05 for card in cards]):.1%}" for name in ("p_adjusted", "p")))
