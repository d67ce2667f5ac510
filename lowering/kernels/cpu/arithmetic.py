"""The layers' arithmetic on vectors: the target's own instructions, and polynomials for libm."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from armlet.ir.bodies.arithmetic import Arithmetic
from armlet.ir.bodies.statements import let
from armlet.lowering.kernels.common.tiling import round_up
from armlet.lowering.kernels.common.vectors import (
    Datum,
    Expr,
    Number,
    concatenate,
    dtype_of,
    lanes_of,
    lanewise,
    like,
    part,
    split,
    view,
    zero_extended,
)
from armlet.lowering.kernels.cpu.builder import opaque, reloaded
from armlet.lowering.kernels.cpu.isa.base import Isa, multiply_add

# Minimax fits for relative error, lowest power first. In float32 each is within 4e-7.
_EXP = (1.0, 0.999999707, 0.499991483, 0.166676376, 0.0418980987, 0.00829028375)
"""exp(r) for |r| <= ln(2) / 2."""

_EXP2 = (0.693146978, 0.24022242, 0.0555073375, 0.00967151587, 0.00132647365)
"""2^r = 1 + r P(r) for |r| <= 1/2."""

_TANH = (
    (1.0, 0.133810148, 0.00349557586, 2.06088807e-05, 1.33543887e-08),
    (1.0, 0.467143297, 0.0258769356, 0.000328561466, 7.77644459e-07),
)
"""tanh(x) = x P(x^2) / Q(x^2) for |x| <= 9."""

_ERF = (
    (1.12837911, 0.19354476, 0.0531016812, 0.00388332363, 0.000284564332, 1.98677117e-06),
    (1.0, 0.504857123, 0.115349852, 0.0152072124, 0.00118556409, 3.74199735e-05),
)
"""erf(x) = x P(x^2) / Q(x^2) for |x| <= 4."""


class _Tail(NamedTuple):
    """max(x, 0) - gelu(x) = u P(u)^(2^squarings) within 6e-7, for u = |x| / 2 up to a root of P."""

    coefficients: tuple[float, ...]
    root: float
    squarings: int


_GELU = _Tail(
    (1.0, -0.0997397317, -0.0745285006, -0.0108329269, 0.0105112973, -8.93841715e-4,
     -1.39755936e-4),
    3.83034716, 4,
)  # fmt: skip
_APPROXIMATE_GELU = _Tail(
    (1.0, -0.199474119, -0.139238161, -0.00508584002, 0.0254157037, 0.00678967182, -0.0145235814,
     0.00653172383, -0.00100141216),
    2.8, 3,
)  # fmt: skip

_LN2_HIGH = 0.693359375
"""So short that its product with any exponent is exact."""

_ROUNDER = 1.5 * 2**23
"""Adding it leaves a small float's nearest integer in the low bits."""


def _registers(vector: Expr, lanes: int) -> list[Expr]:
    return split(zero_extended(let(vector), round_up(lanes_of(vector), lanes)), lanes)


def by_register(function: Callable[..., Expr], lanes: int, *vectors: Expr) -> Expr:
    """Apply a function of whole registers to vectors of any length."""
    rows = zip(*(_registers(vector, lanes) for vector in vectors), strict=True)
    return part(concatenate([let(function(*row)) for row in rows]), 0, lanes_of(vectors[0]))


class VectorArithmetic(Arithmetic):
    """Integer results are the same as the base class's. Use it inside a function being built."""

    def __init__(self, isa: Isa) -> None:
        self._isa = isa

    def share(self, x: Expr, use: Callable[[Expr], Expr]) -> Expr:
        return use(let(x))

    def clamp(self, x: Expr, lo: Number, hi: Number) -> Expr:
        """Only integers may have a `Datum` as a limit."""
        x = let(x)
        if isinstance(lo, Datum):
            return self.clamp(tirx.max(x, like(lo, x)), -math.inf, hi)
        if isinstance(hi, Datum):
            return let(tirx.min(self.clamp(x, lo, math.inf), like(hi, x)))
        if dtype_of(x).kind != "f":
            return let(super().clamp(x, lo, hi))
        if lo > -math.inf:
            x = self._isa.at_least(x, like(lo, x))
        if hi < math.inf:
            x = self._isa.at_most(x, like(hi, x))
        return x

    def narrow(self, x: Expr, zero_point: int, lo: float, hi: float, dtype: np.dtype) -> Expr:
        if dtype.itemsize > 1 or lanes_of(x) == 1:
            return super().narrow(x, zero_point, lo, hi, dtype)
        return self.clamp(self.saturate(x, zero_point, dtype), lo, hi)

    def saturate(
        self, x: Expr, zero_point: Number, dtype: np.dtype, fits_int16: bool = False
    ) -> Expr:
        """Any number of int32 lanes, plus the zero point, saturated to 8 bits."""
        registers = _registers(x, self._isa.lanes)
        fours = (registers[start : start + 4] for start in range(0, len(registers), 4))
        stored = [self._isa.narrow(four, zero_point, dtype, fits_int16) for four in fours]
        return part(concatenate(stored), 0, lanes_of(x))

    def multiply_short(self, a: Expr, b: Expr) -> Expr:
        if lanes_of(a) == 1:
            return a * b
        return let(by_register(self._isa.multiply_short, 2 * self._isa.lanes, a, b))

    def multiply_high(self, x: Expr, m: Expr | int) -> Expr:
        if lanes_of(x) == 1 < self._isa.lanes:
            return let(super().multiply_high(x, m))
        factor = like(m, x) if isinstance(m, int) else m
        return let(by_register(self._isa.multiply_high, self._isa.lanes, x, factor))

    def shift_right_away(self, x: Expr, n: Expr | int) -> Expr:
        x = let(x)
        if lanes_of(x) == 1 < self._isa.lanes or not isinstance(n, int) or n == 0:
            return let(super().shift_right_away(x, n))
        lowered = x + (x >> 31)
        return by_register(self._isa.shift_right_rounding, self._isa.lanes, lowered, like(n, x))

    def fraction(self, x: Expr) -> Expr:
        return x if self._isa.multiplies_fractions else super().fraction(x)

    def times_fraction(self, x: Expr, fraction: Expr | int) -> Expr:
        if lanes_of(x) == 1 == self._isa.lanes:  # Only from a register does the half join an mla.
            return (x * fraction + opaque(like(1 << 14, x), self._isa.vector_constraint)) >> 15
        if dtype_of(x) != np.int16:
            return super().times_fraction(x, fraction)
        factor = like(fraction, x) if isinstance(fraction, int) else fraction
        return let(by_register(self._isa.multiply_high, 2 * self._isa.lanes, x, factor))

    def times_fraction_where(self, condition: Expr, x: Expr, fraction: int) -> Expr:
        if dtype_of(x) != np.int16 and self._isa.lanes > 1:
            return super().times_fraction_where(condition, x, fraction)
        x = let(x)  # 16 bits have no room for a factor of one, and a scalar core skips it for free.
        return let(tirx.Select(condition, self.times_fraction(x, fraction), x))

    def add_fractions(self, a: Expr, b: Expr) -> Expr:
        if dtype_of(a) != np.int16:
            return super().add_fractions(a, b)
        return let(lanewise("sadd.sat", a, b))

    def round_away(self, x: Expr) -> Expr:
        x = let(x)
        if self._isa.lanes > 1 or dtype_of(x) != np.float32:
            return let(super().round_away(x))
        # Most scalar cores would call libm. From 2^23 on, every float is whole.
        whole = super().nearest_between(x, like(-(2.0**23), x), like(2.0**23, x))
        is_small = lanewise("fabs", x) < like(2.0**23, x)
        return let(tirx.Select(is_small, self.cast(whole, "float32"), x))

    def nearest_between(self, x: Expr, lowest: Expr, highest: Expr) -> Expr:
        return let(by_register(self._isa.nearest_between, self._isa.lanes, x, lowest, highest))

    def exp(self, x: Expr) -> Expr:
        fraction, exponent = self._reduce_exp(self.clamp(x, -104.0, 89.0))
        # In two factors, since the one power of two may be too large or too small for a float.
        half = let(exponent >> 1)
        return let(fraction * _power_of_two(half) * _power_of_two(exponent - half))

    def exp2_of_negative(self, x: Expr) -> Expr:
        """2^x, for a value that is at most zero. From -126.5 down it is zero."""
        x = self.clamp(x, -127.0, math.inf)
        rounder = like(_ROUNDER + 127, x)
        shifted = let(x + rounder)
        rest, power = let(x - let(shifted - rounder)), _as_exponent(shifted)
        return multiply_add(power, let(power * rest), self._polynomial(_EXP2, rest))

    def _reduce_exp(self, x: Expr) -> tuple[Expr, Expr]:
        """exp(x) as a float near 1, and the power of two to multiply it with."""
        rounder = like(_ROUNDER, x)
        shifted = multiply_add(rounder, x, like(1 / math.log(2), x))
        whole = let(shifted - rounder)
        rest = multiply_add(x, whole, like(-_LN2_HIGH, x))
        rest = multiply_add(rest, whole, like(_LN2_HIGH - math.log(2), x))
        return self._polynomial(_EXP, rest), let(view(shifted, "int32") - view(rounder, "int32"))

    def logistic(self, x: Expr) -> Expr:
        """At the lower clamp, the power of two has the bits of infinity."""
        x, numbers = self.clamp(x, -88.7, 88.0), (1, _ROUNDER + 127)
        shifted = multiply_add(self._addend(numbers, 1, x), x, like(-1 / math.log(2), x))
        whole = let(shifted - like(numbers[1], x))
        rest = multiply_add(x, whole, like(_LN2_HIGH, x))
        rest = multiply_add(rest, whole, like(math.log(2) - _LN2_HIGH, x))
        fraction = self._polynomial([(-1) ** k * factor for k, factor in enumerate(_EXP)], rest)
        below = multiply_add(self._addend(numbers, 0, x), fraction, _as_exponent(shifted))
        return self._isa.reciprocal(below)

    def tanh(self, x: Expr) -> Expr:
        return self._saturating_odd(x, 9.0, *_TANH)

    def erf(self, x: Expr) -> Expr:
        return self._saturating_odd(x, 4.0, *_ERF)

    def gelu(self, x: Expr, approximate: bool) -> Expr:
        """Squaring gives the tail its steep fall, with no division."""
        fit, half = _APPROXIMATE_GELU if approximate else _GELU, let(x * like(0.5, x))
        size = let(lanewise("fabs", half))
        near = self.clamp(size, -math.inf, fit.root)
        tail = self._polynomial(fit.coefficients, near)
        for _ in range(fit.squarings):
            tail = let(tail * tail)
        return multiply_add(let(half + size), -near, tail)

    def _saturating_odd(
        self, x: Expr, limit: float, above: Sequence[float], below: Sequence[float]
    ) -> Expr:
        x = self.clamp(x, -limit, limit)
        square = let(x * x)
        return self.clamp(
            x * self._polynomial(above, square) / self._polynomial(below, square), -1, 1
        )

    def _polynomial(self, coefficients: Sequence[float], x: Expr) -> Expr:
        """Horner's rule on x^2, which waits less, unless a long vector has other work meanwhile."""
        if not self._isa.in_order and lanes_of(x) >= 4 * self._isa.lanes:
            total = like(coefficients[-1], x)
            for power in reversed(range(len(coefficients) - 1)):
                total = multiply_add(self._addend(coefficients, power, x), total, x)
            return total
        square, total = let(x * x), None
        pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
        for low, *high in reversed(pairs):
            pair = multiply_add(like(low, x), x, like(high[0], x)) if high else like(low, x)
            total = pair if total is None else multiply_add(pair, total, square)
        return total

    def _addend(self, numbers: Sequence[float], row: int, x: Expr) -> Expr:
        if not self._isa.reloads_addends:
            return like(numbers[row], x)
        return by_register(lambda _: reloaded(numbers, row, self._isa.lanes), self._isa.lanes, x)


def _as_exponent(shifted: Expr) -> Expr:
    """The power of two whose biased exponent is in the low bits."""
    bits = view(shifted, "uint32")
    return let(view(bits << like(23, bits), "float32"))


def _power_of_two(exponent: Expr) -> Expr:
    """Zero for an exponent of -127."""
    return view((exponent + 127) << 23, "float32")
