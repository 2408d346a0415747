"""A fitted model applied to new rows."""

from __future__ import annotations

from functools import partial

import numpy as np

from betahat.columns import Chunk, is_missing, level_text, row_name, take
from betahat.core.block import Array
from betahat.core.combining import combine
from betahat.core.keyed import crossed
from betahat.core.lazy import cached_property
from betahat.errors import BetahatError
from betahat.fitting.model import Model
from betahat.fitting.rows import joined
from betahat.formula.replay import missing_values, replay
from betahat.sources.base import Source
from betahat.sources.tables import Picked

_UNDETERMINED = "the fit had no rows with this combination of values, so it cannot tell"


class NewRows:
    """One chunk of new rows. Arrays run over all of them, with NaN where there is no prediction."""

    def __init__(self, model: Model, chunk: Chunk, out: Array | None = None, unknown: str = "error") -> None:
        self.model, self.chunk = model, chunk
        self.replayed = replay(model.design, chunk, model.basis.needs_precision, new_rows=True)
        # Responses × rows, in the user's units and with any offset.
        self.predictions, _, self.left_out = combine(self.replayed.block, model.basis.predictions, out)
        if self.replayed.unknown and unknown == "error":
            raise self._unknown_level()
        if self.left_out.any():
            known = [levels.codes < 0 for levels in self.replayed.unknown.values()]
            missing_values(model.design, chunk, np.flatnonzero(np.all([self.left_out, *known], axis=0)), new_rows=True)
        # Off a dependency, a prediction would only reflect which of its columns happened to be aliased.
        self.undetermined = None if model.solution.dependencies is None else self._off_dependencies(2e-7, 1e-4)
        if self.undetermined is not None:
            self.predictions[:, self.undetermined] = np.nan
        if model.design.scale is not None:
            self.predictions *= model.response_units[:, None]
        if self.replayed.offset is not None:
            self.predictions += self.replayed.offset

    def _unknown_level(self) -> BetahatError:
        text, column = next(iter(self.replayed.unknown.items()))
        levels, row = self.model.design.levels[text], int((column.codes >= 0).argmax())
        label = column.labels.tolist()[column.codes[row]]
        return BetahatError(
            f"In {row_name(self.chunk.start + row)}, {levels.name!r} is {level_text(label)!r}, a level that the model "
            f"was not fitted on. {levels.offer(label)} To predict the other rows, use --unknown missing "
            "(in Python, unknown='missing')."
        )

    def _off_dependencies(self, *shares: float) -> Array:
        return (np.abs(self._outputs[1]) > self.model.basis.dependency_slack(*shares)[:, None]).any(axis=0)

    def reasons(self) -> Picked:
        """Why each row that has no prediction has none."""
        structure, rows = self.model.design.structure, np.flatnonzero(np.isnan(self.predictions[0]))
        places = np.full(self.chunk.rows, -1, np.int32)
        if not len(rows):
            return Picked(places, np.empty(0, object))
        causes = [
            (is_missing(take(self.chunk.columns[name], rows)), [f"{name} is missing"]) for name in structure.predictors
        ]
        for text, (codes, labels, *_) in self.replayed.unknown.items():
            name = self.model.design.levels[text].name
            causes.append(
                (codes[rows] + 1, [f"the fit had no {name} {level_text(label)!r}" for label in labels.tolist()])
            )
        keys, places[rows] = crossed(
            [codes.astype(np.intp) for codes, _ in causes], [np.array(["", *texts], object) for _, texts in causes]
        )
        texts = ["; ".join(filter(None, key)) or _UNDETERMINED for key in zip(*keys, strict=True)]
        return Picked(places, np.array(texts, object))

    @cached_property
    def _outputs(self) -> list[Array]:
        values = combine(self.replayed.block, self.model.basis.new_coordinates).values
        return np.split(values, [int(self.model.solution.kept.sum())])

    @property
    def coordinates(self) -> Array:
        """Directions × rows, without the lead's."""
        return self._outputs[0]

    @cached_property
    def lead(self) -> Array | None:
        """Each row's direction among the lead's cells."""
        return self.model.basis.lead_places(self.replayed.block.codes[0]) if self.model.design.layout.has_lead else None

    def extrapolated(self) -> Array:
        """Outside the range that some predictor had, or off a dependency that all the fitted rows obeyed."""
        moments, block = self.model.moments, self.replayed.block
        outside = self._off_dependencies()
        for index in self.model.design.watched:
            low, high, values = moments.low[1 + index], moments.high[1 + index], block.column(index)
            slack = 1e-12 * (high - low)
            outside |= (values < low - slack) | (values > high + slack)
        return outside & ~self.left_out


def check_unknown(unknown: str) -> None:
    if unknown not in ("error", "missing"):
        raise BetahatError(f"unknown is 'error' or 'missing' (NaN for a row with an unseen level), not {unknown!r}.")


def predict(model: Model, source: Source, unknown: str) -> Array:
    """New rows × responses."""
    request = model.design.structure.predict_request
    if (rows := source.length(request)) is None:
        return joined(list(source.map(partial(_predictions, model, None, unknown), request))).T
    out = np.empty((model.design.layout.responses, rows))
    for _ in source.map(partial(_predictions, model, out, unknown), request):
        pass
    return out.T


def _predictions(model: Model, out: Array | None, unknown: str, chunk: Chunk) -> Array:
    own = None if out is None else out[:, chunk.start : chunk.start + chunk.rows]
    return NewRows(model, chunk, own, unknown).predictions
