"""Softmax along the last axis, in three passes over each row: peak, exponentials, division."""

from __future__ import annotations

import math
import operator
from functools import partial

import numpy as np

from armlet.ir.bodies.fixed_point import INT32_MAX
from armlet.ir.bodies.statements import let
from armlet.ir.graph import Node
from armlet.ir.layers.checks import value_range
from armlet.ir.layers.reduce.softmax import SUM_SHIFT, Softmax, probability, reciprocal
from armlet.lowering.kernels.common.indices import Index, loop
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import Knobs
from armlet.lowering.kernels.common.vectors import Expr, cast, dtype_of, filled, like, part, splat
from armlet.lowering.kernels.cpu.arithmetic import VectorArithmetic
from armlet.lowering.kernels.cpu.builder import scratch, tiles
from armlet.lowering.kernels.cpu.reducing import ROWS_TOGETHER, keep_larger, reduce_row, reduce_rows
from armlet.lowering.kernels.cpu.tasks import Grid
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work, declines_types
from armlet.lowering.targets import Target


class SoftmaxKnobs(Knobs):
    lanes: int
    """Elements in one trip of each loop."""


class SoftmaxTemplate(CpuTemplate[SoftmaxKnobs]):
    name = "softmax"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        assert isinstance(node.layer, Softmax)
        if math.prod(node.output.type.shape[node.layer.axis + 1 :]) > 1:
            return "the axis is not the last"
        if node.layer.beta <= 0:
            return "beta is not positive"
        return declines_types(node)

    def default_knobs(self) -> SoftmaxKnobs:
        return SoftmaxKnobs(self.isa.vector_bytes)

    def emit(self, knobs: SoftmaxKnobs, arguments: Arguments) -> Work:
        layer, output = self.node.layer, self.node.output.type
        assert isinstance(layer, Softmax)
        self.length, self.lanes = output.shape[layer.axis], knobs.lanes
        source, target = arguments.tensor(self.node.inputs[0]), arguments.tensor(self.node.output)
        together = ROWS_TOGETHER if output.dtype.kind == "f" else 1
        grid = Grid(1, output.size // self.length, together, self.length * output.dtype.itemsize)
        table = None
        if output.dtype.kind != "f":
            table = arguments.constant(layer.exponentials(self.node.types))
        loops = partial(self._loops, grid, source, target, table, layer.beta)
        return Work(grid.tasks, output.size * 6, loops)

    def _loops(
        self, grid: Grid, source: Pointer, target: Pointer, table: Pointer | None, beta: float
    ) -> None:
        with grid.walk() as (_, rows):
            for row, count in rows.blocks():
                inputs, outputs = source + row * self.length, target + row * self.length
                if table:
                    self._byte_row(inputs, outputs, table)
                else:
                    self._float_rows(inputs, outputs, count, beta)

    def _peaks(self, inputs: Pointer, rows: int, lowest: float) -> Expr:
        def values(row: int, start: Index, lanes: int) -> Expr:
            return (inputs + row * self.length + start).load(lanes)

        # A NaN spoils its row, whether or not it is taken for the peak.
        larger = self.isa.at_least if inputs.dtype.kind == "f" else keep_larger
        identity = filled(lowest, inputs.dtype, 1)
        return let(reduce_rows(larger, identity, values, rows, self.length, self.lanes))

    def _float_rows(self, inputs: Pointer, outputs: Pointer, rows: int, beta: float) -> None:
        vector, peaks = VectorArithmetic(self.isa), self._peaks(inputs, rows, -math.inf)
        rate = min(beta / math.log(2), float(np.finfo(np.float32).max))

        def exponentials(row: int, start: Index, lanes: int) -> Expr:
            at = row * self.length + start
            below = (inputs + at).load(lanes) - splat(part(peaks, row, 1), lanes)
            values = vector.exp2_of_negative(below * like(rate, below))
            (outputs + at).store(values)
            return values

        zero = filled(0, "float32", 1)
        totals = reduce_rows(operator.add, zero, exponentials, rows, self.length, self.lanes)
        inverses = let(like(1, totals) / totals)
        for start, lanes in tiles(self.length, self.lanes if rows == 1 else self.lanes // 2):
            places = [outputs + row * self.length + start for row in range(rows)]
            values = [place.load(lanes) for place in places]
            for row, place in enumerate(places):
                place.store(values[row] * splat(part(inverses, row, 1), lanes))

    def _byte_row(self, inputs: Pointer, outputs: Pointer, table: Pointer) -> None:
        vector, exponentials = VectorArithmetic(self.isa), scratch("int32", self.length)
        peak = let(cast(self._peaks(inputs, 1, value_range(inputs.dtype)[0]), "int32"))
        with loop(0, self.length) as k:
            (exponentials + k).store((table + (peak - cast((inputs + k).load(), "int32"))).load())

        # Q12.19 overflows on a flat row of 4,096 values, so then the sum is wide and saturated.
        zero = filled(0, "int32" if self.length < 2**SUM_SHIFT else "int64", 1)

        def summands(start: Index, lanes: int) -> Expr:
            shifted = vector.shift_right_away((exponentials + start).load(lanes), SUM_SHIFT)
            return cast(shifted, dtype_of(zero))

        total = reduce_row(operator.add, zero, summands, self.length, self.isa.lanes)
        narrow_total = let(cast(vector.clamp(total, 1, INT32_MAX), "int32"))
        inverse = [let(value) for value in reciprocal(vector, narrow_total)]

        for start, lanes in tiles(self.length, self.lanes):
            scale, shift = (splat(value, lanes) for value in inverse)
            values = (exponentials + start).load(lanes)
            (outputs + start).store(
                probability(vector, values, scale, shift, self.node.output.type)
            )
