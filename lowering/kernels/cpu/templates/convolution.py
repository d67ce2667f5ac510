"""Convolution and fully connected layers, as matrix multiplications on NHWC without unfolding.

Under a kernel row lie width x channels contiguous input elements, so an output pixel is a few
such runs multiplied with packed weights. Work goes in bands of pixels that stay in cache: a band
is staged if it needs padding or another type, then each block of channels passes over it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from armlet.ir.graph import Node
from armlet.ir.layers.linear.convolution import Conv2D
from armlet.lowering.groups import Group
from armlet.lowering.kernels.common.geometry import Axis, Geometry
from armlet.lowering.kernels.common.indices import Index
from armlet.lowering.kernels.common.memory import Arguments
from armlet.lowering.kernels.common.template import Knobs, Setting, Space
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.common.weights import Weights, declines_weights, fit_halves
from armlet.lowering.kernels.cpu import staging
from armlet.lowering.kernels.cpu.bands import (
    Bands,
    PointwiseBands,
    RowBands,
    Stage,
    UnfoldedBands,
    window_runs,
)
from armlet.lowering.kernels.cpu.builder import prefetch_lines
from armlet.lowering.kernels.cpu.chains import LENGTHS, Chains, chains_needed, suits_chains
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import FLOAT16, ChainStep, MatrixStep
from armlet.lowering.kernels.cpu.matrix_tile import (
    choose_tile,
    rejects_tile,
    tile_space,
)
from armlet.lowering.kernels.cpu.output import Output
from armlet.lowering.kernels.cpu.runs import Runs
from armlet.lowering.kernels.cpu.scalars import scalar
from armlet.lowering.kernels.cpu.tasks import Columns, Grid
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work, memory_space, reads_halves
from armlet.lowering.targets import Target

_FEW_PIXELS = 4

_USUAL_CORES = 4
"""Each should have a band, however small the layer."""

_LEAST_BAND = 48
"""Pixels. Every band reads all the weights, so a smaller one would wait for them."""

_PREFETCH = 768

_FEW_CHANNELS = 32
"""With more, a band's products dwarf the wait for its inputs."""

_UNFOLDING = 3
"""Instructions to copy one register of a window."""


class ConvolutionKnobs(Knobs):
    pixels: int
    """Of the register tile."""
    vectors: int
    """Of channels, in the register tile."""
    band: int
    """Output rows in a band; tiles of pixels, where the layer is pointwise."""
    chain: int
    """Links, where products are summed in 16 bits at first. Otherwise zero."""
    prefetch: int
    """Bytes of weights ahead. If zero, nothing is prefetched."""
    split: bool
    """Whether wide loads go in halves, on an in-order core."""


class ConvolutionTemplate(CpuTemplate[ConvolutionKnobs]):
    name = "convolution"
    takes_epilogue = True
    packing_knobs: ClassVar[tuple[str, ...]] = ("vectors", "chain")

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        source, weights = node.inputs[:2]
        if isinstance(node.layer, Conv2D) and weights.type.shape[3] != source.type.shape[3]:
            return "the convolution is grouped"
        geometry = _geometry(node)
        padded = geometry.rows.padded_size * geometry.columns.padded_size * geometry.channels
        if geometry.padded and padded > min(max(64 * source.type.size, 2**24), 2**29):
            return "the padded input is too large to stage"
        return declines_weights(node)

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        self.geometry = geometry = _geometry(self.node)
        self.weights = Weights(self.node, reads_halves(self.node))
        self.line = geometry.pixels if geometry.pointwise else geometry.columns.outputs
        self.unfolded = self._gains_by_unfolding()
        self.runs, run = (1, self.weights.length) if self.unfolded else window_runs(geometry)
        self.step = self._choose_step(run)
        self.length = self.runs * round_up(run, self.step.depth)
        chained = isinstance(self.step, ChainStep)
        ragged = run % self.step.depth != 0 and not (geometry.pointwise or chained)
        converted = self.node.inputs[0].type.dtype != self.step.input_dtype
        self.staged = geometry.padded or ragged or converted or self.unfolded

    def _gains_by_unfolding(self) -> bool:
        runs, run = window_runs(self.geometry)
        if runs == 1 or run > 2 * self.isa.vector_bytes or not self.isa.has_byte_dot_product:
            return False

        def cost(runs: int, run: int) -> float:
            step = self._choose_step(run)
            vectors = count_tiles(self.weights.channels, step.lanes)
            return runs * count_tiles(run, step.depth) * vectors * step.instructions

        copies = runs * count_tiles(run, self.isa.vector_bytes)
        return cost(1, runs * run) + _UNFOLDING * copies < cost(runs, run)

    def _choose_step(self, run: int) -> MatrixStep:
        line = (self.leader or self).line
        if reads_halves(self.node):
            return self.isa.half_matrix_step()
        if not self.weights.quantized:
            step = self.isa.float_matrix_step()
            # With few pixels the time goes in reading the weights, and halves are half of them.
            if self.stores_halves and line <= _FEW_PIXELS and fit_halves(self.node):
                return replace(step, weight_dtype=FLOAT16)
            return step
        if self.node.inputs[0].type.dtype == np.int16:
            step = self.isa.wide_matrix_step()
        else:
            unsigned = all(x.type.dtype == np.uint8 for x in self.node.inputs[:2])
            step = self.isa.integer_matrix_step(line, run, unsigned)
            if isinstance(step, ChainStep) and not suits_chains(self.weights):
                step = self.isa.wide_matrix_step()
        # Weights widened ahead save an instruction and double their bytes. That pays only where
        # many pixels share them, and a model chosen for its 8-bit weights should stay that size.
        widen_ahead = line > _FEW_PIXELS and self.node.output.type.dtype.itemsize == 1
        if step.input_dtype == np.int16 and self.weights.centred_fit_int8 and not widen_ahead:
            return replace(step, weight_dtype=np.dtype("int8"))
        return step

    def method(self, knobs: ConvolutionKnobs) -> str:
        return self.step.name

    def default_knobs(self) -> ConvolutionKnobs:
        geometry, channels = self.geometry, self.weights.channels
        pixels, vectors = choose_tile(self.isa, self.step, self.line, channels, self.length)
        inputs = geometry.channels * geometry.rows.stride * geometry.columns.stride
        pixel_bytes = inputs * self.step.input_dtype.itemsize
        pixel_bytes += channels * self.group.output.type.dtype.itemsize
        in_cache = self.target.l1_bytes // 2 // pixel_bytes
        wanted = max(min(in_cache, geometry.pixels // _USUAL_CORES), _LEAST_BAND)
        if geometry.pointwise:
            unit, units = pixels, count_tiles(geometry.pixels, pixels)
        else:
            unit, units = geometry.columns.outputs, geometry.rows.outputs
            # Neighbouring bands stage the rows between them twice.
            wanted = max(wanted, unit * 2 * (geometry.rows.taps - 1) * self.staged)
        bands = max(1, units * unit // wanted)
        chain = self._best_chain(vectors) if isinstance(self.step, ChainStep) else 0
        # A big core hides the wait for bytes by itself, and floats are four times as many.
        waits = self.isa.in_order or (self.isa.pipeline is not None and not self.weights.quantized)
        ahead = _PREFETCH if waits else 0
        return ConvolutionKnobs(pixels, vectors, count_tiles(units, bands), chain, ahead, True)

    def _best_chain(self, vectors: int) -> int:
        """Widening takes two cycles of an in-order core, and a link one and its loads."""
        needed = chains_needed(self.weights, self.runs, vectors * self.step.lanes)
        widening = 1.6 if self.isa.in_order else 0.3
        return min(needed, key=lambda length: needed[length] * (length + widening))

    def space(self) -> Space:
        band = self.default_knobs().band
        bands = {max(1, band // 4), max(1, band // 2), band, 2 * band, 4 * band}
        return {
            **tile_space(self.step, self.line, self.weights.channels),
            "band": sorted(bands),
            "chain": LENGTHS if isinstance(self.step, ChainStep) else (0,),
            **memory_space(self.isa, 0, 256, _PREFETCH, 2048),
        }

    def takes(self, name: str, value: Setting) -> bool:
        """The bands that are worth trying follow the default one, but any will do."""
        is_band = name == "band" and value in range(1, 4 * self.geometry.pixels)
        return is_band or super().takes(name, value)

    def rejects(self, knobs: ConvolutionKnobs) -> str | None:
        return rejects_tile(self.isa, self.step, knobs.pixels, knobs.vectors)

    def emit(self, knobs: ConvolutionKnobs, arguments: Arguments) -> Work:
        step, geometry, source = self.step, self.geometry, self.node.inputs[0]
        offset = staging.conversion_offset(source.type.dtype, step.input_dtype)
        zero = (source.type.zero_point or 0) + offset
        layout = (
            UnfoldedBands if self.unfolded else PointwiseBands if geometry.pointwise else RowBands
        )
        stage = self.stage(arguments, step.input_dtype, zero) if self.staged else None
        bands = layout(
            self.isa, geometry, arguments.stored(source), stage, knobs.pixels, knobs.band
        )
        block = knobs.vectors * step.lanes
        output = Output(self, arguments, self.weights.sums(zero), block, step)
        products: Runs | Chains
        if isinstance(step, ChainStep):
            products = Chains.pack(arguments, step, self.weights, bands, block, knobs.chain)
        else:
            products = Runs.pack(arguments, step, self.weights, bands, block)
        grid = self.grid(bands, block)
        steps = geometry.pixels * grid.columns * self.length / (step.lanes * step.depth)
        loops = partial(_loops, knobs, grid, bands, products, output)
        return Work(grid.tasks, steps * step.instructions + self.group.output.type.size, loops)

    def stage(self, arguments: Arguments, dtype: np.dtype, zero: int) -> Stage:
        return Stage(dtype, scalar(arguments, zero if self.geometry.padded else 0, dtype))

    def grid(self, bands: Bands, block: int) -> Grid:
        itemsize = self.group.output.type.dtype.itemsize
        return Grid(bands.count, self.weights.channels, block, itemsize)


def _loops(
    knobs: ConvolutionKnobs, grid: Grid, bands: Bands, products: Runs | Chains, output: Output
) -> None:
    with grid.walk() as (band, columns):
        multiply_band(knobs, bands, bands.enter(band), columns, products, output)


def multiply_band(
    knobs: ConvolutionKnobs,
    bands: Bands,
    first_pixel: Index,
    columns: Columns,
    products: Runs | Chains,
    output: Output,
) -> None:
    multiply = products.on(bands, output, knobs.prefetch)
    for channel, width in columns.blocks():
        for tile in bands.tiles():
            if knobs.prefetch and columns.extent <= _FEW_CHANNELS:
                for start, length in tile.upcoming:
                    prefetch_lines(start, length)
            sums = multiply(tile, channel, width)
            output.write_tile(first_pixel + tile.first, channel, sums, tile.pixels, width)


def _geometry(node: Node) -> Geometry:
    source, weights = (tensor.type for tensor in node.inputs[:2])
    if isinstance(node.layer, Conv2D):
        return Geometry.of(source.shape, weights.shape[1:3], node.layer.window)
    channels = weights.shape[1]
    return Geometry(1, Axis(1), Axis(source.size // channels), channels)
