"""The loops of rows times panels of weights.

A band of rows is staged, each tile's rows interleaved, and every panel passes over it. A few rows
unpack the weights in registers, and are bound by reading them. Many rows unpack a panel once, and
fetch the next meanwhile. A tile's sums go through scratch, so that the epilogue is one short loop.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from armlet.ir.bodies.statements import let, otherwise, when
from armlet.ir.layers.activation import Clamp
from armlet.lowering.kernels.common.indices import Index, loop, smaller
from armlet.lowering.kernels.common.memory import Pointer
from armlet.lowering.kernels.common.staircase import MIDDLE
from armlet.lowering.kernels.common.template import Knobs
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.common.vectors import (
    Expr,
    cast,
    concatenate,
    dtype_of,
    filled,
    lanes_of,
    like,
    shuffle,
    split,
    view,
    zero_extended,
)
from armlet.lowering.kernels.cpu import staging
from armlet.lowering.kernels.cpu.arithmetic import VectorArithmetic
from armlet.lowering.kernels.cpu.builder import prefetch_lines, reloaded, scratch, tiles
from armlet.lowering.kernels.cpu.isa import Isa
from armlet.lowering.kernels.cpu.isa.base import multiply_add
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import ChainStep, MatrixStep, Tile
from armlet.lowering.kernels.cpu.outer_products import Operand, OuterProducts, spread_rows
from armlet.lowering.kernels.cpu.output import Epilogue
from armlet.lowering.kernels.cpu.rescaler import Part
from armlet.lowering.kernels.cpu.tasks import Grid
from armlet.lowering.kernels.cpu.unpacking import BOOST, Staged, Stored
from armlet.lowering.panels import LIFT, OCTET, WORD
from armlet.lowering.program import ALIGNMENT

_REACH = 31 * 1024
"""A prefetch can add no more to the address in a register."""


class PanelKnobs(Knobs):
    rows: int
    """Of the register tile."""
    vectors: int
    """Of channels, in the register tile."""
    band: int
    """Tiles of rows."""
    prefetch: int
    """Bytes of weights ahead, for a few rows. If zero, nothing is prefetched."""
    split: bool
    """Whether wide loads go in halves, on an in-order core."""


@dataclass(frozen=True, kw_only=True)
class PanelProduct:
    isa: Isa
    step: MatrixStep
    knobs: PanelKnobs
    grid: Grid
    shape: tuple[int, int, int]
    """Rows, their length, and channels."""
    source: Pointer
    weights: Stored
    is_staged: bool
    links: int
    """Products that are summed in 16 bits at first, if the step does so."""
    by_rows: bool
    """See `OuterProducts.add`."""
    from_middle: bool
    """Whether a block's sums start from the bits of `MIDDLE`. Then they are floats already, and
    a subtraction takes the place of a conversion, which only one pipe has."""
    offsets: Pointer | None
    """To add to each channel's sums."""
    activation: Clamp
    epilogue: Epilogue

    @property
    def _width(self) -> int:
        return self.weights.panels.width

    @property
    def _length(self) -> int:
        return self.weights.panels.length

    @property
    def _ahead(self) -> int:
        """A panel has a line or so of each row of results, which no core foresees."""
        return self._width if self.knobs.prefetch and self.shape[0] > self.knobs.rows else 0

    @property
    def _in_place(self) -> bool:
        """Staging gains nothing for floats that a step loads one by one."""
        is_whole = self.source.dtype == self.step.input_dtype and self.shape[1] == self._length
        return is_whole and self.step.run == 1

    @property
    def _block_starts(self) -> tuple[int, int]:
        """The registers in scratch that a block's sums start from, by row and column. Where a load
        costs less than a copy, each column has its own."""
        columns = self.knobs.vectors * self.step.rows if self.isa.reloads_addends else 1
        return self.knobs.rows // self.step.rows, columns

    @property
    def _tile_starts(self) -> int:
        return (self.weights.blocks or 1) * math.prod(self._block_starts) * self.step.lanes

    def write(self) -> None:
        knobs, count = self.knobs, count_tiles(self.shape[0], self.knobs.rows)
        each, band = knobs.rows * self._length, min(knobs.band, count)
        rows = self.source if self._in_place else scratch(self.step.input_dtype, band * each)
        sums = scratch(
            "float32" if self.weights.block else self.step.sum_dtype, knobs.rows * self._width
        )
        staged = Staged.allocate(self.weights) if self.is_staged else None
        starts = scratch("int32", band * self._tile_starts) if self.weights.mixed else None

        def operands(first: Index, tile: Index) -> tuple[Pointer, Pointer | None]:
            own = rows + (first + tile if self._in_place else tile) * each
            return own, starts and starts + tile * self._tile_starts

        with self.grid.walk() as (number, columns):
            first = number * band
            present = smaller(count - first, band) if count % band else band
            with loop(0, 0 if self._in_place else present) as tile:
                for sized in self._sized(first + tile):
                    sized._stage((first + tile) * knobs.rows, *operands(first, tile))
            with loop(columns.start, columns.clipped_stop, self._width) as channel:
                panel = self.weights.panel(channel)
                if staged:
                    staged.fill(panel)
                with loop(0, present) as tile:
                    for sized in self._sized(first + tile):
                        with loop(0, self._width, knobs.vectors * self.step.lanes) as within:
                            weights = (staged or panel).from_channel(within)
                            ahead = partial(self._prefetch, panel, weights, tile, band)
                            found = sized._multiply(*operands(first, tile), weights, ahead)
                            self._store(found, sums + within)
                    self._finish(sums, (first + tile) * knobs.rows, channel)

    def _sized(self, tile: Index) -> Iterator[PanelProduct]:
        """A branch for whole tiles, and one for a last tile of fewer rows."""
        whole, left = divmod(self.shape[0], self.knobs.rows)
        if (rows := round_up(left, self.step.rows)) in (0, self.knobs.rows):
            yield self
            return
        with when(tile < whole):
            yield self
        with when(tile >= whole):
            yield replace(self, knobs=replace(self.knobs, rows=rows))

    def _stage(self, top: Index, rows: Pointer, starts: Pointer | None) -> None:
        self._stage_rows(top, rows)
        if starts:
            self._stage_starts(rows, starts)

    def _stage_rows(self, top: Index, target: Pointer) -> None:
        """A step that takes two rows may get the last one twice."""
        step, rows, (count, length, _) = self.step, self.knobs.rows, self.shape
        odd = count % step.rows
        numbers = (smaller(top + k, count - 1) if odd else top + k for k in range(rows))
        sources = [self.source + number * length for number in numbers]
        size = step.depth * step.input_dtype.itemsize
        unit, lanes = np.dtype(f"int{8 * size}"), 4 * step.lanes // size
        for at, present in tiles(length, lanes * step.depth):
            units = count_tiles(present, step.depth)
            loaded = (staging.convert((x + at).load(present), step.input_dtype) for x in sources)
            whole = [let(view(zero_extended(x, units * step.depth), unit)) for x in loaded]
            order = [row * units + k for k in range(units) for row in range(rows)]
            for start in range(0, len(order), lanes):
                own = order[start : start + lanes]
                used = sorted({lane // units for lane in own})
                picked = [used.index(lane // units) * units + lane % units for lane in own]
                value = view(shuffle([whole[row] for row in used], picked), step.input_dtype)
                (target + at * rows + start * step.depth).store(value)
        with loop(round_up(length, step.depth), self._length, step.depth) as at:
            (target + at * rows).store(filled(0, step.input_dtype, rows * step.depth))

    def _stage_starts(self, rows: Pointer, target: Pointer) -> None:
        """They take off what the `LIFT` of a block's low nibbles adds to any channel's sum."""
        step, length = self.step, self.weights.block or self._length
        height, width = self._block_starts
        weights = filled(-LIFT, step.weight_dtype, self.isa.vector_bytes)
        with loop(0, self._length // length) as block:
            sums = OuterProducts([row[:1] for row in self._starts()])
            for start, count in tiles(length, 4 * OCTET):
                left = self._rows(rows, block * length + start, count)
                self._add(sums, left, lambda *_: weights, count)
            for row, column in itertools.product(range(height), range(width)):
                self._start(target, block, row, column).store(sums.tile[row][0])

    def _start(self, starts: Pointer, block: Index, row: int, column: int) -> Pointer:
        (height, width), lanes = self._block_starts, self.step.lanes
        return starts + block * (height * width * lanes) + (row * width + column % width) * lanes

    def _prefetch(
        self, panel: Stored, read: Stored | Staged, tile: Index, band: int, at: Index, count: int
    ) -> None:
        """For a trip over `count` values from `at`."""
        panels, ahead = panel.panels, self.knobs.prefetch // panel.panels.dtype.itemsize
        is_narrow = panels.pitch * WORD <= ALIGNMENT  # Then a step needs at most one prefetch.
        if ahead and isinstance(read, Stored) and (band == 1 or is_narrow):
            ahead, level = (ahead, 1) if band == 1 else (min(panels.size, _REACH), 2)
            prefetch_lines(read.values + at * panels.pitch + ahead, count * panels.pitch, level)
        elif ahead:  # The tiles share the fetching of the next panel.
            share = count_tiles(panels.pitch, band)
            position = (tile * self._length + at) * share
            prefetch_lines(panel.values + panels.size + position, count * share, level=2)

    def _zeros(self, dtype: np.dtype | str, lanes: int) -> Tile:
        step = self.step
        columns = [filled(0, dtype, lanes)] * (self.knobs.vectors * step.rows)
        return [columns] * (self.knobs.rows // step.rows)

    def _starts(self, staged: Pointer | None = None, block: Index = 0) -> Tile:
        lanes = self.step.lanes

        def start(row: int, column: int, zero: Expr) -> Expr:
            if staged:
                return self._start(staged, block, row, column).load(lanes)
            return view(reloaded([MIDDLE], 0, lanes), "int32") if self.from_middle else zero

        zeros = enumerate(self._zeros(self.step.sum_dtype, lanes))
        return [[start(row, *each) for each in enumerate(own)] for row, own in zeros]

    def _parted(self, sums: list[Expr], column: int) -> Expr | None:
        """`BOOST` times the sum of a column of high nibbles, if it is mixed with the low ones'."""
        is_mixed = self.weights.mixed and column // self.step.rows % 2
        return let(sums[column] - sums[column - self.step.rows]) if is_mixed else None

    def _integer(self, sums: list[Expr], column: int) -> Expr:
        return sums[column] if (parted := self._parted(sums, column)) is None else parted

    def _float(self, sums: list[Expr], column: int) -> Expr:
        if not self.from_middle:
            return let(cast(self._integer(sums, column), "float32"))
        floats = [view(x, "float32") for x in sums]
        if (parted := self._parted(floats, column)) is not None:
            return parted
        return let(floats[column] - filled(MIDDLE, "float32", self.step.lanes))

    def _multiply(
        self,
        rows: Pointer,
        starts: Pointer | None,
        weights: Stored | Staged,
        prefetch: Callable[[Index, int], None],
    ) -> Tile:
        step, knobs, length = self.step, self.knobs, weights.block or self._length
        cost = knobs.rows * knobs.vectors * OCTET // step.depth * step.instructions
        octets = min(count_tiles(step.trip_instructions, int(cost)), 4)
        trip = max(OCTET << (octets - 1).bit_length(), 2 * self.links)
        running = OuterProducts(self._starts()) if isinstance(weights, Staged) else None

        def block_sums(block: Index) -> Tile:
            sums = running or OuterProducts(self._starts(starts, block))
            for start, count in tiles(length, length if length <= max(trip, 32) else trip):
                at = block * length + start
                left = self._rows(rows, at, count)
                self._add(sums, left, weights.columns(block, at), count)
                prefetch(at, count)
            return sums.tile

        if not weights.block:
            return [[self._integer(row, k) for k in range(len(row))] for row in block_sums(0)]
        totals = OuterProducts(self._zeros("float32", step.lanes))
        with loop(0, self._length // length) as block:
            own, factors, found = block_sums(block), weights.factors(block), totals.tile
            for column, row in itertools.product(range(len(own[0])), range(len(own))):
                scale, value = factors(column), self._float(own[row], column)
                found[row][column] = multiply_add(found[row][column], value, scale)
            totals.tile = found
            if isinstance(weights, Stored) and weights.scales and knobs.prefetch:
                following = weights.scales + (block + weights.blocks) * self._width
                prefetch_lines(following, self._width)
        return totals.tile

    def _rows(self, tile: Pointer, at: Index, count: int) -> Operand:
        step, rows, steps = self.step, self.knobs.rows, count // self.step.depth
        if self._in_place:
            return spread_rows(step, tile + at, steps, rows, 1, self._length)
        first = tile + at * rows
        if step.rows == 1 and not isinstance(step, ChainStep):
            return spread_rows(step, first, steps, rows, rows * step.depth, step.depth)

        def operand(number: int, row: int) -> Expr:
            own = first + (number * rows + row * step.rows) * step.depth
            if isinstance(step, ChainStep):
                return step.load_pair(own, 8)
            return own.load(step.rows * step.depth)

        return operand

    def _add(self, sums: OuterProducts, left: Operand, right: Operand, count: int) -> None:
        step, steps = self.step, count // self.step.depth
        if not isinstance(step, ChainStep):
            sums.add(step.multiply_add, left, right, range(steps), self.by_rows)
            return
        for first in range(0, steps, self.links):
            chain = OuterProducts(self._zeros("int16", 2 * step.lanes))
            links = range(first, min(first + self.links, steps))
            chain.add(step.multiply_add, left, right, links, self.by_rows)
            pairs = zip(sums.tile, chain.tile, strict=True)
            sums.tile = [list(map(step.widen_into, *pair)) for pair in pairs]

    def _store(self, tile: Tile, sums: Pointer) -> None:
        step = self.step
        if step.rows > 1:
            tile = step.end([[view(x, "int32") for x in row[k::2]] for row in tile for k in (0, 1)])
        for row, vectors in enumerate(tile):
            for number, vector in enumerate(vectors):
                (sums + row * self._width + number * step.lanes).store(view(vector, sums.dtype))

    def _finish(self, sums: Pointer, top: Index, channel: Index) -> None:
        (rows, _, channels), width = self.shape, self._width
        count = smaller(rows - top, self.knobs.rows) if rows % self.knobs.rows else self.knobs.rows
        whole = channels - channels % width
        with when(channel < whole if channels % width else True):
            self._finish_rows(sums, top, count, channel, width)
        if channels % width:
            with when(True) if isinstance(channel, int) else otherwise():
                self._finish_rows(sums, top, count, whole, channels - whole)

    def _finish_rows(
        self, sums: Pointer, top: Index, count: Index, channel: Index, width: int
    ) -> None:
        lanes, whole = self.step.lanes, round_up(width, self.step.lanes)
        with loop(0, count) as row:
            value = self._corrected((sums + row * self._width).load(whole), channel, width)
            vectors = enumerate(split(value, lanes))
            parts = [Part(vector, 0, k * lanes, width - k * lanes) for k, vector in vectors]
            self.epilogue.finish(value, parts, top + row, channel, ahead=self._ahead)

    def _corrected(self, sums: Expr, channel: Index, width: int) -> Expr:
        if self.weights.mixed:
            vectors = split(sums, self.step.lanes)
            vectors[1::2] = map(_unboosted, vectors[1::2])
            sums = concatenate(vectors)
        if self.offsets:
            sums += zero_extended((self.offsets + channel).load(width), lanes_of(sums))
        limits = self.activation.minimum, self.activation.maximum
        return VectorArithmetic(self.isa).clamp(sums, *limits)


def _unboosted(sums: Expr) -> Expr:
    if dtype_of(sums).kind == "f":
        return sums * like(1 / BOOST, sums)
    return sums >> like(BOOST.bit_length() - 1, sums)
