"""Tail areas and quantiles. `scipy.special` loads several times faster than `scipy.stats`, and only when first used."""

from typing import Any

import numpy as np

from betahat.errors import BetahatError


def t_p_value(t: Any, df: Any) -> Any:
    """Two-sided."""
    from scipy.special import stdtr

    return 2 * stdtr(df, -np.abs(t))


def t_critical(level: float, df: Any) -> Any:
    """How many standard errors reach to the end of an interval."""
    from scipy.special import stdtrit

    check_level(level)
    if np.ndim(df) and df.size > 1 and (df == df.flat[0]).all():
        return np.full(df.shape, -stdtrit(df.flat[0], (1 - level) / 2))
    return -stdtrit(df, (1 - level) / 2)


def f_p_value(f: Any, df: Any, df_resid: Any) -> Any:
    from scipy.special import fdtrc

    return fdtrc(df, df_resid, f)


def check_level(level: float) -> None:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise BetahatError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
