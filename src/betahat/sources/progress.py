"""A progress bar for long passes over files."""

from __future__ import annotations

import sys
import time
from typing import Any

PATIENCE = 1.0  # seconds before the bar appears
_INTERVAL = 0.1


class ProgressBar:
    """Shown on standard error, if that is a terminal, and erased at the end."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._due = time.monotonic() + PATIENCE
        self._display: Any = None

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()

    def show(self, rows: int, done: float | None) -> None:
        """`done` is the share of the input that has been read, if its size is known."""
        if time.monotonic() < self._due or sys.stderr is None or not sys.stderr.isatty():
            return
        self._due = time.monotonic() + _INTERVAL
        if self._display is None:
            self._start(None if done is None else 1.0)
        self._display.update(self._task, completed=done or 0, rows=rows, refresh=True)

    def _start(self, total: float | None) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self._display = Progress(
            TextColumn("Reading {task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[rows]:,} rows"),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._display.add_task(self._label, total=total, rows=0)
        self._display.start()
