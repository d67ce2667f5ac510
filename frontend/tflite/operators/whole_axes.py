"""Reductions and softmax."""

from __future__ import annotations

from armlet.frontend.flatbuffer import boolean, real
from armlet.frontend.graph import Tensor
from armlet.frontend.layers.reduction import ArgExtreme, ArgMax, ArgMin, Mean
from armlet.frontend.layers.softmax import Softmax
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator, resolve_axis


class ReducerOptions(Options):
    member = 27
    keep_dims = boolean(0)


def mean(op: Operation) -> Tensor:
    x = op.input(0)
    axes = {resolve_axis(axis, len(x.type.shape)) for axis in op.integers(1, "axes")}
    return op.result(Mean(tuple(sorted(axes)), op.options(ReducerOptions).keep_dims), x)


def arg_extreme(layer: type[ArgExtreme]) -> Operator:
    """The one option repeats the output's type."""

    def translate(op: Operation) -> Tensor:
        x = op.input(0)
        return op.result(layer(resolve_axis(op.integer(1, "axis"), len(x.type.shape))), x)

    return Operator(translate, 2)


class SoftmaxOptions(Options):
    member = 9
    beta = real(0)


def softmax(op: Operation) -> Tensor:
    x = op.input(0)
    return op.result(Softmax(op.options(SoftmaxOptions).beta, len(x.type.shape) - 1), x)


OPERATORS = {
    "ARG_MAX": arg_extreme(ArgMax),
    "ARG_MIN": arg_extreme(ArgMin),
    "MEAN": Operator(mean, 2),
    "SOFTMAX": Operator(softmax),
}
