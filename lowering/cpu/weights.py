"""A layer's constant weights and bias, and what they say about its sums."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from armlet.frontend.graph import Node
from armlet.lowering.cpu.template import declines_types


@dataclass(frozen=True)
class Sums:
    """What is known of a layer's sums at compile time, for each output channel."""

    initial: np.ndarray
    """What they start from: the bias, less what the input's zero point will add."""
    bounds: np.ndarray | None = None
    """No finished integer sum is further from zero."""


def declines_weights(node: Node) -> str | None:
    if any(tensor.value is None for tensor in node.inputs[1:]):
        return "the weights or the bias are not constant"
    return declines_types(*node.inputs[:2], node.output)


class Weights:
    """With the output channel as the first axis."""

    def __init__(self, node: Node, channel_axis: int) -> None:
        weights, bias = node.inputs[1], node.inputs[2].value if len(node.inputs) > 2 else None
        assert weights.value is not None
        self.values = np.moveaxis(weights.value, channel_axis, 0)
        self.channels = len(self.values)
        self.bias = np.zeros(self.channels, np.int32) if bias is None else bias.ravel()
        self.quantized = self.values.dtype.kind != "f"
        self.centred = self.values
        if not self.quantized:
            return
        assert weights.type.quantization is not None
        zero_points = np.broadcast_to(weights.type.quantization.zero_points, self.channels)
        shift = 128 if self.values.dtype == np.uint8 else 0
        wide = self.values.astype(np.int16)
        self.signed = (wide - shift).astype(np.int8)
        self.signed_zero_points = zero_points - shift
        self.centred = wide - zero_points.astype(np.int16).reshape(-1, *[1] * (wide.ndim - 1))

    def sums(self, input_zero: int) -> Sums:
        if not self.quantized:
            return Sums(self.bias.astype(np.float32))
        rows, bias = self.centred.reshape(self.channels, -1), self.bias.astype(np.int64)
        initial = bias - input_zero * rows.sum(axis=1, dtype=np.int64)
        bounds = np.abs(bias) + 255 * np.abs(rows).sum(axis=1, dtype=np.int64)
        return Sums(initial.astype(np.int32), np.minimum(bounds, 2**31))
