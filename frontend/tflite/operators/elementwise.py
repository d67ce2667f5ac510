"""Arithmetic, functions of one value, and conversions."""

from __future__ import annotations

from armlet.base.tensors import TensorType
from armlet.frontend.flatbuffer import boolean, integer
from armlet.frontend.graph import Tensor
from armlet.frontend.layers import activation, binary, checks, conversion, unary
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator, direct
from armlet.frontend.tflite.operators.conventions import fused_activation


def arithmetic(layer: type[binary.Binary], options_member: int) -> Operator:
    """ADD and SUB have one more option, which applies only to int16; the layers refuse that."""

    class ArithmeticOptions(Options):
        member = options_member
        activation = integer(0, "int8")

    def translate(op: Operation) -> Tensor:
        clamp = fused_activation(op.options(ArithmeticOptions).activation)
        return op.result(layer(clamp), op.input(0), op.input(1))

    return Operator(translate, 2)


class GeluOptions(Options):
    member = 116
    approximate = boolean(0)


def gelu(op: Operation) -> Tensor:
    return op.result(unary.Gelu(op.options(GeluOptions).approximate), op.input(0))


def _per_channel(tensor: TensorType) -> bool:
    return tensor.quantization is not None and tensor.quantization.per_channel


def quantize(op: Operation) -> Tensor:
    x = op.input(0)
    if not checks.is_float(x.type):
        return op.result(conversion.Requantize(), x)
    if _per_channel(op.outputs[0].type):
        return op.result(conversion.QuantizePerChannel(), x)
    return op.result(conversion.Quantize(), x)


def dequantize(op: Operation) -> Tensor:
    x = op.input(0)
    if checks.is_float(x.type):  # float16 weights.
        checks.require_dtype(op.outputs[0].type, checks.FLOAT32, "output")
        return op.result(conversion.Cast(), x)
    if _per_channel(x.type):
        return op.result(conversion.DequantizePerChannel(), x)
    return op.result(conversion.Dequantize(), x)


OPERATORS = {
    "ADD": arithmetic(binary.Add, 11),
    "DIV": arithmetic(binary.Divide, 29),
    "MUL": arithmetic(binary.Multiply, 21),
    "SUB": arithmetic(binary.Subtract, 28),
    "FLOOR_DIV": direct(binary.FloorDivide(), 2),
    "MAXIMUM": direct(binary.Maximum(), 2),
    "MINIMUM": direct(binary.Minimum(), 2),
    "SQUARED_DIFFERENCE": direct(binary.SquaredDifference(), 2),
    "GELU": Operator(gelu),
    "HARD_SWISH": direct(unary.HardSwish()),
    "LOGISTIC": direct(unary.Logistic()),
    "RELU": direct(unary.Clip(activation.RELU)),
    "RELU6": direct(unary.Clip(activation.RELU6)),
    "RELU_0_TO_1": direct(unary.Clip(activation.Clamp(0.0, 1.0))),
    "RELU_N1_TO_1": direct(unary.Clip(activation.RELU_N1_TO_1)),
    "RSQRT": direct(unary.Rsqrt()),
    "SQRT": direct(unary.Sqrt()),
    "TANH": direct(unary.Tanh()),
    "CAST": direct(conversion.Cast()),
    "DEQUANTIZE": Operator(dequantize),
    "QUANTIZE": Operator(quantize),
}
