"""Knobs change speed, never results."""

import dataclasses
import random

import pytest

from armlet.lowering.cpu.kernels.batch_matmul import BatchMatMulTemplate
from armlet.lowering.cpu.kernels.convolution import ConvolutionTemplate
from armlet.lowering.cpu.kernels.depthwise import DepthwiseTemplate
from support.instruction_sets import check_network
from support.tflite_builder import Net


@pytest.mark.parametrize("target", ["cortex-a53", "cortex-a710", "x86-avx2"])
def test_random_knobs_give_the_same_results(target, tmp_path, monkeypatch):
    rng = random.Random(target)

    def randomized(template):
        defaults = template.default_knobs

        def knobs(self):
            chosen = {
                name: rng.random() < 0.5 if isinstance(value, bool) else rng.randint(1, 4)
                for name, value in dataclasses.asdict(defaults(self)).items()
            }
            return dataclasses.replace(defaults(self), **chosen)

        return knobs

    for template in (ConvolutionTemplate, DepthwiseTemplate, BatchMatMulTemplate):
        monkeypatch.setattr(template, "default_knobs", randomized(template))
    net, outputs = Net(seed=1), []
    for quantization in (("float32",), ("int8", 0.05, -7), ("uint8", 0.05, 99)):
        x = net.input((2, 7, 11, 21), *quantization)
        outputs += [net.conv(x, 19), net.conv(x, 37, 3, stride=2), net.depthwise(x)]
    x = net.input((2, 9, 9), "int8", 0.05, 4)
    outputs.append(net.op("BATCH_MATMUL", x, x, scale=1.0))
    check_network(net, outputs, target, tmp_path)
