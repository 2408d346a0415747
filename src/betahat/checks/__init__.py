"""The six assumption checks. docs/checks.md says how each verdict is reached."""

from betahat.checks.results import Checks, run_checks
from betahat.checks.verdict import Remedy, Verdict

__all__ = ["Checks", "Remedy", "Verdict", "run_checks"]
