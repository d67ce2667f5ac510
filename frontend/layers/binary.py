"""Elementwise arithmetic on two tensors."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from armlet.frontend.layers import checks
from armlet.frontend.layers.activation import UNBOUNDED, Clamp
from armlet.frontend.layers.arithmetic import Arithmetic
from armlet.frontend.layers.elementwise import Elementwise
from armlet.frontend.layers.layer import LayerTypes
from armlet.frontend.layers.rescaling import Multiplier
from armlet.frontend.lazy_tvm import Expr, tirx

_NUMBERS = checks.FLOAT32 + checks.BYTES + checks.INTEGERS


def _scales(types: LayerTypes) -> list[float]:
    """Of the two inputs and the output."""
    return [checks.affine(tensor)[0] for tensor in (*types.inputs, types.output)]


def _on_common_scale(
    math: Arithmetic, types: LayerTypes, a: Expr, b: Expr, headroom: int
) -> tuple[Expr, Expr, float]:
    """Both operands in steps of one scale, about 2^headroom finer than theirs, and that scale."""
    a_scale, b_scale, _ = _scales(types)
    common = 2 * max(a_scale, b_scale)

    def convert(x: Expr, scale: float) -> Expr:
        if 2 * scale == common:  # Halving an even number needs no rounding.
            return x << (headroom - 1)
        return math.rescale(x << headroom, Multiplier.of(scale / common))

    return convert(a, a_scale), convert(b, b_scale), common / 2**headroom


def _divide_integers(
    math: Arithmetic, divide: Callable[[Expr, Expr], Expr], a: Expr, b: Expr
) -> Expr:
    """Never traps: a processor may on a divisor of zero, and on the lowest integer over -1."""
    zero, one, minus_one = (math.constant(value, b) for value in (0, 1, -1))
    divisor = tirx.Select(tirx.Or(tirx.EQ(b, zero), tirx.EQ(b, minus_one)), one, b)
    negated = math.wrapping(operator.sub, zero, a)
    return tirx.Select(tirx.EQ(b, minus_one), negated, divide(a, divisor))


@dataclass(frozen=True)
class Binary(Elementwise):
    """An operation with a form for each kind of number, and then an activation."""

    activation: Clamp = UNBOUNDED

    dtypes = _NUMBERS

    @abstractmethod
    def real(self, a: Expr, b: Expr) -> Expr: ...

    def integer(self, math: Arithmetic, a: Expr, b: Expr) -> Expr:
        return math.wrapping(self.real, a, b)

    @abstractmethod
    def quantized(self, math: Arithmetic, types: LayerTypes, a: Expr, b: Expr) -> Expr:
        """Operands and result are int32 steps from zero, each in its own tensor's scale."""

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        output = types.output
        lo, hi = self.activation.limits(output)
        a, b = values
        if checks.is_float(output):
            return math.clamp(self.real(a, b), lo, hi)
        if not checks.is_byte(output):
            return math.clamp(self.integer(math, a, b), lo, hi)
        a_zero, b_zero = (checks.affine(tensor)[1] for tensor in types.inputs)
        steps = self.quantized(math, types, math.widen(a, a_zero), math.widen(b, b_zero))
        return math.narrow(steps, checks.affine(output)[1], lo, hi, output.dtype)


@dataclass(frozen=True)
class Additive(Binary):
    def quantized(self, math: Arithmetic, types: LayerTypes, a: Expr, b: Expr) -> Expr:
        a, b, scale = _on_common_scale(math, types, a, b, headroom=20)
        return math.rescale(self.real(a, b), Multiplier.of(scale / _scales(types)[2]))


@dataclass(frozen=True)
class Add(Additive):
    def real(self, a: Expr, b: Expr) -> Expr:
        return a + b


@dataclass(frozen=True)
class Subtract(Additive):
    def real(self, a: Expr, b: Expr) -> Expr:
        return a - b


@dataclass(frozen=True)
class Multiply(Binary):
    def real(self, a: Expr, b: Expr) -> Expr:
        return a * b

    def quantized(self, math: Arithmetic, types: LayerTypes, a: Expr, b: Expr) -> Expr:
        a_scale, b_scale, output_scale = _scales(types)
        return math.rescale(a * b, Multiplier.of(a_scale * b_scale / output_scale))


@dataclass(frozen=True)
class SquaredDifference(Binary):
    def real(self, a: Expr, b: Expr) -> Expr:
        difference = a - b
        return difference * difference

    def quantized(self, math: Arithmetic, types: LayerTypes, a: Expr, b: Expr) -> Expr:
        a, b, scale = _on_common_scale(math, types, a, b, headroom=7)
        return math.rescale(self.real(a, b), Multiplier.of(scale * scale / _scales(types)[2]))


@dataclass(frozen=True)
class Division(Elementwise):
    fault = "an integer was divided by zero"

    def reports_fault(self, types: LayerTypes) -> bool:
        return not checks.is_float(types.output)

    def is_faulty(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        divisor = types.inputs[1]
        zero = checks.affine(divisor)[1] if checks.is_byte(divisor) else 0
        return tirx.EQ(values[1], math.constant(zero, values[1]))


@dataclass(frozen=True)
class Divide(Binary, Division):
    """Integers round toward zero."""

    def real(self, a: Expr, b: Expr) -> Expr:
        return a / b

    def integer(self, math: Arithmetic, a: Expr, b: Expr) -> Expr:
        return _divide_integers(math, tirx.truncdiv, a, b)

    def quantized(self, math: Arithmetic, types: LayerTypes, a: Expr, b: Expr) -> Expr:
        a_scale, b_scale, output_scale = _scales(types)
        multiplier = Multiplier.of(a_scale / (b_scale * output_scale))
        zero, limit = math.constant(0, a), math.constant(31, a)
        a = tirx.Select(b < zero, -a, a)
        inverse, shift = math.reciprocal(tirx.max(tirx.abs(b), math.constant(1, b)))
        # The dividend fills all 32 bits, so that the quotient keeps its precision.
        headroom = math.leading_zeros(a ^ (a >> 31)) - 1
        quotient = math.multiply_high(a << headroom, inverse)
        scaled = math.multiply_high(quotient, multiplier.mantissa)

        def shifted(count: Expr) -> Expr:
            # Past 31 bits nothing is left. There the reference's shift is undefined.
            steps = math.share(scaled, lambda x: math.shift_right_away(x, tirx.min(count, limit)))
            return tirx.Select(count > limit, zero, steps)

        return math.share(tirx.max(shift + headroom - multiplier.exponent, zero), shifted)


@dataclass(frozen=True)
class FloorDivide(Division):
    dtypes = checks.FLOAT32 + checks.INTEGERS

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        a, b = values
        if not checks.is_float(types.output):
            return _divide_integers(math, tirx.floordiv, a, b)
        # In float32, a quotient just below a whole number could round up to it.
        quotient = math.cast(a, "float64") / math.cast(b, "float64")
        return math.cast(math.floor(quotient), types.output.dtype)


@dataclass(frozen=True)
class Extremum(Elementwise):
    """Compares values as they are stored. If either is NaN, the result is the second."""

    def check(self, types: LayerTypes) -> None:
        checks.require_dtype(types.output, (*_NUMBERS, "int16"), "data")
        checks.require_same_dtype(*types.inputs, types.output)


@dataclass(frozen=True)
class Maximum(Extremum):
    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        a, b = values
        return tirx.Select(a > b, a, b)


@dataclass(frozen=True)
class Minimum(Extremum):
    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        a, b = values
        return tirx.Select(a < b, a, b)
