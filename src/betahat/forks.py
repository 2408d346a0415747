"""Whether this process was forked from one that had loaded Polars, whose threads it then lacks."""

import os
import sys

_inherited = False


def _note_fork() -> None:
    global _inherited
    _inherited = "polars" in sys.modules


def polars_would_hang() -> bool:
    return _inherited


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
