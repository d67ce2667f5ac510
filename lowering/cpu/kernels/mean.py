"""The mean over neighbouring axes, which makes the input [outer, reduced, inner]."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass

from armlet.frontend.graph import Node
from armlet.frontend.layers.checks import affine, value_range
from armlet.frontend.layers.reduction import Mean
from armlet.lowering.cpu.arithmetic import VectorArithmetic
from armlet.lowering.cpu.builder import Index, Pointer
from armlet.lowering.cpu.reducing import reduce_row, sum_dtype, sum_vectors
from armlet.lowering.cpu.tasks import Grid
from armlet.lowering.cpu.template import Arguments, Knobs, Template, Work, declines_types
from armlet.lowering.cpu.vectors import Expr, cast, filled, like


@dataclass(frozen=True)
class MeanKnobs(Knobs):
    lanes: int
    """Elements summed side by side."""


def _split_shape(node: Node) -> tuple[int, int, int] | None:
    assert isinstance(node.layer, Mean)
    shape = node.inputs[0].type.shape
    reduced = [axis for axis in node.layer.axes if shape[axis] > 1] or [len(shape)]
    first, stop = reduced[0], reduced[-1] + 1
    if any(
        extent > 1 and axis not in reduced for axis, extent in enumerate(shape[first:stop], first)
    ):
        return None
    return math.prod(shape[:first]), math.prod(shape[first:stop]), math.prod(shape[stop:])


class MeanTemplate(Template[MeanKnobs]):
    name = "mean"

    @classmethod
    def declines(cls, node: Node) -> str | None:
        if _split_shape(node) is None:
            return "the axes are not neighbours"
        return declines_types(node.inputs[0], node.output)

    def default_knobs(self) -> MeanKnobs:
        return MeanKnobs(self.isa.vector_bytes * (2 if self.node.output.type.quantization else 1))

    def emit(self, knobs: MeanKnobs, arguments: Arguments) -> Work:
        extents = _split_shape(self.node)
        assert extents is not None
        outer, count, inner = extents
        source, target = arguments.tensor(self.node.inputs[0]), arguments.tensor(self.node.output)
        if inner > 1:
            grid = Grid(outer, inner, knobs.lanes, target.dtype.itemsize)
            with grid.walk() as (plane, columns):
                for start, lanes in columns.blocks():
                    first = source + plane * count * inner + start
                    total = sum_vectors(first, lanes, inner, count, count)
                    (target + plane * inner + start).store(self._mean(total, count))
        else:
            grid = Grid(1, outer, 1, target.dtype.itemsize)
            with grid.walk() as (_, rows):
                for row, _ in rows.blocks():
                    total = _sum_row(source + row * count, count, self.isa.vector_bytes)
                    (target + row).store(self._mean(total, count))
        return Work(grid.tasks, 3 * self.node.inputs[0].type.nbytes / self.isa.vector_bytes)

    def _mean(self, total: Expr, count: int) -> Expr:
        layer, types = self.node.layer, self.node.types
        assert isinstance(layer, Mean)
        if types.output.dtype.kind == "f":
            return total / like(count, total)
        vector, dtype = VectorArithmetic(self.isa), types.output.dtype
        steps = vector.rescale(total - count * affine(types.inputs[0])[1], layer.multiplier(types))
        return vector.narrow(steps, affine(types.output)[1], *value_range(dtype), dtype)


def _sum_row(row: Pointer, length: int, lanes: int) -> Expr:
    dtype = sum_dtype(row)

    def values(start: Index, size: int) -> Expr:
        return cast((row + start).load(size), dtype)

    return reduce_row(operator.add, lambda size: filled(0, dtype, size), values, length, lanes)
