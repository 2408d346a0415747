"""Seeded data for the benchmarks."""

import numpy as np
import polars_ds as pds


def arrays(rows, width, seed=0, condition=None, responses=None, dtype=np.float64):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, width))
    if condition is not None:
        x = x * np.geomspace(1, 1 / condition, width) @ np.linalg.qr(rng.standard_normal((width, width)))[0]
    more = () if responses is None else (responses,)
    y = 1 + x @ np.random.default_rng(width).standard_normal((width, *more)) + rng.standard_normal((rows, *more))
    return x.astype(dtype, copy=False), y.astype(dtype, copy=False)


def columns(x, y):
    return {f"x{j}": np.ascontiguousarray(x[:, j]) for j in range(x.shape[1])} | {"y": y}


def names(width):
    return [f"x{j}" for j in range(width)]


def formula(width):
    return "y ~ " + " + ".join(names(width))


def polars_ds_report(frame, width, **options):
    return frame.select(pds.lin_reg_report(*names(width), target="y", add_bias=True, **options))


def normal_equations(design, y):
    return np.linalg.solve(design.T @ design, design.T @ y)
