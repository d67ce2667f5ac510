"""Pooling."""

from __future__ import annotations

from armlet.frontend.flatbuffer import integer
from armlet.frontend.graph import Tensor
from armlet.frontend.layers.pooling import AveragePool2D, MaxPool2D, Pool2D
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator
from armlet.frontend.tflite.operators.conventions import fused_activation, window


class PoolOptions(Options):
    member = 5
    padding = integer(0, "int8")
    stride_w = integer(1)
    stride_h = integer(2)
    width = integer(3)
    height = integer(4)
    activation = integer(5, "int8")


def pool(layer: type[Pool2D]) -> Operator:
    def translate(op: Operation) -> Tensor:
        options, x = op.options(PoolOptions), op.input(0)
        size = options.height, options.width
        sliding = window(options.padding, x, size, (options.stride_h, options.stride_w))
        return op.result(layer(size, sliding, fused_activation(options.activation)), x)

    return Operator(translate)


OPERATORS = {
    "AVERAGE_POOL_2D": pool(AveragePool2D),
    "MAX_POOL_2D": pool(MaxPool2D),
}
