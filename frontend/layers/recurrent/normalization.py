"""Layer normalisation of the rows of a gate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt

from armlet.base.tensors import Shape
from armlet.frontend.graph import Tensor
from armlet.frontend.layers import checks, loops
from armlet.frontend.layers.arithmetic import PORTABLE
from armlet.frontend.layers.binary import Add, Multiply, Subtract
from armlet.frontend.layers.fixed_point import INT32_MAX, Multiplier
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.loops import Index
from armlet.frontend.layers.recurrent.steps import Steps
from armlet.frontend.layers.reduction import Mean
from armlet.frontend.layers.unary import Rsqrt
from armlet.frontend.lazy_tvm import Expr, te, tirx

_EPSILON = 1e-8
_FINE = 1 << 10
"""The steps that the integer form divides one step of its input into."""


def normalize_floats(steps: Steps, x: Tensor, gains: Tensor, bias: Tensor) -> Tensor:
    mean = Mean((1,), keep_dims=True)
    centred = steps.add(Subtract(), x, steps.add(mean, x))
    variance = steps.add(mean, steps.add(Multiply(), centred, centred))
    inverse = steps.add(Rsqrt(), steps.add(Add(), variance, steps.number(_EPSILON)))
    normal = steps.add(Multiply(), centred, inverse)
    return steps.add(Add(), steps.add(Multiply(), normal, gains), bias)


@dataclass(frozen=True)
class NormalizeIntegers(Layer):
    """Inputs are int16 rows, int16 gains, and an int32 bias. The output is in Q3.12."""

    multiplier: Multiplier
    """From steps of the gains' scale to the output's."""
    least_variance: int
    """Stands in for a variance below one."""

    def infer(self, types: LayerTypes) -> list[Shape]:
        x, gains, bias = types.inputs
        checks.require_rank(x, 2)
        checks.require_dtype(x, ["int16"])
        checks.require_same_dtype(x, gains, types.output)
        checks.require_dtype(bias, ["int32"], "bias")
        checks.require(
            gains.shape == bias.shape == x.shape[1:], f"{gains} and {bias} do not fit {x}"
        )
        return [x.shape]

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        x, gains, bias = tensors
        rows, count = types.output.shape
        math = PORTABLE

        def each_row(name: str, value: Callable[[Expr], Expr]) -> te.Tensor:
            return loops.compute((rows,), lambda index: value(index[0]), name)

        def row_sums(name: str, term: Callable[[Expr], Expr]) -> te.Tensor:
            (k,) = loops.reduce_axes((count,))
            return each_row(name, lambda row: te.sum(term(math.cast(x(row, k.var), "int64")), [k]))

        sums = row_sums("sums", lambda value: value)
        squares = row_sums("squares", lambda value: value * value)
        means = each_row("means", lambda row: tirx.truncdiv(sums(row) * _FINE, count))

        def variance(row: Expr) -> Expr:
            fine = squares(row) * (_FINE**2 // count) - means(row) * means(row)
            coarse = math.cast(fine >> 20, "int32")
            return tirx.Select(coarse < 1, math.constant(self.least_variance, coarse), coarse)

        variances = each_row("variances", variance)
        mantissas = each_row("mantissas", lambda row: _root_mantissa(variances(row)))
        exponents = each_row("exponents", lambda row: _root_exponent(variances(row)))

        def element(index: Index) -> Expr:
            row, column = index
            centred = math.cast(x(*index), "int32") * _FINE - math.cast(means(row), "int32")
            normal = math.rescale_by(centred, mantissas(row), exponents(row))
            wide = math.cast(normal, "int64") * math.cast(gains(column), "int64")
            weighted = math.cast(wide + math.cast(bias(column), "int64"), "int32")
            coarse = math.share(weighted, lambda value: math.shift_right_away(value, 10))
            scaled = math.share(coarse, lambda value: math.rescale(value, self.multiplier))
            dtype = types.output.dtype
            return math.narrow(scaled, 0, *checks.value_range(dtype), dtype)

        return [loops.compute(types.output.shape, element)]


def _spare_pairs(value: Expr) -> Expr:
    """The pairs of bits to shift a positive int32 left by, to bring it into [2^27, 2^29)."""
    return PORTABLE.clamp(((PORTABLE.leading_zeros(value) - 1) >> 1) - 1, -1, 14)


def _root_exponent(value: Expr) -> Expr:
    """See `_root_mantissa`."""
    return tirx.min(_spare_pairs(value) - 11, 0)


def _root_mantissa(value: Expr) -> Expr:
    """`fixed_point.inverse_square_root` at run time, for any positive int32."""
    math = PORTABLE

    def saturating_shift(x: Expr, count: int) -> Expr:
        wide = math.cast(x, "int64") * (1 << count)
        return math.cast(math.clamp(wide, -INT32_MAX - 1, INT32_MAX), "int32")

    def newton(half_value: Expr) -> Expr:
        def refine(x: Expr) -> Expr:
            cube = saturating_shift(math.multiply_high(math.multiply_high(x, x), x), 6)
            better = math.multiply_high(x, 3 << 27) - math.multiply_high(half_value, cube)
            return saturating_shift(better, 3)

        estimate = refine(math.constant(1 << 28, value))
        for _ in range(4):
            estimate = math.share(estimate, refine)
        return math.multiply_high(estimate, round(sqrt(0.5) * 2**31))

    pairs = _spare_pairs(value)
    aligned = (math.cast(value, "int64") << math.cast(2 * pairs + 2, "int64")) >> 3
    mantissa = math.share((math.cast(aligned, "int32") + 1) >> 1, newton) << tirx.max(pairs - 11, 0)
    return tirx.Select(value > 1, mantissa, math.constant(INT32_MAX, value))
