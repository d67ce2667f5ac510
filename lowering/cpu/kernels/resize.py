"""Bilinear resizing, a vector of channels at a time."""

from __future__ import annotations

from dataclasses import dataclass

from armlet.frontend.graph import Node
from armlet.frontend.layers.resize import ResizeBilinear
from armlet.lowering.cpu.arithmetic import VectorArithmetic
from armlet.lowering.cpu.builder import divide, index, loop, tiles
from armlet.lowering.cpu.tasks import Grid
from armlet.lowering.cpu.template import Arguments, Knobs, Template, Work
from armlet.lowering.cpu.vectors import splat


@dataclass(frozen=True)
class ResizeKnobs(Knobs):
    channels: int
    """In one trip of the loop."""


class ResizeTemplate(Template[ResizeKnobs]):
    name = "resize"

    @classmethod
    def declines(cls, node: Node) -> str | None:
        return None

    def default_knobs(self) -> ResizeKnobs:
        return ResizeKnobs(2 * self.isa.lanes)

    def emit(self, knobs: ResizeKnobs, arguments: Arguments) -> Work:
        layer, types, math = self.node.layer, self.node.types, VectorArithmetic(self.isa)
        assert isinstance(layer, ResizeBilinear)
        (batch, height, width, channels), (rows, columns) = types.inputs[0].shape, layer.size
        source, target = arguments.tensor(self.node.inputs[0]), arguments.tensor(self.node.output)
        row_samples, column_samples = (
            [arguments.constant(array) for array in layer.samples(types, axis)] for axis in (1, 2)
        )
        grid = Grid(batch * rows, columns, 1, channels * target.dtype.itemsize)

        with grid.walk() as (line, pixels):
            image, y = divide(line, rows)
            *ys, y_weight = ((samples + y).load() for samples in row_samples)
            lines = [source + (index(at) + image * height) * (width * channels) for at in ys]
            with loop(pixels.start, pixels.clipped_stop) as x:
                *xs, x_weight = ((samples + x).load() for samples in column_samples)
                corners = [start + index(at) * channels for start in lines for at in xs]
                for channel, lanes in tiles(channels, knobs.channels):
                    values = [(corner + channel).load(lanes) for corner in corners]
                    weights = splat(y_weight, lanes), splat(x_weight, lanes)
                    blended = layer.blend(math, types, *values, *weights)
                    (target + (line * columns + x) * channels + channel).store(blended)

        return Work(grid.tasks, types.output.size * 16 / self.isa.lanes)
