"""Elementwise functions of one tensor. On 8 bits, most are tables."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import erfc, pi, sqrt

import numpy as np

from armlet.frontend.layers import checks, fixed_point
from armlet.frontend.layers.activation import Clamp
from armlet.frontend.layers.arithmetic import Arithmetic
from armlet.frontend.layers.elementwise import Elementwise, table_inputs, table_outputs
from armlet.frontend.layers.fixed_point import Multiplier
from armlet.frontend.layers.layer import LayerTypes
from armlet.frontend.lazy_tvm import Expr


def _scales(types: LayerTypes) -> tuple[np.float32, np.float32]:
    """The input's and the output's. The reference prepares these functions in float32."""
    (x,) = types.inputs
    return np.float32(checks.affine(x)[0]), np.float32(checks.affine(types.output)[0])


def _rounded(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """A float32 function, correctly rounded: numpy's own differs from one machine to the next."""
    return function(x.astype(np.float64)).astype(np.float32)


@dataclass(frozen=True)
class Clip(Elementwise):
    """An activation as a layer of its own. It may also change the scale."""

    activation: Clamp

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        (x,), output = values, types.output
        lo, hi = self.activation.limits(output)
        if checks.is_float(output) or types.inputs[0].quantization == output.quantization:
            return math.clamp(x, lo, hi)
        with np.errstate(over="ignore"):
            ratio = Multiplier.of(float(np.divide(*_scales(types))))
        steps = math.rescale(math.widen(x, checks.affine(types.inputs[0])[1]), ratio)
        return math.narrow(steps, checks.affine(output)[1], lo, hi, output.dtype)


@dataclass(frozen=True)
class Tabulated(Elementwise):
    """A function that `element` computes on floats, and a table on 8 bits."""

    @abstractmethod
    def steps(self, types: LayerTypes, x: np.ndarray) -> np.ndarray:
        """The function from whole steps of the input's scale to whole steps of the output's."""

    def table(self, types: LayerTypes) -> np.ndarray | None:
        if not checks.is_byte(types.output):
            return None
        with np.errstate(all="ignore"):
            steps = self.steps(types, table_inputs(types.inputs[0]))
        return table_outputs(np.nan_to_num(steps), types.output)


@dataclass(frozen=True)
class Sampled(Tabulated):
    """A function whose table holds its float32 values, rounded to the output's scale."""

    @abstractmethod
    def real(self, x: np.ndarray) -> np.ndarray: ...

    def steps(self, types: LayerTypes, x: np.ndarray) -> np.ndarray:
        input_scale, output_scale = _scales(types)
        real = self.real(x.astype(np.float32) * input_scale)
        return fixed_point.round_away(real * (np.float32(1) / output_scale))


@dataclass(frozen=True)
class Logistic(Sampled):
    def real(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + _rounded(np.exp, -x))

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        return math.logistic(*values)


@dataclass(frozen=True)
class Tanh(Sampled):
    def real(self, x: np.ndarray) -> np.ndarray:
        return _rounded(np.tanh, x)

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        return math.tanh(*values)


_GELU_SLOPE = sqrt(2 / pi)
_GELU_CUBIC = 0.044715


@dataclass(frozen=True)
class Gelu(Sampled):
    approximate: bool = False
    """Whether the tanh of a cubic stands in for erf."""

    def real(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + _rounded(np.tanh, _GELU_SLOPE * (x + _GELU_CUBIC * x * x * x)))
        return 0.5 * x * _rounded(np.vectorize(erfc), x * -sqrt(0.5))

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        (x,) = values
        if self.approximate:
            cubic = x + x * math.constant(_GELU_CUBIC, x) * x * x
            gate = math.tanh(cubic * math.constant(_GELU_SLOPE, x))
        else:
            gate = math.erf(x * math.constant(sqrt(0.5), x))
        return x * math.constant(0.5, x) * (gate + math.constant(1, x))


@dataclass(frozen=True)
class HardSwish(Tabulated):
    """x * relu6(x + 3) / 6"""

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        (x,) = values
        return x * math.clamp(x + math.constant(3, x), 0, 6) * math.constant(1 / 6, x)

    def steps(self, types: LayerTypes, x: np.ndarray) -> np.ndarray:
        # The reference works in int16 throughout, on the input with 7 more fractional bits.
        def times_mantissa(value: np.ndarray, multiplier: Multiplier) -> np.ndarray:
            mantissa = min((multiplier.mantissa + (1 << 15)) >> 16, 32767)
            return fixed_point.multiply_high(value, mantissa, 16)

        input_scale, output_scale = _scales(types)
        fine, fine_scale = x << 7, input_scale / np.float32(128)
        to_output = Multiplier.of(float(fine_scale / output_scale))
        to_gate = Multiplier.of(float(fine_scale / np.float32(3 / 32768)))

        # x / 3 in Q0.15, where saturation does the clamping. The last bit is shifted in after the
        # product, so that a value which saturated before it does so again.
        if to_gate.exponent > 0:
            third = times_mantissa(fixed_point.saturate(fine << to_gate.exponent - 1, 16), to_gate)
            third = fixed_point.saturate(third << 1, 16)
        else:
            third = fixed_point.shift_right_away(times_mantissa(fine, to_gate), -to_gate.exponent)
        gate = (third + (1 << 15)) >> 1

        product = gate * times_mantissa(fine, to_output)
        gated = np.sign(product) * (np.abs(product) >> 15) << max(to_output.exponent, 0)
        return fixed_point.shift_right_away(gated, max(-to_output.exponent, 0))


@dataclass(frozen=True)
class Sqrt(Tabulated):
    """On 8 bits, a negative input gives what zero does."""

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        return math.sqrt(*values)

    def steps(self, types: LayerTypes, x: np.ndarray) -> np.ndarray:
        input_scale, output_scale = _scales(types)
        root = np.sqrt(np.maximum(x, 0).astype(np.float32) * input_scale)
        return np.trunc(root / output_scale)


@dataclass(frozen=True)
class Rsqrt(Tabulated):
    """1 / sqrt(x). On 8 bits, zero and below give the largest output."""

    def element(self, math: Arithmetic, types: LayerTypes, *values: Expr) -> Expr:
        (x,) = values
        return math.constant(1, x) / math.sqrt(x)

    def steps(self, types: LayerTypes, x: np.ndarray) -> np.ndarray:
        input_scale, output_scale = _scales(types)
        scale = Multiplier.of(float(1 / np.float64(np.sqrt(input_scale) * output_scale)))
        fraction_bits = 20

        def entry(value: int) -> int:
            if value <= 0:
                return fixed_point.INT32_MAX
            root = fixed_point.inverse_square_root(value)
            fixed = fixed_point.rescale(1, Multiplier(root.mantissa, root.exponent + fraction_bits))
            to_output = Multiplier(scale.mantissa, scale.exponent - fraction_bits)
            return int(fixed_point.rescale(fixed, to_output))

        return np.array([entry(value) for value in x.tolist()], np.int64)
