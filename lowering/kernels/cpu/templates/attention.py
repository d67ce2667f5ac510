"""Attention for many queries, a block of them and a block of keys at a time.

The queries lie across the lanes. So the softmax needs no step across lanes, and keys and values are
read where they lie, an element at a time, whichever way round they are stored. Only a block of
scores is ever held: when a later one raises a query's peak, what it has summed so far shrinks.
"""

from __future__ import annotations

import itertools
import math
from functools import partial
from typing import NamedTuple

from armlet.ir.bodies.statements import Variable, let
from armlet.ir.graph import Node
from armlet.lowering.fused_layers import Attention
from armlet.lowering.groups import Group
from armlet.lowering.kernels.common.indices import Index, loop, smaller
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import Knobs, Space
from armlet.lowering.kernels.common.tiling import count_tiles, round_up
from armlet.lowering.kernels.common.vectors import (
    Expr,
    concatenate,
    filled,
    like,
    part,
    splat,
    split,
    zero_extended,
)
from armlet.lowering.kernels.cpu.attending import LOWEST, Attending, Operands
from armlet.lowering.kernels.cpu.builder import pin, prefetch_lines, scratch, tiles
from armlet.lowering.kernels.cpu.isa.multiply_accumulate import Tile
from armlet.lowering.kernels.cpu.matrix_tile import rejects_tile, tile_cost
from armlet.lowering.kernels.cpu.outer_products import OuterProducts, spread_rows, transposed
from armlet.lowering.kernels.cpu.tasks import Columns, Grid
from armlet.lowering.kernels.cpu.template import Work
from armlet.lowering.targets import Target

_TRIP = 4
"""Steps in a trip of a product's loop."""

_ROWS, _VECTORS = (4, 6, 8), (1, 2, 3, 4)
_BLOCKS = 32, 64, 128, 256


class AttentionKnobs(Knobs):
    rows: int
    """Of the register tile: keys in the first product, and a value's elements in the second."""
    vectors: int
    """Of queries."""
    keys: int
    """In a block, at least."""
    prefetch: bool

    @property
    def granule(self) -> int:
        """Keys that make whole tiles and whole trips."""
        return math.lcm(self.rows, _TRIP)

    @property
    def block(self) -> int:
        return round_up(self.keys, self.granule)


class _Buffers(NamedTuple):
    """Each has rows of a block of queries."""

    queries: Pointer
    scores: Pointer
    sums: Pointer
    peaks: Pointer
    totals: Pointer
    shrinking: Pointer


class AttentionTemplate(Attending[AttentionKnobs]):
    name = "attention"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        assert isinstance(node.layer, Attention)
        return "there are few queries" if node.layer.query_axis is None else None

    def __init__(self, group: Group, target: Target) -> None:
        super().__init__(group, target)
        assert self.layer.query_axis is not None
        self.axis = self.layer.query_axis
        self.queries = self.layer.rows[self.axis]

    def default_knobs(self) -> AttentionKnobs:
        layer = self.layer
        shapes = itertools.product(_ROWS, _VECTORS)
        fitting = [x for x in shapes if not rejects_tile(self.isa, self.step, *x)]
        products = (min(layer.keys, 96), layer.depth), (layer.width, min(layer.keys, 96))

        def cost(tile: tuple[int, int]) -> float:
            own = partial(tile_cost, self.isa, self.step)
            return sum(own(height, self.queries, length, tile) for height, length in products)

        rows, vectors = min((x for x in fitting if x[0] % self.step.run == 0), key=cost)
        in_cache = self.target.l1_bytes // (vectors * self.isa.vector_bytes)
        whole = (n for n in _BLOCKS if layer.keys <= n <= in_cache)
        keys = next(whole, max(n for n in _BLOCKS if n <= in_cache // 2))
        return AttentionKnobs(rows, vectors, keys, True)

    def space(self) -> Space:
        return {"rows": _ROWS, "vectors": _VECTORS, "keys": _BLOCKS, "prefetch": (False, True)}

    def rejects(self, knobs: AttentionKnobs) -> str | None:
        return rejects_tile(self.isa, self.step, knobs.rows, knobs.vectors)

    def emit(self, knobs: AttentionKnobs, arguments: Arguments) -> Work:
        heads = math.prod(self.layer.rows) // self.queries
        grid = Grid(heads, self.queries, knobs.vectors * self.isa.lanes, 4 * self.layer.width)
        loops = partial(self._loops, knobs, grid, self.operands(arguments))
        return Work(grid.tasks, self.layer.multiply_adds(self.node.types) / self.isa.lanes, loops)

    def _loops(self, knobs: AttentionKnobs, grid: Grid, operands: Operands) -> None:
        layer, lanes = self.layer, self.isa.lanes
        heights = round_up(layer.depth, lanes), knobs.block, round_up(layer.width, lanes), 1, 1, 1
        buffers = _Buffers(*(scratch("float32", height * grid.block) for height in heights))
        others = [axis for axis in range(len(layer.rows)) if axis != self.axis]
        with grid.walk() as (head, queries):
            own = self.moved(operands, others, head)
            for first, count in queries.blocks():
                _Block(self, knobs, buffers, self.moved(own, [self.axis], first), count).attend()


class _Block:
    """`count` queries of one head."""

    def __init__(
        self,
        template: AttentionTemplate,
        knobs: AttentionKnobs,
        buffers: _Buffers,
        operands: Operands,
        count: int,
    ) -> None:
        self._template, self._knobs, self._layer = template, knobs, template.layer
        self._buffers, self._operands, self._count = buffers, operands, count
        self._lanes = template.isa.lanes
        self._vectors = count_tiles(count, self._lanes)
        self._pitch = self._vectors * self._lanes
        self._is_one_block = self._layer.keys <= knobs.block

    def _row(self, buffer: Pointer) -> list[Expr]:
        return [(buffer + k * self._lanes).load(self._lanes) for k in range(self._vectors)]

    def _store_row(self, buffer: Pointer, vectors: list[Expr]) -> None:
        for k, vector in enumerate(vectors):
            (buffer + k * self._lanes).store(vector)

    def _fill_row(self, buffer: Pointer, number: float) -> None:
        self._store_row(buffer, [filled(number, "float32", self._lanes)] * self._vectors)

    def attend(self) -> None:
        template, layer, knobs, buffers = self._template, self._layer, self._knobs, self._buffers
        stride = layer.mask.spans.strides[template.axis] if layer.mask else 0
        first, stop = template.keys_in_use([self._operands], knobs.granule, self._count, stride)
        self._stage_queries()
        self._fill_row(buffers.peaks, LOWEST)
        if self._is_one_block:
            self._attend_to(first, stop)
        else:
            self._fill_row(buffers.totals, 0)
            with loop(0, layer.width) as row:
                self._fill_row(buffers.sums + row * self._pitch, 0)
            with loop(first, stop, knobs.block) as start:
                self._attend_to(start, smaller(start + knobs.block, stop))
        self._write_results()

    def _attend_to(self, start: Index, stop: Index) -> None:
        template, buffers, keys = self._template, self._buffers, self._layer.keys
        scores = buffers.scores + start * -self._pitch
        if not self._is_one_block:
            self._store_row(buffers.shrinking, self._row(buffers.peaks))
        for key, count in Columns(start, stop, keys, self._knobs.rows).blocks():
            self._score(key, count, scores + key * self._pitch)

        peaks = self._row(buffers.peaks)
        if self._is_one_block:
            (earlier,) = template.zeros(1, self._vectors)
        else:
            factors = list(map(template.weights, self._row(buffers.shrinking), peaks))
            self._store_row(buffers.shrinking, factors)
            earlier = [x * y for x, y in zip(self._row(buffers.totals), factors, strict=True)]
        totals = list(map(Variable, earlier))
        for key, count in Columns(start, stop, keys, 4 // self._vectors).blocks():
            own = scores + key * self._pitch
            weights = template.weights(own.load(count * self._pitch), concatenate(peaks * count))
            own.store(weights)
            for number, weight in enumerate(split(weights, self._lanes)):
                totals[number % self._vectors].value += weight
        self._store_row(buffers.totals, [total.value for total in totals])

        for element, count in tiles(self._layer.width, self._knobs.rows):
            self._weigh(element, count, scores, Columns(start, stop, keys, _TRIP))

    def _multiply(
        self,
        sums: OuterProducts,
        left: Pointer,
        shape: tuple[int, int],
        strides: tuple[int, int],
        right: Pointer,
    ) -> None:
        """`shape` and `strides` are those of the steps and the rows of `left`."""
        step, lanes = self._template.step, self._lanes

        def column(number: int, vector: int) -> Expr:
            return (right + number * self._pitch + vector * lanes).load(lanes)

        rows = spread_rows(step, left, *shape, *strides)
        sums.add(step.multiply_add, rows, column, range(shape[0]), by_rows=True)

    def _score(self, key: Index, count: int, scores: Pointer) -> None:
        template, layer, buffers = self._template, self._layer, self._buffers
        key_stride, stride = layer.key.strides[-2:]
        first = pin(self._operands.key + key * key_stride)
        values, (value_stride, across) = self._operands.value, layer.value.strides[-2:]
        for row in range(count if self._knobs.prefetch else 0):  # A head's rows lie far apart.
            if stride == 1:
                prefetch_lines(first + (count + row) * key_stride, layer.depth)
            if across == 1:
                prefetch_lines(values + key * value_stride + row * value_stride, layer.width)
        sums = OuterProducts(template.zeros(count, self._vectors))
        for at, steps in tiles(layer.depth, _TRIP):
            queries = buffers.queries + at * self._pitch
            self._multiply(sums, first + at * stride, (steps, count), (stride, key_stride), queries)
        if layer.cap is None:
            self._keep_scores(key, sums.tile, scores)
            return
        for row, vectors in enumerate(sums.tile):  # The tile leaves no registers for a tanh.
            self._store_row(scores + row * self._pitch, vectors)
        with loop(0, count) as row:
            own = scores + row * self._pitch
            capped = template.capped(own.load(self._pitch))
            self._keep_scores(key + row, [split(capped, self._lanes)], own)

    def _keep_scores(self, key: Index, tile: Tile, scores: Pointer) -> None:
        template, peaks = self._template, self._row(self._buffers.peaks)
        for row, vectors in enumerate(tile):
            if self._layer.mask:
                vectors = list(map(template.masked, vectors, self._mask(key + row)))
            self._store_row(scores + row * self._pitch, vectors)
            peaks = list(map(template.isa.at_least, vectors, peaks))
        self._store_row(self._buffers.peaks, peaks)

    def _mask(self, key: Index) -> list[Expr]:
        assert self._layer.mask and self._operands.mask
        strides, lanes = self._layer.mask.values.strides, self._lanes
        first = self._operands.mask + key * strides[-1]
        if not strides[self._template.axis]:
            return [splat(first.load(), lanes)] * self._vectors
        starts = range(0, self._count, lanes)
        return [zero_extended((first + k).load(min(lanes, self._count - k)), lanes) for k in starts]

    def _weigh(self, element: Index, count: int, weights: Pointer, keys: Columns) -> None:
        """Adds to `count` elements of each query's sum of values."""
        buffers, strides = self._buffers, self._layer.value.strides[-2:]
        rows = [buffers.sums + (element + row) * self._pitch for row in range(count)]
        if self._is_one_block:
            initial = self._template.zeros(count, self._vectors)
        else:
            factors = self._row(buffers.shrinking)
            initial = [
                [x * y for x, y in zip(self._row(row), factors, strict=True)] for row in rows
            ]
        sums, values = OuterProducts(initial), pin(self._operands.value + element * strides[1])
        for key, steps in keys.blocks():
            own = weights + key * self._pitch
            self._multiply(
                sums, values + key * strides[0], (steps, count), (strides[0], strides[1]), own
            )
        for row, vectors in zip(rows, sums.tile, strict=True):
            self._store_row(row, vectors)

    def _stage_queries(self) -> None:
        layer, lanes = self._layer, self._lanes
        stride = layer.query.strides[self._template.axis]
        for query, count in tiles(self._count, lanes):
            for at, size in tiles(layer.depth, lanes):
                first = self._operands.query + query * stride + at
                rows = [zero_extended((first + k * stride).load(size), lanes) for k in range(count)]
                rows = [let(row * like(self._template.scale, row)) for row in rows]
                for k, vector in enumerate(transposed(rows + rows[-1:] * (lanes - count))[:size]):
                    (self._buffers.queries + (at + k) * self._pitch + query).store(vector)

    def _write_results(self) -> None:
        layer, lanes, buffers = self._layer, self._lanes, self._buffers
        stride = layer.result.strides[self._template.axis]
        for query, count in tiles(self._count, lanes):
            totals = (buffers.totals + query).load(lanes)
            inverse = let(like(1, totals) / totals)
            for at, size in tiles(layer.width, lanes):
                first = buffers.sums + at * self._pitch + query
                sums = ((first + k * self._pitch).load(lanes) for k in range(size))
                rows = [self._template.normalized(each, inverse) for each in sums]
                for k, vector in enumerate(transposed(rows + rows[-1:] * (lanes - size))[:count]):
                    (self._operands.result + (query + k) * stride + at).store(part(vector, 0, size))
