"""The six assumption checks."""
