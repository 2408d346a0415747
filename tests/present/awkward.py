"""Fits that are hard to present, each with a new row to predict."""

from functools import cache

import numpy as np
from reference import HOUSES, SMALL

import betahat as bh

NAME = "$^$</td><script>alert(1)</script> $a^b$ [red]_*|\\x{#%&"
LEVEL = "_$\\frac$ <img src=x> \x1b[31m\n| ![a](b)"
X, Y, Z = SMALL["x"], SMALL["y"], SMALL["z"]


def small(formula, new, options=None, **columns):
    return lambda: (bh.ols(formula, SMALL | columns, **(options or {})), new)


def fan(rows=300, **options):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, rows)
    return bh.ols("y ~ x", {"x": x, "y": 2.5 + 1.8 * x + (0.2 + 0.4 * x) * rng.normal(size=rows)}, **options), {"x": 9}


def levels():
    rng = np.random.default_rng(2)
    g, x = np.arange(6000) % 2000, rng.normal(size=6000)
    data = {"g": [f"shop {level}" for level in g], "x": x, "y": g / 500 + x + rng.normal(size=6000)}
    return bh.ols("y ~ g + x", data), {"g": "shop 77", "x": 1.0}


def long_names():
    rng = np.random.default_rng(3)
    data = {
        f"answer_to_the_rather_long_survey_question_number_{j}": rng.normal(size=300) * 10.0 ** (j % 4)
        for j in range(40)
    }
    y = sum(values / values.std() * (j % 5 - 2) / 4 for j, values in enumerate(data.values())) + rng.normal(size=300)
    return bh.ols("y ~ .", data | {"y": y}), dict.fromkeys(data, 0.5)


def hostile():
    rng = np.random.default_rng(4)
    x, g = rng.uniform(1, 9, 80), [LEVEL, "$", "<b>", "a"] * 20
    data = {NAME: x, "_g$$": g, "<i>y$_$": x * x + rng.normal(size=80)}
    return bh.ols("`<i>y$_$` ~ .", data), {NAME: 2.0, "_g$$": LEVEL}


FITS = {
    "houses": lambda: (bh.ols("price ~ sq_ft", HOUSES), {"sq_ft": 1000}),
    "two predictors": small("y ~ x + z", {"x": 3, "z": 1}),
    "weights": small("y ~ x", {"x": 3, "w": 2}, {"weights": "w"}, w=np.array([1, 2, 3, 0, 1, 2, 0.5, 4])),
    "weight unknown": small("y ~ x + z", {"x": 3, "z": 0}, {"weights": X}),
    "frequency": small("y ~ x + z", {"x": 3, "z": 1}, {"frequency": "f"}, f=X),
    "factor": small("y ~ g", {"g": "b"}),
    "two levels": small("y ~ C(z)", {"z": 1}),
    "cell means": small("y ~ 0 + g + x", {"g": "c", "x": 5}),
    "interaction": small("y ~ x * C(z)", {"x": 2, "z": 1}),
    "transforms": small("log(y) ~ log(x) + z", {"x": 50, "z": 1}),
    "polynomial": small("y ~ poly(x, 2)", {"x": 2.5}),
    "offset": small("y ~ x + offset(2 * z)", {"x": 3, "z": 1}),
    "through the origin": small("y ~ 0 + x", {"x": 3}),
    "no intercept": small("y ~ 0 + x + z", {"x": 3, "z": 1}),
    "intercept only": small("y ~ 1", {"x": [1]}),
    "aliased": small("y ~ z + u + x", {"x": 3, "z": 1, "u": 0}, u=1 - Z),
    "constant predictor": small("y ~ c", {"c": 2}, c=0 * X + 2),
    "zero predictor": small("y ~ 0 + c", {"c": 2}, c=0 * X),
    "exact": small("y ~ x", {"x": 3}, y=1 + 2 * X),
    "constant response": small("y ~ x", {"x": 3}, y=0 * X),
    "two rows": lambda: (bh.ols("y ~ x", {"x": X[:2], "y": Y[:2]}), {"x": 3}),
    "missing": small("y ~ x", {"x": np.nan}, x=np.where(X == 3, np.nan, X)),
    "large offset": small("y ~ x", {"x": 1.7e9 + 3}, x=1.7e9 + X),
    "two offsets": small("y ~ x + z", {"x": 1.7e9 + 3, "z": 1}, x=1.7e9 + X, y=1e6 + Y),
    "huge": small("y ~ x", {"x": 3e200}, x=1e200 * X, y=1e200 * Y),
    "tiny": small("y ~ x + z", {"x": 3e-200, "z": 1}, x=1e-200 * X),
    "dates": small("y ~ d", {"d": [np.datetime64("2024-01-05")]}, d=np.datetime64("2024-01-01") + np.arange(8)),
    "leverage one": small("y ~ x + s", {"x": 3, "s": 0}, {"cov": "HC3"}, s=(X == 8) * 1.0),
    "clusters": small("y ~ x", {"x": 3}, {"cluster": "g"}),
    "HAC": small("y ~ x + z", {"x": 3, "z": 1}, {"cov": "HAC"}),
    "arrays": lambda: (bh.ols(np.c_[X, Z].astype(np.float32), Y), [3, 1]),
    "fan": fan,
    "robust fan": lambda: fan(cov="HC3"),
    "many rows": lambda: fan(60_000),
    "many levels": levels,
    "long names": long_names,
    "hostile": hostile,
}


@cache
def awkward(name):
    return FITS[name]()
