"""On real data: whether default intervals and ranges cover, and whether the next step predicts better."""

import contextlib

import numpy as np

import betahat as bh

FOLDS = 5


def folds(problem):
    fold = np.random.default_rng(0).permutation(len(problem.data)) % FOLDS
    return [(problem.data[fold != own], problem.data[fold == own]) for own in range(FOLDS)]


def range_measures(problem):
    """Held out, for the default range and the textbook's: the share covered, that in the top fifth, and the score."""
    found = []
    for train, test in folds(problem):
        fit, y = bh.ols(problem.formula, train), test.y.to_numpy()
        ours, textbook = (
            fit.predict_interval(test),
            bh.ols(problem.formula, train, cov="classical").predict_interval(test, spread="constant"),
        )
        ends = [(table.low.to_numpy(), table.high.to_numpy()) for table in (ours, textbook)]
        covered = [(low <= y) & (y <= high) for low, high in ends]
        scores = [high - low + 40 * (np.maximum(low - y, 0) + np.maximum(y - high, 0)) for low, high in ends]
        found.append(np.array([ours.prediction, *covered, *scores]))
    every = np.hstack(found)
    prediction, *measures = every = every[:, np.isfinite(every).all(axis=0)]
    top = prediction >= np.quantile(prediction, 0.8)
    return *every[1:3].mean(axis=1), *every[1:3, top].mean(axis=1), measures[2].mean() / measures[3].mean()


def coverage(problem, rows, runs=300):
    """With the set as the population: the slopes' coverage by default and classically, and the share that switch."""
    truth, rng, held, robust = bh.ols(problem.formula, problem.data).coef, np.random.default_rng(rows), [], []
    columns = {name: column.to_numpy() for name, column in problem.data.items()}
    for _ in range(runs):
        drawn = rng.integers(0, len(problem.data), rows)
        sample = {name: column[drawn] for name, column in columns.items()}
        with contextlib.suppress(bh.BetahatError):  # a sample may lack a level
            fits = bh.ols(problem.formula, sample), bh.ols(problem.formula, sample, cov="classical")
            if fits[0].rank == len(truth):
                held.append([(fit.conf_int()[:, 0] <= truth) & (truth <= fit.conf_int()[:, 1]) for fit in fits])
                robust.append(fits[0].cov == "HC3")
    return *np.mean(held, axis=0)[:, 1:].mean(axis=1), np.mean(robust)
