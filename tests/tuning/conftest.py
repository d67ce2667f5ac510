"""A template whose candidates are known to be fast, slow or broken."""

import dataclasses

import numpy as np
import pytest
from tvm import tirx

from armlet.ir.graph import Tensor
from armlet.lowering import pipeline
from armlet.lowering.groups import written
from armlet.lowering.kernels.common.template import Knobs, Template
from armlet.lowering.kernels.cpu.plain import plain_kernel
from support.tflite_builder import Net


class Mode(Knobs):
    mode: str


class Rigged(Template):
    """The plain kernel is `slow`, and the real template's, many times quicker, is `fast`."""

    name = "rigged"

    def __init__(self, real, modes):
        super().__init__(real.group, real.target)
        self.real, self.modes = real, modes

    def default_knobs(self):
        return Mode(self.modes[0])

    def space(self):
        return {"mode": self.modes}

    def build(self, knobs):
        if knobs.mode.startswith("slow"):
            return plain_kernel(self.group)
        kernel = self.real.build(self.real.default_knobs())
        source, result = self.group.head.inputs[0], self.group.output
        match knobs.mode:
            case "raises":
                raise ZeroDivisionError("a fault in the template")
            case "hangs":
                forever = tirx.While(tirx.const(True), tirx.Evaluate(0))
                function = tirx.PrimFunc(written(kernel.function).params, forever)
                return dataclasses.replace(kernel, function=function)
            case "crashes":  # Inputs are read-only.
                swapped = {result: source}
            case "wrong":
                constants = (x for x in kernel.arguments if x.value is not None)
                weights = max(constants, key=lambda x: x.type.nbytes)
                swapped = {weights: Tensor("wrong", weights.type, np.roll(weights.value, 1))}
            case _:
                swapped = {}
        arguments = tuple(swapped.get(x, x) for x in kernel.arguments)
        return dataclasses.replace(kernel, arguments=arguments, description=knobs.mode)


@pytest.fixture
def rig(monkeypatch):
    """Gives every layer these modes, of which the first is the default."""
    real = pipeline.template_for

    def rig(*modes):
        monkeypatch.setattr(pipeline, "template_for", lambda *x: Rigged(real(*x), list(modes)))

    return rig


@pytest.fixture(scope="session")
def model():
    """One convolution."""
    net = Net(seed=1)
    return net.build(net.conv(net.input((1, 16, 16, 32), "int8", 0.05, 3), 32))


@pytest.fixture
def records(tmp_path):
    return tmp_path / "folder" / "net.tuning"
