"""The assumption checks, as data. `diagnostics` runs them; docs/checks.md says how each verdict is reached."""
