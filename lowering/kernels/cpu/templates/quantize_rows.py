"""Dynamic-range quantization, in two passes over a few rows: their reach, then their steps."""

from __future__ import annotations

import numpy as np
from tvm import tirx

from armlet.ir.bodies.fixed_point import INT32_MAX
from armlet.ir.bodies.statements import let
from armlet.ir.layers.linear.dynamic_range import QuantizeRows
from armlet.lowering.kernels.common.indices import Index
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.template import Knobs
from armlet.lowering.kernels.common.vectors import (
    Expr,
    filled,
    lanes_of,
    like,
    part,
    splat,
    split,
    view,
)
from armlet.lowering.kernels.cpu.arithmetic import VectorArithmetic
from armlet.lowering.kernels.cpu.builder import whole_vectors
from armlet.lowering.kernels.cpu.reducing import ROWS_TOGETHER, reduce_rows_as
from armlet.lowering.kernels.cpu.tasks import Grid
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work


class QuantizeRowsKnobs(Knobs):
    lanes: int
    """Elements in one trip of each loop."""


class QuantizeRowsTemplate(CpuTemplate[QuantizeRowsKnobs]):
    name = "quantize"

    def default_knobs(self) -> QuantizeRowsKnobs:
        return QuantizeRowsKnobs(self.isa.vector_bytes)

    def emit(self, knobs: QuantizeRowsKnobs, arguments: Arguments) -> Work:
        layer, kind, math = self.node.layer, self.node.inputs[0].type, VectorArithmetic(self.isa)
        assert isinstance(layer, QuantizeRows)
        source = arguments.tensor(self.node.inputs[0])
        steps, *of_rows = map(arguments.tensor, self.node.outputs)
        length = kind.shape[-1]
        grid = Grid(1, kind.size // length, ROWS_TOGETHER, length * steps.dtype.itemsize)

        with grid.walk() as (_, rows):
            for top, count in rows.blocks():
                first = source + top * length
                scale, zero = layer.scaling(math, *self._reaches(first, count, knobs.lanes))
                step, inverse, zero = map(let, (*scale, zero))
                for target, values in zip(of_rows, (step, zero), strict=False):
                    (target + top).store(values)
                spread = [[part(x, row, 1) for x in (inverse, zero)] for row in range(count)]
                for start, lanes in whole_vectors(length, knobs.lanes):
                    for row, own in enumerate(spread):
                        x = (first + row * length + start).load(lanes)
                        stored = self._steps(layer, x, *(splat(each, lanes) for each in own))
                        (steps + (top + row) * length + start).store(stored)
        return Work(grid.tasks, 10 * kind.size / self.isa.lanes)

    def _steps(self, layer: QuantizeRows, x: Expr, inverse: Expr, zero: Expr) -> Expr:
        math = VectorArithmetic(self.isa)
        if not layer.refines or lanes_of(x) % self.isa.lanes:
            return layer.step(math, x, inverse, zero)
        rounded = split(let(layer.rounded(math, x, inverse, zero)), self.isa.lanes)
        return self.isa.narrow_floats(rounded, np.dtype(np.int8))

    def _reaches(self, first: Pointer, rows: int, lanes: int) -> list[Expr]:
        """What `QuantizeRows.scaling` takes. Floats of one sign sort as their bits do."""
        assert isinstance(self.node.layer, QuantizeRows)
        length, is_asymmetric = self.node.inputs[0].type.shape[-1], self.node.layer.asymmetric

        def keys(row: int, start: Index, size: int) -> Expr:
            bits = view((first + row * length + start).load(size), "int32")
            return bits if is_asymmetric else bits & like(INT32_MAX, bits)

        least = [filled(0, "int32", 1), filled(2**31, "uint32", 1)][: 1 + is_asymmetric]
        found = (
            view(x, "int32") for x in reduce_rows_as(tirx.max, least, keys, rows, length, lanes)
        )
        return [let(view(bits & like(INT32_MAX, bits), "float32")) for bits in found]
