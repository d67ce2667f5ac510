"""What the routines need to know of a quantized linear layer, and whether they can take it."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

import numpy as np

from armlet.ir.graph import Node
from armlet.ir.layers.checks import value_range
from armlet.ir.layers.linear.base import Linear
from armlet.ir.layers.linear.rescaling import Rescaling, Rounding
from armlet.lowering.kernels.common.requantize import FixedPoint, find_fixed_point
from armlet.lowering.kernels.common.weights import Weights, declines_weights
from armlet.lowering.kernels.mcu.long_mantissas import long_mantissas


@dataclass(frozen=True)
class Filters:
    """Each array has an entry for each output channel."""

    weights: np.ndarray
    """[channels, elements], as stored."""
    weight_zero: int
    input_dtype: np.dtype
    output_dtype: np.dtype
    biases: np.ndarray
    initial: np.ndarray
    """The bias, less what the input's zero point will add."""
    bounds: np.ndarray
    """No sum is further from zero."""
    rescaling: Rescaling | None
    fixed: FixedPoint | None
    """Both are None where the sums themselves are the output."""
    low_words: np.ndarray | None = None
    """If there are any, they and `fixed` are `long_mantissas`."""
    need_64_bits: bool = False
    """For the sums. They may then be saturated to 32 bits."""

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def centred(self) -> np.ndarray:
        return self.weights.astype(np.int16) - np.int16(self.weight_zero)

    @property
    def is_uniform(self) -> bool:
        """Whether every channel is scaled alike."""
        return self.rescaling is not None and len(set(self.rescaling.scales)) == 1

    def limits(self) -> list[tuple[str, int]]:
        """What is left to clamp once results are saturated to their type."""
        assert self.rescaling is not None
        own = ("max", self.rescaling.minimum), ("min", self.rescaling.maximum)
        return [
            x for x, end in zip(own, value_range(self.output_dtype), strict=True) if x[1] != end
        ]


_analysed = weakref.WeakKeyDictionary[Node, Filters | str]()


def filters_of(node: Node) -> Filters | str:
    """Or why no routine can compute the layer. Passes ask again and again."""
    if node not in _analysed:
        _analysed[node] = declines_weights(node) or _analyse(node)
    return _analysed[node]


def _analyse(node: Node) -> Filters | str:
    layer, source, output = node.layer, node.inputs[0].type, node.output.type
    assert isinstance(layer, Linear)
    weights = Weights(node)
    if not weights.quantized:
        return "the weights are floats"
    is_wide = source.dtype == np.int16
    with_16_bits = [source, node.inputs[1].type] * is_wide + [output] * (output.dtype == np.int16)
    if any(x.zero_point for x in with_16_bits):
        return "16-bit data has a zero point"
    sums, rescaling, fixed, lows = weights.sums(source.zero_point or 0), None, None, None
    assert sums.bounds is not None
    if layer.rescales(node.types):
        rescaling = layer.rescaling(node.types)
        if weights.need_64_bits and not _saturates(rescaling, sums.bounds):
            return "sums of more than 32 bits may give results within range"
        if rescaling.rounding is Rounding.WIDE:
            fixed = _short_fixed_point(rescaling, sums.bounds)
        elif rescaling.rounding is Rounding.TWICE or output.dtype.itemsize == 1:
            fixed = find_fixed_point(rescaling, sums.bounds)
        elif is_wide and (found := long_mantissas(rescaling.scales)) is not None:
            highs, lows, shifts = (np.resize(row, weights.channels) for row in found)
            fixed = FixedPoint(0 * shifts, highs, shifts, False, False, False)
        if fixed is None or fixed.boosts.any():
            return "no multiplication and shift gives the reference's results"
    values = weights.values.reshape(weights.channels, -1)
    stored = values, weights.zero_point, source.dtype, output.dtype
    known = weights.bias.astype(np.int64), sums.initial.astype(np.int64), sums.bounds
    return Filters(*stored, *known, rescaling, fixed, lows, bool(weights.need_64_bits))


def _saturates(rescaling: Rescaling, bounds: np.ndarray) -> bool:
    """Whether sums that pass 32 bits give what the nearest int32 does."""
    scales = np.array(rescaling.scales)
    return scales.min() * 2**31 > 2**15 + 2 and (bounds * scales).max() < 2**30


def _short_fixed_point(rescaling: Rescaling, bounds: np.ndarray) -> FixedPoint | None:
    """A mantissa of 16 bits is one of 32 whose low half is zero."""
    mantissas, shifts = (
        np.resize(np.array(x, np.int32), len(bounds))
        for x in zip(*rescaling.short_multipliers, strict=True)
    )
    if shifts.min() <= 15:
        return None
    return FixedPoint(0 * shifts, mantissas << 16, shifts - 15, False, False, False)


def words(*columns: np.ndarray) -> np.ndarray:
    """The bytes of the arrays' elements as int32, one after the other. They wrap."""
    return np.concatenate([np.ravel(x).astype(np.int64) for x in columns]).astype("<i4").view("u1")
