"""The gathers: for each lookup, a box of the data is copied in runs that are as long as can be."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from armlet.base.tensors import Shape
from armlet.ir.bodies import positions
from armlet.ir.bodies.statements import Variable, let, when
from armlet.ir.graph import Node
from armlet.ir.layers.movement.gather import Gather, GatherNd, GatherWindows
from armlet.lowering.fused_layers import GatherPanels
from armlet.lowering.kernels.common.indices import Index, divide, index, loop, unravel
from armlet.lowering.kernels.common.memory import Arguments, Pointer
from armlet.lowering.kernels.common.shapes import dense_strides
from armlet.lowering.kernels.common.template import Knobs
from armlet.lowering.kernels.common.vectors import (
    Expr,
    cast,
    concatenate,
    lanes_of,
    like,
    part,
    splat,
    view,
)
from armlet.lowering.kernels.cpu import staging
from armlet.lowering.kernels.cpu.builder import task_range, tiles
from armlet.lowering.kernels.cpu.tasks import Grid
from armlet.lowering.kernels.cpu.template import CpuTemplate, Work
from armlet.lowering.panels import LIFT, OCTET, VECTORS, WORD
from armlet.lowering.targets import Target


class _Boxes(NamedTuple):
    """The data is planes of `shape`. A lookup holds, for each of `axes`, where its box starts."""

    shape: Shape
    axes: tuple[int, ...]
    box: Shape
    batches: int = 1
    """Each has its own lookups, and an equal share of the planes."""

    @classmethod
    def of(cls, node: Node) -> _Boxes:
        layer, (data, indices) = node.layer, (tensor.type.shape for tensor in node.inputs)
        if isinstance(layer, GatherWindows):
            return cls(data, layer.axes, layer.window)
        if isinstance(layer, GatherNd):
            depth = indices[-1]
            return cls(data, tuple(range(depth)), (1,) * depth + data[depth:])
        assert isinstance(layer, Gather)
        shape = data[layer.axis :]
        return cls(shape, (0,), (1, *shape[1:]), math.prod(data[: layer.batch_axes]))

    @property
    def corners(self) -> list[range]:
        return [range(self.shape[axis] - self.box[axis] + 1) for axis in self.axes]


class GatherKnobs(Knobs):
    pass


class GatherTemplate(CpuTemplate[GatherKnobs]):
    name = "gather"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        is_empty = not all(tensor.type.size for tensor in (*node.inputs, node.output))
        return "a tensor is empty" if is_empty else None

    def default_knobs(self) -> GatherKnobs:
        return GatherKnobs()

    def emit(self, knobs: GatherKnobs, arguments: Arguments) -> Work:
        (data, indices), output, boxes = self.node.inputs, self.node.output, _Boxes.of(self.node)
        bits = np.dtype(f"uint{8 * output.type.dtype.itemsize}")
        lookups, strides = arguments.tensor(indices), dense_strides(boxes.shape)
        # The data may be its own indices, and a tensor has one pointer.
        source = arguments.stored(data, bits)
        target = arguments.stored(output, source.dtype)
        plane_size, box_size, depth = math.prod(boxes.shape), math.prod(boxes.box), len(boxes.axes)
        planes, count = data.type.size // plane_size, indices.type.size // depth // boxes.batches
        cut = max((k for k, size in enumerate(boxes.box) if size < boxes.shape[k]), default=0)
        run = math.prod(boxes.box[cut:])

        if self.fault_flag:
            self._check(lookups, boxes, arguments.tensor(self.fault_flag))
        grid = Grid(planes, count, 1, box_size * bits.itemsize)
        with grid.walk() as (plane, span), loop(span.start, span.clipped_stop) as number:
            batch, _ = divide(plane, planes // boxes.batches)
            lookup, corner = lookups + (batch * count + number) * depth, source + plane * plane_size
            for k, (axis, allowed) in enumerate(zip(boxes.axes, boxes.corners, strict=True)):
                corner += index(positions.nearest((lookup + k).load(), allowed)) * strides[axis]
            with loop(0, box_size // run) as row:
                offsets = zip(unravel(row, boxes.box[:cut]), strides, strict=False)
                start = corner + sum(at * stride for at, stride in offsets)
                end = target + (plane * count + number) * box_size + row * run
                staging.copy(self.isa, end, start, run)
        return Work(grid.tasks, output.type.size // run * 8 + output.type.nbytes / 4)

    def _check(self, lookups: Pointer, boxes: _Boxes, flag: Pointer) -> None:
        """The call that has the first task looks at all the indices."""
        depth = len(boxes.axes)
        with when(task_range()[0] < 1):
            faults = Variable(0)
            with loop(0, self.node.inputs[1].type.size, depth) as first:
                for k, allowed in enumerate(boxes.corners):
                    is_outside = let(positions.is_outside((lookups + first + k).load(), allowed))
                    faults.value |= cast(is_outside, "int32")
            flag.store(faults.value)


class PanelGatherTemplate(GatherTemplate):
    """A row has a word or an element in each line of its panel."""

    def method(self, knobs: GatherKnobs) -> str:
        return "panels"

    def emit(self, knobs: GatherKnobs, arguments: Arguments) -> Work:
        (table, indices), layer, boxes = self.node.inputs, self.node.layer, _Boxes.of(self.node)
        assert isinstance(layer, GatherPanels)
        panels, length = layer.panels, table.type.shape[1]
        bits = np.dtype(f"uint{8 * panels.dtype.itemsize}")
        source = arguments.constant(panels.pack(table.constant).view(bits))
        lookups, target = arguments.tensor(indices), arguments.stored(self.node.output, bits)
        each = WORD if panels.in_words else 1
        if self.fault_flag:
            self._check(lookups, boxes, arguments.tensor(self.fault_flag))
        with loop(*task_range()) as number:
            row = index(positions.nearest((lookups + number).load(), boxes.corners[0]))
            panel, place = divide(row, panels.width)
            if panels.in_nibbles:
                vector, lane = divide(place, panels.width // VECTORS)
                pair, is_high = divide(vector, 2)
                place = pair * (panels.width // VECTORS) + lane
            first = source + panel * panels.size + place * each
            for start, size in tiles(length, 2 * OCTET):
                steps = range(0, size, each)
                value = concatenate(
                    [(first + (start + k) * panels.pitch).load(each) for k in steps]
                )
                value = _nibbles(value, is_high) if panels.in_nibbles else value
                (target + number * length + start).store(part(value, 0, size))
        return Work(indices.type.size, self.node.output.type.size)


def _nibbles(both: Expr, is_high: Index) -> Expr:
    """One of each byte, as a signed byte."""
    shift = splat(cast(4 - 4 * index(is_high), "uint8"), lanes_of(both))
    raised = let(view((both ^ like(LIFT, both)) << shift, "int8"))
    return view(raised >> like(4, raised), "uint8")
