"""The hand derivation of a fit, from its own numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from betahat.present.derivation.closing import meaning_step, residual_step, verification_step
from betahat.present.derivation.line import line_steps, single_steps
from betahat.present.derivation.matrices import matrix_steps
from betahat.present.derivation.opening import loss_step, model_step
from betahat.present.derivation.prediction import prediction_step
from betahat.present.derivation.sheet import Sheet, Step
from betahat.present.derivation.uncertainty import error_step
from betahat.present.document import Heading, Page
from betahat.sources.base import Source

if TYPE_CHECKING:
    from betahat.fit import Fit


class Derivation(Page):
    """Numbered `steps`, and the `numbers` that they work out, by name and unrounded.

    Always: `sse_zero`, `sse_mean`, `mean_y`, `xtx`, `xty`, `sse`, `r2`. For a line: `mean_x`, `sxy`, `sxx`, `slope`,
    `intercept`. For the listed `rows`: `fitted`, `residuals`. Where they apply: `residual_sum`, `verified` (the
    coefficients by QR) or `largest_cosine`, `sigma`, `classical_se`, `prediction`, `prediction_se`, `prediction_low`,
    `prediction_high`. In a wide model, `xtx`, `xty` and `classical_se` cover just the `columns` shown.
    """

    def __init__(self, steps: Sequence[Step], numbers: Mapping[str, Any]) -> None:
        super().__init__(
            part for place, step in enumerate(steps, 1) for part in (Heading(f"{place}. {step.title}"), *step.parts)
        )
        self.steps, self.numbers = list(steps), dict(numbers)


def derive(fit: Fit, new: Source | None) -> Derivation:
    """Work through a fit, and through its prediction for the first of the `new` rows."""
    sheet = Sheet(fit)
    solve = line_steps if sheet.is_line else single_steps if sheet.is_single else matrix_steps
    steps = [model_step(sheet), loss_step(sheet), *solve(sheet)]
    steps += [step(sheet) for step in (residual_step, verification_step, meaning_step, error_step)]
    if new is not None:
        steps.append(prediction_step(sheet, new))
    return Derivation(steps, sheet.numbers | {"columns": sheet.shown})
