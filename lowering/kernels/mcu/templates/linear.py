"""Quantized convolutions and fully connected layers, as calls of a routine for each line."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import numpy as np

from armlet.base.tensors import TensorType
from armlet.ir.graph import Node, Tensor
from armlet.ir.layers.linear.convolution import Conv2D, Convolution, DepthwiseConv2D
from armlet.lowering.groups import Group, Kernel, Overlap
from armlet.lowering.kernels.common.geometry import Axis, Geometry
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import Knobs, Space
from armlet.lowering.kernels.common.tiling import count_tiles
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work
from armlet.lowering.kernels.mcu.assembly import Routine
from armlet.lowering.kernels.mcu.dsp import DspRoutines
from armlet.lowering.kernels.mcu.filters import Filters, filters_of
from armlet.lowering.kernels.mcu.helium import HeliumRoutines
from armlet.lowering.kernels.mcu.lines import Line, Lines, in_long_rows
from armlet.lowering.kernels.mcu.routines import Routines, Written, declines_core
from armlet.lowering.kernels.mcu.thumb import ThumbRoutines
from armlet.lowering.targets import Target

_ROUTINES: dict[str, type[Routines]] = {
    "thumb": ThumbRoutines,
    "dsp": DspRoutines,
    "helium": HeliumRoutines,
}
_BYTE = np.dtype(np.uint8)

_MOST_STAGED = 4096
"""Bytes, unless one row of outputs needs more."""
_LONGEST_LINE = 96
_LITTLE_WORK = 2**17
"""Products. A layer with fewer hardly shows in a model's time, and gets shorter code."""
_WIDEST_DEPTHWISE = 48
"""Taps in a row, which are written out."""


class LineKnobs(Knobs):
    pixels: int
    """In a line, where a row has more."""
    band: int
    """Output rows whose inputs are staged together, if they are staged."""
    unroll: int
    """The most steps that are written out."""


class LineTemplate(CpuTemplate[LineKnobs]):
    """It honours a placement, but takes no epilogue: the tile leaves no register for one."""

    takes_epilogue = True

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        if isinstance(filters := filters_of(node), str):
            return filters
        staged = Lines(_geometry(node), 1, 1, band=1).staging_bytes
        if staged > 4 * node.inputs[0].type.nbytes * _repeats(node) + _MOST_STAGED:
            return "the padded input is too large to stage"
        return _ROUTINES[target.instructions](filters).declines()

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        filters = filters_of(self.node)
        assert isinstance(filters, Filters) and target.microcontroller
        self.routines, self.thrift = _ROUTINES[target.instructions](filters), target.thrift
        self.geometry = geometry = _geometry(self.node)
        self.whole = group.placement.whole if group.placement else group.output
        pitch = self.whole.type.shape[-1] * self.whole.type.dtype.itemsize
        self.longest = self.routines.longest_line or geometry.columns.outputs
        self.lines = Lines(geometry, pitch, self.longest, band=int(geometry.padded))

    @abstractmethod
    def write(self, line: Line, unroll: int) -> Written: ...

    def cycles(self, lines: Lines) -> float:
        """Of a row, as far as the length of its lines decides them."""
        return count_tiles(self.geometry.columns.outputs, lines.pixels) * (lines.pixels + 2)

    def method(self, knobs: LineKnobs) -> str:
        return self.routines.method + (" unfolded" if self.lines.unfolds else "")

    def default_knobs(self) -> LineKnobs:
        lines, width = self.lines, self.longest
        size = max(x.type.nbytes for x in (self.node.inputs[0], self.node.output))
        room = 0 if self.thrift.saves_ram else min(size // 4, _MOST_STAGED)
        # The output must keep a line ahead of the input that it overwrites.
        longest = min(width, _LONGEST_LINE, width if lines.band else max(room // lines.pitch, 12))
        lengths = range(longest, longest // 2, -1)
        pixels = min(lengths, key=lambda x: self.cycles(replace(lines, pixels=x)))
        bands = [x for x in self._bands() if replace(lines, band=x).staging_bytes <= room]
        products = self.routines.filters.weights.size * self.geometry.pixels
        unroll = self.routines.unroll * (2 if products < _LITTLE_WORK else 3) // 3
        return LineKnobs(pixels, max([lines.band, *bands]), min(unroll, self.thrift.unroll))

    def _bands(self) -> list[int]:
        rows, lines = self.geometry.rows.outputs, self.lines
        if not lines.unfolds:
            return list(range(1, min(rows, 16) + 1)) if lines.band else [0]
        most = max(_LONGEST_LINE // self.geometry.columns.outputs, 1)
        return [x for x in range(1, most + 1) if rows % x == 0]

    def space(self) -> Space:
        default, width = self.default_knobs(), self.longest
        lengths = {default.pixels, *(min(width, x) for x in (12, 24, 48, _LONGEST_LINE))}
        return {
            "pixels": [default.pixels] if self.lines.unfolds else sorted(lengths),
            "band": [x for x in self._bands() if x in (1, 2, 4, default.band, 2 * default.band)]
            or [0],
            "unroll": sorted({default.unroll, 8, 16, 24, 40}),
        }

    def rejects(self, knobs: LineKnobs) -> str | None:
        fits = 0 < knobs.pixels <= self.longest and knobs.band in self._bands()
        return None if fits and knobs.unroll > 0 else "the lines do not suit the layer"

    def _lines(self, knobs: LineKnobs) -> Lines:
        return replace(self.lines, pixels=knobs.pixels, band=knobs.band)

    def emit(self, knobs: LineKnobs, arguments: Arguments) -> Work:
        lines, source, placement = self._lines(knobs), self.node.inputs[0], self.group.placement
        routine, constants = self.write(lines.line, knobs.unroll)
        inputs, outputs = (arguments.stored(x, _BYTE) for x in (source, self.whole))
        outputs += placement.start * self.whole.type.dtype.itemsize if placement else 0
        staging = None
        if lines.band:  # In the arena, where it costs nothing unless this layer is the peak.
            kind = TensorType((lines.staging_bytes,), _BYTE)
            staging = arguments.stored(Tensor(f"{self.node.name} staging", kind))
        zero = (source.type.zero_point or 0) if self.geometry.padded else 0
        walk = partial(lines.walk, inputs, staging, outputs, zero, self.routines.copy_unit)
        return Work(1, 0, partial(_loops, walk, routine, arguments.constant(constants)))

    def build(self, knobs: LineKnobs) -> Kernel:
        overlap = Overlap(self.node.inputs[0], self.whole, self._lines(knobs).lead)
        return replace(super().build(knobs), overlaps=() if self.group.placement else (overlap,))


def _loops(walk: partial, routine: Routine, constants: Pointer) -> None:
    for inputs, outputs in walk():
        routine.call(inputs, constants, outputs)


class ConvolutionLines(LineTemplate):
    name = "line convolution"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        source, weights = (tensor.type for tensor in node.inputs[:2])
        if isinstance(node.layer, Conv2D) and weights.shape[3] != source.shape[3]:
            return "the convolution is grouped"
        return super().declines(node, target)

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        window, width = self.lines.window.in_runs(), self.geometry.columns.outputs
        if window.depth < 4 * self.node.inputs[0].type.dtype.itemsize:  # The narrowest load.
            self.lines = replace(self.lines, band=1)
        unfolded = replace(self.lines, band=1, unfolds=True)
        moves = len(window.starts) * count_tiles(window.depth, 4)
        fits = moves <= 64 and width <= _LONGEST_LINE and not self.routines.longest_line
        if window.levels and fits:
            cycles = self.routines.convolution_cycles(unfolded.line) + width * (2.3 * moves + 6)
            gains = cycles < 0.95 * self.cycles(self.lines)
            if self.leader.lines.unfolds if self.leader else gains:
                self.lines = unfolded

    def cycles(self, lines: Lines) -> float:
        count = count_tiles(self.geometry.columns.outputs, lines.pixels)
        return count * self.routines.convolution_cycles(lines.window)

    def write(self, line: Line, unroll: int) -> Written:
        if leader := self.leader:
            line = replace(line, tiled_as=leader._lines(leader.default_knobs()).line.pixels)
        return self.routines.convolution(line, unroll)


class DepthwiseLines(LineTemplate):
    name = "line depthwise"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        if _geometry(node).columns.taps > _WIDEST_DEPTHWISE:
            return f"the window is more than {_WIDEST_DEPTHWISE} wide"
        if node.output.type.dtype != node.inputs[0].type.dtype:
            return "its sums are not rescaled"
        if isinstance(filters := filters_of(node), Filters) and filters.need_64_bits:
            return "the sums may pass 32 bits"
        return declines_core(target) or super().declines(node, target)

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        if (repeats := _repeats(self.node)) > 1:
            itemsize = self.node.output.type.dtype.itemsize
            self.lines = replace(self.lines, band=1, repeats=repeats, itemsize=itemsize)
        elif self.routines.filters.channels % self.routines.depthwise_block:
            self.lines = replace(self.lines, band=1)  # Its last load runs over.

    def write(self, line: Line, unroll: int) -> Written:
        return self.routines.depthwise(line, unroll)


def _repeats(node: Node) -> int:
    return node.layer.depth_multiplier(node.types) if isinstance(node.layer, DepthwiseConv2D) else 1


def _geometry(node: Node) -> Geometry:
    """With channels that count the bytes that a routine reads."""
    source, weights = (tensor.type for tensor in node.inputs[:2])
    if isinstance(node.layer, Convolution):
        geometry = Geometry.of(source.shape, weights.shape[1:3], node.layer.window)
    else:
        geometry = Geometry(1, Axis(1), Axis(source.size // weights.shape[1]), weights.shape[1])
    depth = geometry.channels * source.dtype.itemsize * _repeats(node)
    return in_long_rows(replace(geometry, channels=depth))
