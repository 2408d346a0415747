"""From a formula and a source to a fitted model, and later passes over its rows."""
