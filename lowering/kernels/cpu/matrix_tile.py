"""The register tile of a matrix multiplication: its shape, and the loop that accumulates it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from armlet.ir.bodies.statements import Variable
from armlet.lowering.kernels.common.indices import loop
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.common.vectors import Expr, cast, filled, split, zero_extended
from armlet.lowering.kernels.cpu.builder import anchor, prefetch, prefetch_lines, tiles
from armlet.lowering.kernels.cpu.isa import Isa
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import ChainStep, MatrixStep, Tile
from armlet.lowering.program import ALIGNMENT

_REACH_BYTES = 1024
"""Of weights in one trip. Paired loads reach no further from their base."""

_SAFE_IN_32_BITS = 256
"""Products of 16-bit data and 8-bit weights."""

_WIDENING = 1.5
"""What a link of a usual chain costs, with its share of the chain's end."""

_MANY_WEIGHTS = 1 << 14

_HIDDEN_LATENCY = 9
"""Independent sums that keep two multiply-accumulate pipes busy."""


class Ahead(NamedTuple):
    """How many elements ahead of its loads a tile prefetches, if at all."""

    weights: int = 0
    inputs: int = 0


NOT_AHEAD = Ahead()


class Accumulators:
    """Sums for some rows of the input by some vectors of output channels.

    They start in the step's own arrangement, which may have a row more than the input.
    """

    def __init__(self, isa: Isa, step: MatrixStep, initial: Tile) -> None:
        self._isa, self._step = isa, step
        self._rows, self._vectors = len(initial), len(initial[0])
        self._sums = [[Variable(value) for value in row] for row in initial]

    def add_products(
        self,
        inputs: Sequence[Pointer],
        weights: Pointer,
        length: int,
        *,
        may_overread: bool,
        weight_stride: int | None = None,
        channels: int | None = None,
        ahead: Ahead = NOT_AHEAD,
    ) -> None:
        """Multiply `length` elements of each row with the weights.

        These are packed for the tile, unless `weight_stride` says how far apart one element's
        lie from the next's, and `channels` how many of them may be read.
        """
        step = self._step
        packed = self._vectors * step.lanes
        stride = packed if weight_stride is None else weight_stride
        per_run = self._rows * self._vectors * step.instructions * (step.run // step.depth)
        within_reach = _REACH_BYTES // (step.run * packed * step.weight_dtype.itemsize)
        wanted = count_tiles(step.trip_instructions, int(per_run))
        # If it saw a row reach the next one's inputs, LLVM would keep them for it, on the stack.
        pitch = inputs[min(1, len(inputs) - 1)].constant - inputs[0].constant
        overlap = 0 < pitch < length and pitch % step.run == 0
        wanted = min(wanted, pitch // step.run) if overlap else wanted
        # Two runs written out with the epilogue are scheduled into spills, so they stay a loop.
        trip = step.run * max(min(wanted, within_reach, length // step.run - 1), 1)
        whole, line = length - length % trip, ALIGNMENT // step.input_dtype.itemsize

        def add_runs(start: Expr, elements: int) -> None:
            rows, columns = [row + start for row in inputs], weights + start * stride
            if overlap and isinstance(start, int) and start:
                rows = [first + k * pitch for first in [anchor(rows[0])] for k in range(len(rows))]
            for at in range(0, elements, step.run):
                self._add_run(
                    [row + at for row in rows],
                    columns + at * stride,
                    min(step.run, elements - at),
                    may_overread,
                    stride,
                    channels or packed,
                )
            if ahead.weights:
                prefetch_lines(columns + ahead.weights, elements * stride)

        if whole:
            with loop(0, whole, trip) as start:
                add_runs(start, trip)
                if ahead.inputs and length > line:
                    for row in inputs:
                        prefetch(row + start + ahead.inputs)
        add_runs(whole, length - whole)
        if ahead.inputs and (length <= line or not whole):
            for row in inputs[:: max(line // length, 1)]:
                prefetch(row + ahead.inputs)

    def _add_run(
        self,
        inputs: Sequence[Pointer],
        weights: Pointer,
        elements: int,
        may_overread: bool,
        stride: int,
        channels: int,
    ) -> None:
        step = self._step
        steps = count_tiles(elements, step.depth)
        one_load = step.depth << (steps - 1).bit_length()

        @cache
        def run_of(row: int) -> Expr:
            pointer = inputs[min(row, len(inputs) - 1)]
            return zero_extended(pointer.load(one_load if may_overread else elements), one_load)

        tile = [[total.value for total in row] for row in self._sums]
        for number in range(steps):
            vectors = self._weights(weights + number * step.depth * stride, channels)
            tile = step.accumulate(tile, run_of, vectors, number)
        for variables, values in zip(self._sums, tile, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.value = value

    def _weights(self, pointer: Pointer, channels: int) -> Callable[[int], Expr]:
        """One step's weights for a vector of sums, loaded in whole registers when first needed."""
        each = self._step.lanes * self._step.depth
        register = self._isa.vector_bytes // self._step.input_dtype.itemsize
        load = each if self._isa.widens_loads else max(each, register)

        @cache
        def loaded(start: int) -> list[Expr]:
            lanes = min(load, channels * self._step.depth - start)
            whole = zero_extended((pointer + start).load(lanes), round_up(lanes, each))
            return split(self._step.widen(whole), each)

        return lambda vector: loaded(vector * each // load * load)[vector % (load // each)]

    def result(self) -> Tile:
        """In the step's own arrangement."""
        return [[total.value for total in row] for row in self._sums]


class WideAccumulators:
    """Sums of 64 bits, fed from 32-bit ones in stretches too short to overflow."""

    def __init__(self, isa: Isa, step: MatrixStep, initial: Tile) -> None:
        self._isa, self._step = isa, step
        self._sums = [[Variable(value) for value in row] for row in initial]

    def add_products(
        self, inputs: Sequence[Pointer], weights: Pointer, length: int, **options: Any
    ) -> None:
        zero, channels = filled(0, "int32", self._step.lanes), len(self._sums[0]) * self._step.lanes
        for start, count in tiles(length, _SAFE_IN_32_BITS):
            stretch = Accumulators(self._isa, self._step, [[zero] * len(row) for row in self._sums])
            rows = [row + start for row in inputs]
            stretch.add_products(rows, weights + start * channels, count, **options)
            for variables, values in zip(self._sums, stretch.result(), strict=True):
                for variable, value in zip(variables, values, strict=True):
                    variable.value += cast(self._isa.before_widening(value), "int64")

    def result(self) -> Tile:
        return [[total.value for total in row] for row in self._sums]


def pack_blocks(
    step: MatrixStep, channels: int, block: int, runs_of: Callable[[slice], np.ndarray]
) -> np.ndarray:
    """By block of channels, then by run, in whole steps. `runs_of` gives [channel, run, k]."""
    _, runs, run = runs_of(slice(1)).shape
    shape = round_up(channels, step.lanes), runs * round_up(run, step.depth)
    packed = np.empty(shape, step.weight_dtype)
    for start in range(0, channels, block):
        own = slice(start, start + block)
        padded = np.zeros((len(packed[own]), runs, round_up(run, step.depth)), step.weight_dtype)
        padded[: channels - start, :, :run] = runs_of(own)
        for number, target in enumerate(packed[own].reshape(runs, -1)):
            target[:] = step.pack(padded[:, number])
    return packed.ravel()


def tile_cost(
    isa: Isa, step: MatrixStep, rows: int, channels: int, length: int, tile: tuple[int, ...]
) -> float:
    """Roughly the instructions that cover `rows` by `channels` with tiles of a shape."""
    steps, runs = count_tiles(length, step.depth), count_tiles(length, step.run)
    integer = step.sum_dtype.kind == "i"
    row_cost = (
        isa.load_cost * min(step.run * step.input_dtype.itemsize / 16, 1) if isa.pipeline else 1
    )

    def tile_cost(height: int, width: int) -> float:
        sums = round_up(height, step.rows) * width
        multiplying = max(sums, _HIDDEN_LATENCY) * step.instructions
        per_step = multiplying + width * step.rows * isa.load_cost + height * step.spreading
        if isinstance(step, ChainStep):
            halves = min(max(height + width, 2 * width), 2 * height + width)
            # A big core widens and loads beside its one multiplier.
            link = _WIDENING * max(sums, 4) + halves / 2
            link = link if isa.in_order else max(sums, 4) * 1.1 + height / 4 + width / 8
            per_step = link - height * row_cost
        # Integer results are narrowed and stored four vectors at a time.
        storing = height * count_tiles(width, 4 if integer else 2) * 2
        return (
            steps * per_step * 1.03 + runs * height * row_cost + 4 * sums + 2 * width + storing + 12
        )

    heights, widths = _pieces(rows, tile[0]), _pieces(count_tiles(channels, step.lanes), tile[1])
    total = sum(m * n * tile_cost(h, w) for h, m in heights for w, n in widths)
    return total * (1 + 0.005 * len(heights) * len(widths))


def choose_tile(
    isa: Isa, step: MatrixStep, rows: int, channels: int, length: int
) -> tuple[int, int]:
    """The rows and vectors of the tile that covers `rows` by `channels` most cheaply."""
    shapes = itertools.product(*tile_space(step, rows, channels).values())
    fitting = [shape for shape in shapes if not rejects_tile(isa, step, *shape)]
    if isinstance(step, ChainStep) and channels * length > _MANY_WEIGHTS:
        # A link's offset would add an eighth to the weights of a narrower block.
        fitting = [shape for shape in fitting if shape[1] >= 4] or fitting
    height, width = min(fitting, key=partial(tile_cost, isa, step, rows, channels, length))
    return height, width


def tile_space(step: MatrixStep, rows: int, channels: int) -> dict[str, list[int]]:
    vectors, integer = count_tiles(channels, step.lanes), step.sum_dtype.kind == "i"
    widths = range(1, min(vectors, 16) + 1)
    # Where each row holds a run in a register, more than eight make LLVM spill.
    most = 8 if step.run > step.depth else 12
    return {
        "pixels": list(range(1, min(rows, most) + 1)),
        "vectors": [w for w in widths if w in (1, vectors) or w % 2 == 0 or not integer],
    }


def rejects_tile(isa: Isa, step: MatrixStep, rows: int, vectors: int) -> str | None:
    return "the tile would spill" if step.registers(rows, vectors) > isa.registers else None


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """(size, how many) for the whole tiles and the partial one."""
    return [piece for piece in ((size, extent // size), (extent % size, 1)) if all(piece)]
