"""Convolution and fully connected layers, as matrix products on NHWC without unfolding.

Under a kernel row lie width x channels contiguous input elements, so an output pixel is a few
such runs multiplied with packed weights. Work goes in bands of pixels that stay in cache: a band
is staged if it needs padding or another type, then each block of channels passes over it.

With x and w as the step reads them, and their zero points zx and zw:

    sum (x - zx)(w - zw) = sum x w  -  zw sum x  -  zx sum (w - zw)

The last term joins the bias at compile time. The middle one is zero for int8 weights, and folds
into 16-bit weights; otherwise it is computed once for each pixel of the band.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armlet.frontend.graph import Node
from armlet.frontend.layers.convolution import Conv2D
from armlet.lowering.cpu import staging
from armlet.lowering.cpu.builder import (
    Index,
    Pointer,
    divide,
    index,
    loop,
    scratch,
    smaller,
    tiles,
    when,
)
from armlet.lowering.cpu.geometry import Axis, Geometry
from armlet.lowering.cpu.isa.products import MatrixStep, Tile
from armlet.lowering.cpu.matrix_tile import Accumulators, WideAccumulators, choose_tile
from armlet.lowering.cpu.output import Output, tile_parts
from armlet.lowering.cpu.tasks import Grid
from armlet.lowering.cpu.template import (
    Arguments,
    Knobs,
    Template,
    Work,
    count_tiles,
    round_up,
)
from armlet.lowering.cpu.vectors import filled
from armlet.lowering.cpu.weights import Weights, declines_weights
from armlet.lowering.groups import Group
from armlet.lowering.targets import Target

_UNROLLED_INSTRUCTIONS = 200
"""A tile's whole reduction is written out if it is no longer than this."""

_FEW_PIXELS = 4

_LEAST_BAND = 48
"""Pixels. Every band reads all the weights, so a smaller one would wait for them."""


@dataclass(frozen=True)
class ConvolutionKnobs(Knobs):
    pixels: int
    """Of the register tile."""
    vectors: int
    """Of channels, in the register tile."""
    band: int
    """Output rows in a band; tiles of pixels, where the layer is pointwise."""


class _PixelTile(NamedTuple):
    inputs: list[Pointer]
    """Where each pixel's window starts."""
    first: Index
    """The first pixel, counted from the start of the band."""


class _Bands:
    """Cuts a layer's output pixels into bands of whole rows, and finds their inputs."""

    def __init__(self, layer: ConvolutionTemplate, knobs: ConvolutionKnobs, source: Pointer):
        self.layer, self.knobs, self.source = layer, knobs, source
        self.geometry = layer.geometry
        self.per_image = count_tiles(self.geometry.rows.outputs, knobs.band)
        self.count = self.geometry.batch * self.per_image
        self.pixels = knobs.band * self.geometry.columns.outputs
        columns = self.geometry.columns
        width = columns.padded_size if layer.staged else columns.size
        self.row_stride = width * self.geometry.channels

    def enter(self, band: Index) -> Index:
        """Make a band's inputs ready, and return its first output pixel."""
        rows, columns = self.geometry.rows, self.geometry.columns
        image, number = divide(band, self.per_image)
        top = number * self.knobs.band
        self.rows = smaller(rows.outputs - top, self.knobs.band)
        first_input = top * rows.stride - rows.before
        image_start = self.source + image * rows.size * columns.size * self.geometry.channels
        if self.layer.staged:
            self.inputs = self._stage(image_start, first_input)
        else:
            self.inputs = image_start + first_input * self.row_stride
        return (image * rows.outputs + top) * columns.outputs

    def _stage(self, image: Pointer, first_input: Index) -> Pointer:
        layer, rows, columns = self.layer, self.geometry.rows, self.geometry.columns
        isa, channels = layer.isa, self.geometry.channels
        staged = scratch(layer.step.input_dtype, rows.reach(self.knobs.band) * self.row_stride)
        left, middle = columns.before * channels, columns.size * channels
        with loop(0, rows.reach(self.rows)) as row:
            y, line = index(first_input + row), staged + row * self.row_stride
            with when((y >= 0) & (y < rows.size)):
                staging.fill(isa, line, layer.padding, left)
                staging.copy(isa, line + left, image + y * middle, middle)
                right = self.row_stride - left - middle
                staging.fill(isa, line + left + middle, layer.padding, right)
            with when(rows.padded and (y < 0) | (y >= rows.size)):
                staging.fill(isa, line, layer.padding, self.row_stride)
        return staged

    def tiles(self) -> Iterator[_PixelTile]:
        rows, columns = self.geometry.rows, self.geometry.columns
        pitch = columns.stride * self.geometry.channels
        with loop(0, self.rows) as row:
            line = self.inputs + row * rows.stride * self.row_stride
            for x, count in tiles(columns.outputs, self.knobs.pixels):
                start = line + x * pitch
                yield _PixelTile(
                    [start + k * pitch for k in range(count)], row * columns.outputs + x
                )


class _PointwiseBands:
    """The same for a layer whose pixels need no neighbours, so that bands ignore rows."""

    row_stride = 0

    def __init__(self, layer: ConvolutionTemplate, knobs: ConvolutionKnobs, source: Pointer):
        self.layer, self.knobs, self.source = layer, knobs, source
        self.total, self.channels = layer.geometry.pixels, layer.geometry.channels
        self.pixels = min(knobs.band * knobs.pixels, self.total)
        self.count = count_tiles(self.total, self.pixels)
        self.last = self.total - (self.count - 1) * self.pixels

    def enter(self, band: Index) -> Index:
        first = band * self.pixels
        self.is_last = band >= self.count - 1
        self.size = self.pixels
        if self.last < self.pixels:
            self.size = smaller(self.total - first, self.pixels)
        self.inputs = self.source + first * self.channels
        if self.layer.staged:
            isa, source = self.layer.isa, self.inputs
            self.inputs = scratch(self.layer.step.input_dtype, self.pixels * self.channels)
            shared = self.last * self.channels
            staging.copy(isa, self.inputs, source, shared)
            with when(band < self.count - 1):
                rest = self.pixels * self.channels - shared
                staging.copy(isa, self.inputs + shared, source + shared, rest)
        return first

    def tiles(self) -> Iterator[_PixelTile]:
        with loop(0, self.size - (self.knobs.pixels - 1), self.knobs.pixels) as first:
            yield self._tile(first, self.knobs.pixels)
        if remainder := self.last % self.knobs.pixels:
            with when(self.is_last):
                yield self._tile(self.last - remainder, remainder)

    def _tile(self, first: Index, count: int) -> _PixelTile:
        start = self.inputs + first * self.channels
        return _PixelTile([start + k * self.channels for k in range(count)], first)


class ConvolutionTemplate(Template[ConvolutionKnobs]):
    name = "convolution"
    takes_epilogue = True

    @classmethod
    def declines(cls, node: Node) -> str | None:
        source, weights = node.inputs[:2]
        if isinstance(node.layer, Conv2D) and weights.type.shape[3] != source.type.shape[3]:
            return "the convolution is grouped"
        return declines_weights(node)

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self.geometry = geometry = _geometry(self.node)
        self.weights = Weights(self.node)
        # A dilated row's taps are not neighbours, so each is a run of its own.
        self.runs_per_row = geometry.columns.taps if geometry.columns.dilation > 1 else 1
        self.runs = geometry.rows.taps * self.runs_per_row
        self.run = self.weights.values[0].size // self.runs
        self.line = geometry.pixels if geometry.pointwise else geometry.columns.outputs
        self.step = self._choose_step()

        source = self.node.inputs[0].type
        self.padding = (source.zero_point or 0) + staging.conversion_offset(
            source.dtype, self.step.input_dtype
        )
        ragged = self.run % self.step.depth != 0 and not geometry.pointwise
        self.staged = geometry.padded or ragged or source.dtype != self.step.input_dtype

    def _choose_step(self) -> MatrixStep:
        if not self.weights.quantized:
            return self.isa.float_matrix_step()
        if self.node.inputs[0].type.dtype == np.int16:
            step = self.isa.wide_matrix_step()
        else:
            step = self.isa.integer_matrix_step(self.weights.signed, self.line, self.run)
        # Weights widened ahead save an instruction and double their bytes. That pays only where
        # many pixels share them, and a model chosen for its 8-bit weights should stay that size.
        widen_ahead = self.line > _FEW_PIXELS and self.node.output.type.dtype.itemsize == 1
        fit = self.weights.centred.min() >= -128 and self.weights.centred.max() <= 127
        if step.input_dtype == np.int16 and fit and not widen_ahead:
            return replace(step, weight_dtype=np.dtype("int8"))
        return step

    def describe(self) -> str:
        return f"{self.name} {self.step.name}"

    def default_knobs(self) -> ConvolutionKnobs:
        geometry, channels = self.geometry, self.weights.channels
        length = self.runs * round_up(self.run, self.step.depth)
        pixels, vectors = choose_tile(self.isa, self.step, self.line, channels, length)
        inputs = geometry.channels * geometry.rows.stride * geometry.columns.stride
        pixel_bytes = inputs * self.step.input_dtype.itemsize
        pixel_bytes += channels * self.group.output.type.dtype.itemsize
        wanted = max(self.target.l1_bytes // 2 // pixel_bytes, _LEAST_BAND)
        if geometry.pointwise:
            unit, units = pixels, count_tiles(geometry.pixels, pixels)
        else:
            unit, units = geometry.columns.outputs, geometry.rows.outputs
            # Neighbouring bands stage the rows between them twice.
            wanted = max(wanted, unit * 2 * (geometry.rows.taps - 1) * self.staged)
        bands = max(1, units * unit // wanted)
        return ConvolutionKnobs(pixels, vectors, count_tiles(units, bands))

    def emit(self, knobs: ConvolutionKnobs, arguments: Arguments) -> Work:
        step, channels = self.step, self.weights.channels
        block = knobs.vectors * step.lanes
        wide = step.input_dtype.itemsize > 1
        values = self.weights.centred if wide else self.weights.signed
        weight_zero = 0 if wide else self.weights.signed_zero_point

        layout = _PointwiseBands if self.geometry.pointwise else _Bands
        bands = layout(self, knobs, arguments.tensor(self.node.inputs[0]))
        packed = arguments.constant(self._pack(values, block))
        per_channel = self.runs * round_up(self.run, step.depth)
        output = Output(self, arguments, self.weights.sums(input_zero=self.padding))
        grid = Grid(bands.count, channels, block, self.group.output.type.dtype.itemsize)

        with grid.walk() as (band, columns):
            first_pixel = bands.enter(band)
            corrections = self._corrections(bands, arguments, weight_zero) if weight_zero else None
            for channel, width in columns.blocks():
                weights = packed + channel * per_channel
                for tile in bands.tiles():
                    initial = output.biases(channel, width, len(tile.inputs))
                    if corrections:
                        for row, biases in enumerate(initial):
                            own = (corrections + (tile.first + row) * step.lanes).load(step.lanes)
                            initial[row] = [bias + own for bias in biases]
                    sums = self._multiply(initial, tile, bands.row_stride, weights)
                    output.write(first_pixel + tile.first, channel, tile_parts(sums, width))

        products = self.geometry.pixels * channels * per_channel / (step.lanes * step.depth)
        return Work(grid.tasks, products * step.instructions + self.group.output.type.size)

    def _pack(self, values: np.ndarray, block: int) -> np.ndarray:
        """By block of channels, then by run, each filled to whole steps with zeros."""
        step = self.step
        runs = values.reshape(len(values), self.runs, self.run).astype(step.weight_dtype)
        runs = np.pad(runs, ((0, -len(runs) % step.lanes), (0, 0), (0, -self.run % step.depth)))
        blocks = (runs[start : start + block] for start in range(0, len(runs), block))
        return np.concatenate([step.pack(b[:, run]) for b in blocks for run in range(self.runs)])

    def _corrections(
        self, bands: _Bands | _PointwiseBands, arguments: Arguments, weight_zero: int
    ) -> Pointer:
        """A vector of -zw * sum x for each pixel of the band: a product with weights of one."""
        lanes = self.step.lanes
        ones = arguments.constant(self._pack(np.ones((lanes, self.runs * self.run)), lanes))
        corrections = scratch("int32", bands.pixels * lanes)
        for tile in bands.tiles():
            zeros = [[filled(0, "int32", lanes)] for _ in tile.inputs]
            for row, (total,) in enumerate(self._multiply(zeros, tile, bands.row_stride, ones)):
                (corrections + (tile.first + row) * lanes).store(total * -weight_zero)
        return corrections

    def _multiply(self, initial: Tile, tile: _PixelTile, row_stride: int, weights: Pointer) -> Tile:
        step, rows, columns = self.step, self.geometry.rows, self.geometry.columns
        kind = WideAccumulators if self.weights.need_64_bits else Accumulators
        sums, weights = kind(self.isa, step, initial), weights.pinned()
        steps = count_tiles(self.run, step.depth)
        run_weights = steps * step.depth * len(initial[0]) * step.lanes
        size = self.runs * steps * len(initial) * len(initial[0]) * step.instructions

        def add_run(run: Index) -> None:
            y, x = divide(run, self.runs_per_row)
            at = y * rows.dilation * row_stride + x * columns.dilation * self.geometry.channels
            inputs = [pixel + at for pixel in tile.inputs]
            sums.add_products(
                inputs, weights + run * run_weights, self.run, may_overread=self.staged
            )

        if size <= _UNROLLED_INSTRUCTIONS:
            for run in range(self.runs):
                add_run(run)
        else:
            with loop(0, self.runs) as run:
                add_run(run)
        return sums.result()


def _geometry(node: Node) -> Geometry:
    source, weights = (tensor.type for tensor in node.inputs[:2])
    if isinstance(node.layer, Conv2D):
        return Geometry.of(source.shape, weights.shape[1:3], node.layer.window)
    channels = weights.shape[1]
    return Geometry(1, Axis(1), Axis(source.size // channels), channels)
