"""Requantization in core registers, as a table with a row for each channel."""

from __future__ import annotations

import bisect
import functools

import numpy as np

from armlet.lowering.kernels.mcu.routines import Routines

_MOST_SHIFT = 22
"""The zero point, shifted up by more, would not leave room for the product."""


class ScalarRoutines(Routines):
    @functools.cached_property
    def scaling(self) -> np.ndarray | None:
        """For each channel, what its doubled sum starts from, and a factor, an addend and a shift.

        The result is ((2 sum * factor >> 32) + addend) >> shift, which smmla does all but the
        shift of. The addend is the zero point and the half that rounds. With long mantissas, the
        sum is not doubled, and the low word takes the addend's place.
        """
        filters, fixed, rescaling = self.filters, self.filters.fixed, self.filters.rescaling
        if fixed is None or rescaling is None:
            return filters.initial[:, None]
        shifts = fixed.shifts.astype(np.int64)
        if filters.low_words is not None:
            return np.stack([filters.initial, fixed.mantissas, filters.low_words, shifts - 1], 1)
        addends = (rescaling.zero_point << shifts) + (1 << shifts >> 1)
        table = np.stack([2 * filters.initial, fixed.mantissas, addends, shifts], axis=1)
        is_awkward = (shifts > _MOST_SHIFT) | (filters.bounds >= 2**30)
        for channel in np.flatnonzero(is_awkward | (shifts == 0) & fixed.signed_ties).tolist():
            if (row := self._one_step(channel)) is None:
                return None
            table[channel] = row
        return table

    def _one_step(self, channel: int) -> tuple[int, int, int, int] | None:
        """A channel that training left all but dead has a huge bias, and one or two results."""
        filters, fixed, rescaling = self.filters, self.filters.fixed, self.filters.rescaling
        assert fixed is not None and rescaling is not None
        mantissa, shift = int(fixed.mantissas[channel]), int(fixed.shifts[channel])

        def result(total: int) -> int:
            high = total * mantissa + (fixed.rounds_product << 30) >> 31
            high -= fixed.signed_ties and high < 0 < shift
            steps = high + (1 << shift >> 1) >> shift
            return min(max(steps + rescaling.zero_point, rescaling.minimum), rescaling.maximum)

        bias = int(filters.biases[channel])
        reach = int(filters.bounds[channel]) - abs(bias)
        sums = range(bias - reach, bias + reach + 1)
        low, high = result(sums[0]), result(sums[-1])
        if low == high:
            return 0, 0, 2 * high + 1, 1
        if high > low + 1 or abs(high) > 255 or len(sums) >= 2**_MOST_SHIFT:
            return None
        start = int(filters.initial[channel]) - sums[bisect.bisect_left(sums, high, key=result)]
        return 2 * start, 2**31 - 1, high << _MOST_SHIFT, _MOST_SHIFT

    def declines(self) -> str | None:
        if self.filters.need_64_bits:
            return "the sums may pass 32 bits"
        return "a channel's scale or sums are too extreme" if self.scaling is None else None
