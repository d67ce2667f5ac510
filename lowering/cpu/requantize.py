"""Turns 32-bit sums into the reference's exact bytes, without leaving vector registers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from armlet.frontend.layers.rescaling import Multiplier, Rescaling, Rounding
from armlet.lowering.cpu.arithmetic import VectorArithmetic
from armlet.lowering.cpu.builder import let
from armlet.lowering.cpu.isa.base import FixedPoint, Isa
from armlet.lowering.cpu.vectors import Expr, cast, interleave, view


class Requantizer:
    """`parameters` has arrays of one int32 a channel; `scale` takes a register of each."""

    def __init__(self, isa: Isa, rescaling: Rescaling, dtype: np.dtype, bounds: np.ndarray):
        """`bounds` limits each channel's sums, and has whole registers of channels."""
        self._isa, self._rescaling, self._dtype = isa, rescaling, dtype
        self._math = VectorArithmetic(isa)
        scales = np.array(rescaling.scales, np.float64)
        scales = np.pad(scales, (0, len(bounds) - len(scales)), "edge")
        self._fits_int16 = bool((bounds * scales < 2**15 - 2).all())
        self._fixed = _fixed_point(rescaling, scales, bounds)
        if self._fixed:
            self.parameters = isa.scaling_parameters(self._fixed)
        elif rescaling.rounding is Rounding.ONCE:
            self.parameters = list(scales.view(np.int32).reshape(-1, 2).T)
        else:
            self.parameters = list(_multipliers(scales))

    def scale(self, sums: Expr, parameters: Sequence[Expr]) -> Expr:
        if self._fixed:
            return self._isa.scale(self._fixed, sums, parameters)
        math = self._math
        if self._rescaling.rounding is Rounding.ONCE:
            real = cast(sums, "float64") * view(interleave(*parameters), "float64")
            return let(math.truncate(math.round_away(real), "int32"))
        return math.rescale_by(sums, *parameters)

    def narrow(self, scaled: Sequence[Expr]) -> Expr:
        """Up to four registers from `scale`, as one vector of stored values."""
        rescaling = self._rescaling
        stored = self._isa.narrow(scaled, rescaling.zero_point, self._dtype, self._fits_int16)
        return self._math.clamp(stored, rescaling.minimum, rescaling.maximum)


def _multipliers(scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, which = np.unique(scales, return_inverse=True)
    multipliers = [Multiplier.of(float(scale)) for scale in distinct]
    pairs = np.array([(m.mantissa, m.exponent) for m in multipliers], np.int32)[which]
    return pairs[:, 0], pairs[:, 1]


def _fixed_point(rescaling: Rescaling, scales: np.ndarray, bounds: np.ndarray) -> FixedPoint | None:
    """A multiply and a right shift that give the same bytes as the rescaling, if there is one."""
    mantissas, exponents = _multipliers(scales)
    shifts = np.where(mantissas == 0, 1, -exponents).astype(np.int32)
    if (shifts < 1).any():
        return None
    if (bounds * (mantissas / 2**31) + 2.0 ** (shifts - 1) >= 2**31 - 1).any():
        return None
    if rescaling.rounding is Rounding.TWICE:
        # Where negative results are clamped away, it does not matter how their ties round.
        return FixedPoint(mantissas, shifts, True, rescaling.minimum < rescaling.zero_point)
    distinct, first, which = np.unique(scales, return_index=True, return_inverse=True)
    exact = _exact_mantissas(rescaling, distinct, mantissas[first], shifts[first], bounds.max())
    return None if exact is None else FixedPoint(exact[which], shifts, False, False)


def _exact_mantissas(
    rescaling: Rescaling, scales: np.ndarray, mantissas: np.ndarray, shifts: np.ndarray, bound: int
) -> np.ndarray | None:
    """Mantissas with which one integer rounding matches float64's for every sum, or None.

    Both are rising staircases, so they are equal if they agree on both sides of each step.
    """
    low, high = (end - rescaling.zero_point for end in (rescaling.minimum, rescaling.maximum))
    scale, shift = scales[:, None, None], shifts[:, None, None].astype(np.int64)
    edges = np.floor((np.arange(low, high)[:, None] + 0.5) / np.maximum(scale, 2.0**-40))
    sums = np.clip(edges + np.arange(-1, 3), -bound, bound).astype(np.int64)
    real = sums * scale
    whole = np.trunc(real)
    wanted = np.clip(whole + np.trunc(2 * (real - whole)), low, high)

    found = np.full(len(scales), -1, np.int64)
    for nudge in (0, 1, -1, 2, -2):
        candidates = np.clip(mantissas.astype(np.int64) + nudge, 0, 2**31 - 1)
        got = (sums * candidates[:, None, None] + (1 << (30 + shift))) >> (31 + shift)
        matches = (np.clip(got, low, high) == wanted).all(axis=(1, 2))
        found = np.where(matches & (found < 0), candidates, found)
        if (found >= 0).all():
            return found.astype(np.int32)
    return None
