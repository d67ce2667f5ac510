"""Convolutions and matrix products.

Some options say nothing that the tensors do not: the depth multiplier, the type of the bias, and
how dynamic-range kernels, which the layers refuse, would quantize their input.
"""

from __future__ import annotations

from armlet.frontend.flatbuffer import Vector, boolean, integer
from armlet.frontend.graph import Tensor
from armlet.frontend.layers import checks
from armlet.frontend.layers.convolution import Conv2D, Convolution, DepthwiseConv2D
from armlet.frontend.layers.matmul import BatchMatMul, FullyConnected
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator
from armlet.frontend.tflite.operators.conventions import fused_activation, window

_OPTIONAL_BIAS = range(2, 4)


class Conv2DOptions(Options):
    member = 1
    padding = integer(0, "int8")
    stride_w = integer(1)
    stride_h = integer(2)
    activation = integer(3, "int8")
    dilation_w = integer(4, default=1)
    dilation_h = integer(5, default=1)


class DepthwiseOptions(Conv2DOptions):
    member = 2
    activation = integer(4, "int8")
    dilation_w = integer(5, default=1)
    dilation_h = integer(6, default=1)


def convolution(layer: type[Convolution], kind: type[Conv2DOptions]) -> Operator:
    def translate(op: Operation) -> Tensor:
        options, weights = op.options(kind), op.input(1).type
        checks.require_rank(weights, 4, "filter")
        strides = options.stride_h, options.stride_w
        dilations = options.dilation_h, options.dilation_w
        sliding = window(options.padding, op.input(0), weights.shape[1:3], strides, dilations)
        return op.result(layer(sliding, fused_activation(options.activation)), *op.inputs)

    return Operator(translate, _OPTIONAL_BIAS)


class FullyConnectedOptions(Options):
    member = 8
    activation = integer(0, "int8")
    weights_format = integer(1, "int8")
    keep_num_dims = boolean(2)
    quant_spec = Vector(5, "uint8")


def fully_connected(op: Operation) -> Tensor:
    options = op.options(FullyConnectedOptions)
    checks.require_support(options.weights_format == 0, "a shuffled weights_format")
    checks.require_support(len(options.quant_spec) == 0, "the option quant_spec")
    layer = FullyConnected(fused_activation(options.activation), options.keep_num_dims)
    return op.result(layer, op.input(0), op.input(1), *op.inputs[2:])


class BatchMatMulOptions(Options):
    member = 101
    adj_x = boolean(0)
    adj_y = boolean(1)


def batch_matmul(op: Operation) -> Tensor:
    options = op.options(BatchMatMulOptions)
    return op.result(BatchMatMul(options.adj_x, options.adj_y), op.input(0), op.input(1))


OPERATORS = {
    "CONV_2D": convolution(Conv2D, Conv2DOptions),
    "DEPTHWISE_CONV_2D": convolution(DepthwiseConv2D, DepthwiseOptions),
    "FULLY_CONNECTED": Operator(fully_connected, _OPTIONAL_BIAS),
    "BATCH_MATMUL": Operator(batch_matmul, 2),
}
