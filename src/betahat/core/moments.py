"""The weighted co-moments of `[1 X y]`: all that a fit needs to know of its rows, in a state that merges."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat.core.block import Array, Layout
from betahat.core.double import Double, Number, rearranged, rounded, zeros

PER_GROUP = ("products", "squares", "shift", "spread", "low", "high", "probe")
_SAFE_MAGNITUDE = 1e60


@dataclass(slots=True)
class Moments:
    """Sums of products of shifted columns, in the order of `layout`. Leading axes, if any, run over groups."""

    layout: Layout
    products: Number  # regressors × width
    squares: Number  # of each response
    lead: Number | None  # lead cells × width
    shift: Array  # per column; 0 for the constant and for cells
    spread: Array  # per column, the sum of squares as it was accumulated, which sets the size of rounding errors
    low: Array  # these three are for the constant and the inputs
    high: Array
    probe: Array

    @property
    def precise(self) -> bool:
        """Whether the sums are in double-double."""
        return isinstance(self.products, Double)

    def diagonal(self) -> Array:
        """Each shifted column's sum of squares."""
        own = rounded(self.products).diagonal(axis1=-2, axis2=-1)
        return np.concatenate((own, rounded(self.squares)), axis=-1)

    def norms(self) -> Array:
        """Each column's length, with the shift put back."""
        sums = rounded(self.products)[..., 0, :]
        return np.sqrt(np.abs(self.diagonal() + self.shift * (2 * sums + self.shift * sums[..., :1])))

    def shifted_to(self, shift: Array) -> Moments:
        """The same moments about another origin."""
        if np.array_equal(shift, self.shift):
            return self
        first = self.layout.regressors
        move, products = (Double(self.shift) if self.precise else self.shift) - shift, self.products
        sums = products[..., 0, :]
        moved_sums = sums + move * sums[..., :1]
        products = products + sums[..., :first, None] * move[..., None, :]
        products = products + move[..., :first, None] * moved_sums[..., None, :]
        return replace(
            self,
            products=products,
            squares=(sums + moved_sums)[..., first:] * move[..., first:] + self.squares,
            lead=None if self.lead is None else move * self.lead[:, :1] + self.lead,
            shift=shift,
            probe=self.probe + rounded(move)[..., self.layout.uncoded] * self.probe[..., :1],
        )

    def merge(self, other: Moments) -> Moments:
        """The moments of both sets of rows, which took the same route."""
        heavier = rounded(self.products)[..., 0, :1] * 16 > rounded(other.products)[..., 0, :1]
        shift = np.where(heavier, self.shift, other.shift)
        a, b = self.shifted_to(shift), other.shifted_to(shift)
        return Moments(
            self.layout,
            a.products + b.products,
            a.squares + b.squares,
            None if a.lead is None else a.lead + b.lead,
            shift,
            a.spread + b.spread,
            np.minimum(a.low, b.low),
            np.maximum(a.high, b.high),
            a.probe + b.probe,
        )

    def groups(self, index: Array | int) -> Moments:
        """Some groups of grouped moments."""
        return replace(self, **{name: getattr(self, name)[index] for name in PER_GROUP})

    def among(self, count: int, places: Array) -> Moments:
        """Grouped moments at `places` among `count` groups, the others having no rows."""
        if np.array_equal(places, np.arange(count)):
            return self
        spread_out = {name: zeros((count, *getattr(self, name).shape[1:]), getattr(self, name)) for name in PER_GROUP}
        spread_out["low"][:], spread_out["high"][:] = np.inf, -np.inf
        for name, values in spread_out.items():
            values[places] = getattr(self, name)
        return replace(self, **spread_out)

    def rescaling(self) -> Array | None:
        """Powers of two that would bring the inputs to sizes whose squares are safe, if any is not."""
        size = np.maximum(self.high, -self.low)
        size = size.max(axis=0, initial=0.0) if size.ndim > 1 else size
        unsafe = [value > _SAFE_MAGNITUDE or 0 < value < 1 / _SAFE_MAGNITUDE for value in size.tolist()]
        return np.where(unsafe, np.ldexp(1.0, -np.frexp(size)[1].clip(-1000, 1000)), 1.0)[1:] if any(unsafe) else None

    def moved(self, layout: Layout, places: Array) -> Moments:
        """The same sums in another layout. Both count the lead's cells first; `places` maps old to new.

        Where the lead changes, this costs the square of all the cells.
        """
        old, lead_cells = self.layout, layout.lead_cells
        is_lead = np.arange(len(places)) < old.lead_cells
        columns = places[~is_lead] - lead_cells
        if old.has_lead and layout.has_lead and (places[is_lead] < lead_cells).all():
            products = zeros((layout.regressors, layout.width), self.products)
            lead = zeros((lead_cells, layout.width), self.lead)
            products[np.ix_(columns[: old.regressors], columns)] = self.products
            lead[np.ix_(places[is_lead], columns)] = self.lead
        else:
            whole = zeros((lead_cells + layout.regressors, lead_cells + layout.width), self.products)
            rows = places[old.lead_cells : old.lead_cells + old.regressors]
            whole[np.ix_(rows, places[~is_lead])] = self.products
            if self.lead is not None:
                cells = places[is_lead]
                whole[np.ix_(cells, places[~is_lead])] = self.lead
                whole[np.ix_(rows, cells)] = self.lead[:, : old.regressors].mT
                whole[cells, cells] = self.lead[:, 0]
            products = rearranged(np.ascontiguousarray, whole[lead_cells:, lead_cells:])
            lead = whole[:lead_cells, lead_cells:] if layout.has_lead else None
        shift, spread = np.zeros((2, layout.width))
        shift[layout.uncoded], spread[layout.uncoded] = self.shift[old.uncoded], self.spread[old.uncoded]
        return replace(self, layout=layout, products=products, lead=lead, shift=shift, spread=spread)

    def about_zero(self) -> Array:
        """The regressors' products with the shift put back, in float64: for columns that are small already."""
        first = self.layout.regressors
        products, shift = rounded(self.products)[..., :first], self.shift[..., :first]
        half = products[..., 0, :] + shift * products[..., 0, :1] / 2
        move = half[..., None] * shift[..., None, :]
        return products + move + move.mT
