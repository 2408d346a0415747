"""Files and lazy frames as sources."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from betahat.sources.files.columnar import LazySource
    from betahat.sources.files.reading import read
    from betahat.sources.files.typed import typed_values

__all__ = ["LazySource", "read", "typed_values"]
_HOMES = {"LazySource": "columnar", "read": "reading", "typed_values": "typed"}


def __getattr__(name: str) -> Any:
    """Import on first use: vetting the levels of a frame needs only this package's spellings of numbers and dates."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
