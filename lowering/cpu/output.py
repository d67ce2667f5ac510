"""The end of a product's kernel: bias in, and out through requantization and the epilogue."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from armlet.base.tensors import Shape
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
    pixel: int
    channel: int
    channels_left: int
    """From `channel` on. Lanes past them hold nothing."""


def tile_parts(tile: Tile, channels: int) -> list[Part]:
    lanes = lanes_of(tile[0][0])
    return [
        Part(sums, row, k * lanes, channels - k * lanes)
        for row, vectors in enumerate(tile)
        for k, sums in enumerate(vectors)
    ]


class Operand(enum.Enum):
    """The ways in which an epilogue's operand may broadcast."""

    FULL = enum.auto()
    SCALAR = enum.auto()
    CHANNELS = enum.auto()
    PIXELS = enum.auto()


def operand_kind(operand: Shape, result: Shape) -> Operand | None:
    size, last = math.prod(operand), math.prod(operand[-1:])
    if size == math.prod(result):
        return Operand.FULL
    if size == 1:
        return Operand.SCALAR
    if size == last:
        return Operand.CHANNELS
    return Operand.PIXELS if last == 1 and size == math.prod(result[:-1]) else None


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

    def write(self, pixel: Index, channel: Index, parts: Sequence[Part]) -> None:
        if self._requantizer is None:
            clamp = VectorArithmetic(self._isa).clamp
            for one in parts:
                value = clamp(one.sums, self._activation.minimum, self._activation.maximum)
                self._finish(value, [one], pixel, channel)
            return
        offsets = sorted({one.channel for one in parts})
        (loaded,) = self._scaling.load(channel, offsets, 1, self._resident)
        scaling = dict(zip(offsets, loaded, strict=True))
        for four in _fours(parts):
            scaled = [self._requantizer.scale(one.sums, scaling[one.channel]) for one in four]
            self._finish(self._requantizer.narrow(scaled), four, pixel, channel)

    def _finish(self, value: Expr, parts: Sequence[Part], pixel: Index, channel: Index) -> None:
        output, placement, lanes = self._group.output, self._group.placement, lanes_of(value)
        channels = output.type.shape[-1]

        def locate(tensor: Tensor, pitch: int) -> tuple[Pointer, list[_Span]]:
            start = self._arguments.tensor(tensor) + pixel * pitch + channel
            return start, self._spans(parts, lambda one: one.pixel * pitch + one.channel)

        def operand(tensor: Tensor) -> Expr:
            if tensor is self._group.head.output:
                return value
            kind = operand_kind(tensor.type.shape, output.type.shape)
            if kind in (Operand.FULL, Operand.CHANNELS):
                return _gather(*locate(tensor, channels if kind is Operand.FULL else 0), lanes)
            pointer, pitch = self._arguments.tensor(tensor), int(kind is Operand.PIXELS)
            each = ((pointer + pixel * pitch + one.pixel * pitch).load() for one in parts)
            return concatenate([splat(scalar, self._isa.lanes) for scalar in each])

        result = self._formula.compute(operand, lanes) if self._group.epilogue else value
        whole, first = (placement.whole, placement.start) if placement else (output, 0)
        target, spans = locate(whole, whole.type.shape[-1])
        for span in spans:
            (target + first + span.offset).store(part(result, span.lane, span.count))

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
        by_pixel.setdefault(one.pixel, []).append(one)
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
