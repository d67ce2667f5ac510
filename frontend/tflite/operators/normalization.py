from __future__ import annotations

from armlet.frontend.flatbuffer import real
from armlet.frontend.graph import Tensor
from armlet.frontend.layers.softmax import Softmax
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator


class SoftmaxOptions(Options):
    member = 9
    beta = real(0)


def softmax(op: Operation) -> Tensor:
    x = op.input(0)
    return op.result(Softmax(op.options(SoftmaxOptions).beta, len(x.type.shape) - 1), x)


OPERATORS = {"SOFTMAX": Operator(softmax)}
