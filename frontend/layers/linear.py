"""What convolutions and matrix products share: sums of products, a bias, and an output rule."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from armlet.base.tensors import Shape
from armlet.frontend.layers import checks, loops
from armlet.frontend.layers.activation import UNBOUNDED, Clamp
from armlet.frontend.layers.arithmetic import PORTABLE
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.loops import Index
from armlet.frontend.layers.rescaling import Rescaling, Rounding
from armlet.frontend.lazy_tvm import Expr, te


@dataclass(frozen=True)
class Linear(Layer):
    """Inputs are the data, the weights, and perhaps a bias for the output's last axis."""

    rounding: ClassVar[Rounding] = Rounding.TWICE
    channel_axis: ClassVar[int] = 0
    """The axis of the weights that the output's channels lie along."""

    @abstractmethod
    def output_shape(self, types: LayerTypes) -> Shape:
        """Check the shapes of the data and the weights, and return the output's."""

    @abstractmethod
    def summed_extents(self, types: LayerTypes) -> Shape:
        """The range of k, the index over the products of one output."""

    @abstractmethod
    def factors(
        self, types: LayerTypes, x: te.Tensor, weights: te.Tensor, index: Index, k: Index
    ) -> tuple[Expr, Expr]:
        """The stored data and weight of one product."""

    def along_row(self) -> bool:
        """See `loops.accumulate`."""
        return False

    def output_clamp(self) -> Clamp:
        return UNBOUNDED

    def infer(self, types: LayerTypes) -> list[Shape]:
        x, weights, *bias = types.inputs
        checks.require_support(
            not (checks.is_float(x) and checks.is_byte(weights)),
            "dynamic-range quantization (float data with integer weights)",
        )
        checks.require_uniform((x, types.output), checks.FLOAT32 + checks.BYTES)
        checks.require_same_dtype(x, weights)
        shape = self.output_shape(types)
        for tensor in bias:
            checks.require_dtype(tensor, ["int32"] if checks.is_byte(x) else checks.FLOAT32, "bias")
            checks.require(
                tensor.size == shape[-1], f"the bias is {tensor}, for {shape[-1]} channels"
            )
        if checks.is_byte(x):
            self._check_weight_scales(types)
        return [shape]

    def _check_weight_scales(self, types: LayerTypes) -> None:
        weights = types.inputs[1]
        if weights.quantization is None or not weights.quantization.per_channel:
            checks.affine(weights)
            return
        axis = weights.quantization.axis
        checks.require_support(
            axis == self.channel_axis % len(weights.shape),
            f"a scale for each index of the weights' axis {axis}",
        )
        checks.require_support(
            not any(weights.quantization.zero_points), "a zero point for each channel of weights"
        )

    def rescaling(self, types: LayerTypes) -> Rescaling:
        """For quantized types. It applies to the bias plus the sum of zero-point-free products."""
        input_scale, _ = checks.affine(types.inputs[0])
        output_scale, zero_point = checks.affine(types.output)
        weights = types.inputs[1].quantization
        assert weights is not None
        scales = tuple(input_scale * scale / output_scale for scale in weights.scales)
        lo, hi = self.output_clamp().limits(types.output)
        return Rescaling(scales, self.rounding, zero_point, int(lo), int(hi))

    def constants(self, types: LayerTypes) -> list[np.ndarray]:
        return self.rescaling(types).constants() if checks.is_byte(types.output) else []

    def multiply_adds(self, types: LayerTypes) -> int:
        return types.output.size * math.prod(self.summed_extents(types))

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        x, weights, *bias = tensors[: len(types.inputs)]
        constants: Sequence[te.Tensor] = tensors[len(types.inputs) :]
        quantized = checks.is_byte(types.output)

        def product(index: Index, k: Index) -> Expr:
            a, b = self.factors(types, x, weights, index, k)
            if quantized:
                a = PORTABLE.widen(a, types.inputs[0].zero_point or 0)
                b = PORTABLE.widen(b, types.inputs[1].zero_point or 0)
            return a * b

        def finish(index: Index, total: Expr) -> Expr:
            channel = index[-1]
            if bias:
                total = total + bias[0](*loops.unflatten(channel, types.inputs[2].shape))
            if not quantized:
                return PORTABLE.clamp(total, *self.output_clamp().limits(types.output))
            own = [constant(channel) for constant in constants]
            return self.rescaling(types).apply(PORTABLE, total, own, types.output.dtype)

        shape, extents = types.output.shape, self.summed_extents(types)
        return [loops.accumulate(shape, extents, product, finish, along_row=self.along_row())]
