"""The end of a product's kernel: bias in, and out through requantization and the epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from armlet.frontend.graph import Tensor
from armlet.frontend.layers.linear import Linear
from armlet.lowering.cpu.arithmetic import VectorArithmetic
from armlet.lowering.cpu.builder import Index, Pointer
from armlet.lowering.cpu.formula import Formula
from armlet.lowering.cpu.isa.products import Tile
from armlet.lowering.cpu.requantize import Requantizer
from armlet.lowering.cpu.template import Arguments, Template
from armlet.lowering.cpu.vectors import (
    Expr,
    concatenate,
    filled,
    lanes_of,
    part,
    splat,
    zero_extended,
)
from armlet.lowering.cpu.weights import Sums


class Part(NamedTuple):
    """One register of sums, placed relative to the first pixel and channel of its tile."""

    sums: Expr
    pixel_offset: int
    """In elements of the output."""
    channel: int
    channels_left: int
    """From `channel` on. Lanes past them hold nothing."""


def tile_parts(tile: Tile, row_stride: int, channels: int) -> list[Part]:
    lanes = lanes_of(tile[0][0])
    return [
        Part(sums, row * row_stride, k * lanes, channels - k * lanes)
        for row, vectors in enumerate(tile)
        for k, sums in enumerate(vectors)
    ]


class _Span(NamedTuple):
    """`count` lanes of a vector, from `lane` on, that are neighbours in memory at `offset`."""

    lane: int
    offset: int
    count: int


class Output:
    def __init__(
        self, template: Template, arguments: Arguments, sums: Sums, resident: bool = False
    ) -> None:
        """`resident` lets each channel's bias and scaling stay in registers between tiles."""
        self._resident = resident
        self._isa, self._group, self._arguments = template.isa, template.group, arguments
        self._formula = Formula(self._group.epilogue, self._isa, arguments)
        layer, types, lanes = template.node.layer, template.node.types, self._isa.lanes
        spare = (0, -len(sums.initial) % lanes)
        self._bias = _ChannelValues([np.pad(sums.initial, spare, "edge")], lanes, arguments)
        assert isinstance(layer, Linear)
        self._activation = layer.output_clamp()
        self._requantizer = None
        if sums.bounds is not None:
            bounds = np.pad(sums.bounds, spare, "edge")
            rescaling = layer.rescaling(types)
            self._requantizer = Requantizer(self._isa, rescaling, types.output.dtype, bounds)
            self._scaling = _ChannelValues(self._requantizer.parameters, lanes, arguments)

    def biases(self, channel: Index, count: int, pixels: int) -> Tile:
        """The first sums of `count` channels. Loading them anew is cheaper than copying them."""
        offsets = range(0, count, self._isa.lanes)
        rows = self._bias.load(channel, offsets, pixels, self._resident)
        return [[bias for (bias,) in row] for row in rows]

    def write(self, pixel_offset: Index, channel: Index, parts: Sequence[Part]) -> None:
        if self._requantizer is None:
            math = VectorArithmetic(self._isa)
            for one in parts:
                value = math.clamp(one.sums, self._activation.minimum, self._activation.maximum)
                self._finish(value, [one], pixel_offset, channel)
            return
        offsets = sorted({one.channel for one in parts})
        (loaded,) = self._scaling.load(channel, offsets, 1, self._resident)
        scaling = dict(zip(offsets, loaded, strict=True))
        for four in _fours(parts):
            scaled = [self._requantizer.scale(one.sums, scaling[one.channel]) for one in four]
            self._finish(self._requantizer.narrow(scaled), four, pixel_offset, channel)

    def _finish(self, value: Expr, parts: Sequence[Part], pixel: Index, channel: Index) -> None:
        output, lanes = self._group.output, lanes_of(value)
        spans = self._spans(parts, lambda one: one.pixel_offset + one.channel)

        def operand(tensor: Tensor) -> Expr:
            if tensor is self._group.head.output:
                return value
            pointer = self._arguments.tensor(tensor)
            if tensor.type.size == output.type.size:
                return _gather(pointer + pixel + channel, spans, lanes)
            if tensor.type.size == 1:
                return splat(pointer.load(), lanes)
            return _gather(pointer + channel, self._spans(parts, lambda one: one.channel), lanes)

        result = self._formula.compute(operand, lanes) if self._group.epilogue else value
        target = self._arguments.tensor(output) + pixel + channel
        for span in spans:
            (target + span.offset).store(part(result, span.lane, span.count))

    def _spans(self, parts: Sequence[Part], offset_of: Callable[[Part], int]) -> list[_Span]:
        lanes, spans = self._isa.lanes, list[_Span]()
        for number, one in enumerate(parts):
            span = _Span(number * lanes, offset_of(one), min(lanes, one.channels_left))
            if (
                spans
                and span.lane - spans[-1].lane == span.offset - spans[-1].offset == spans[-1].count
            ):
                spans[-1] = spans[-1]._replace(count=spans[-1].count + span.count)
            else:
                spans.append(span)
        return spans


def _fours(parts: Sequence[Part]) -> list[list[Part]]:
    """Parts to narrow together: four of a pixel where it has them, and the rest with each other."""
    by_pixel: dict[int, list[Part]] = {}
    for one in parts:
        by_pixel.setdefault(one.pixel_offset, []).append(one)
    ordered, rest = [], []
    for own in by_pixel.values():
        whole = len(own) - len(own) % 4
        ordered += own[:whole]
        rest += own[whole:]
    ordered += rest
    return [ordered[start : start + 4] for start in range(0, len(ordered), 4)]


def _gather(pointer: Pointer, spans: Sequence[_Span], lanes: int) -> Expr:
    ends = [*(span.lane for span in spans[1:]), lanes]
    return concatenate(
        [
            zero_extended((pointer + span.offset).load(span.count), end - span.lane)
            for span, end in zip(spans, ends, strict=True)
        ]
    )


class _ChannelValues:
    """Arrays of one value a channel, stored so that a register of each lie together.

    An array whose values are all the same is not stored: it becomes a constant in the code.
    """

    def __init__(self, arrays: Sequence[np.ndarray], lanes: int, arguments: Arguments) -> None:
        self._arrays, self._lanes = arrays, lanes
        self._stored = [k for k, array in enumerate(arrays) if (array != array[0]).any()]
        if self._stored:
            registers = [arrays[k].reshape(-1, lanes) for k in self._stored]
            self._pointer = arguments.constant(np.stack(registers, axis=1))

    def load(
        self, channel: Index, offsets: Sequence[int], times: int, resident: bool
    ) -> list[list[list[Expr]]]:
        """So many times: for each offset from `channel`, a register of each array."""
        literals = [filled(array[0], array.dtype, self._lanes) for array in self._arrays]
        copies = [[list(literals) for _ in offsets] for _ in range(times)]
        if not self._stored:
            return copies
        pointer = self._pointer + channel * len(self._stored)
        for copy in copies:
            pointer = pointer if resident else pointer.pinned()
            for offset, values in zip(offsets, copy, strict=True):
                for position, k in enumerate(self._stored):
                    at = offset * len(self._stored) + position * self._lanes
                    values[k] = (pointer + at).load(self._lanes)
        return copies
