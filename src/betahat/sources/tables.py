"""Result tables: pandas where the input was pandas, and Polars otherwise."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.forks import polars_would_hang

Table = Any  # a pandas or Polars DataFrame


def make_table(columns: Mapping[str, Any], as_pandas: bool, index: Any = None) -> Table:
    """A column is a list, an array, or a pair of places and the few values that they pick."""
    if as_pandas:
        import pandas as pd

        picked = {name: pd.Series(v[1]).array.take(v[0]) if isinstance(v, tuple) else v for name, v in columns.items()}
        return pd.DataFrame(picked, index=index, copy=False)
    import polars as pl  # building a frame uses none of its threads, so this is safe after a fork

    def series(name: str, values: Any) -> Any:
        if isinstance(values, tuple):
            places, few = values
            return series(name, few[places]) if polars_would_hang() else series(name, few).gather(places)
        is_text = isinstance(values, np.ndarray) and values.dtype == object
        return pl.Series(name, values.tolist(), pl.String) if is_text else pl.Series(name, values)

    return pl.DataFrame([series(name, values) for name, values in columns.items()])


def records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = [values.tolist() if hasattr(values, "tolist") else values for values in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
