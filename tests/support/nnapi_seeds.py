"""Small NNAPI models for the fuzzer to damage."""

import json

import numpy as np

from support import nnapi_control
from support.nnapi import fixed, given, output, single
from support.pytorch_files import Converted


def nnapi_seeds():
    """File names and contents."""
    models = {"if": nnapi_control.branch(), "while": nnapi_control.loop()}
    for dtype, quantization in (("float32", ()), ("uint8", (0.5, 3))):
        for operation, *inputs in _calls(dtype, quantization):
            models[f"{operation.lower()}_{dtype}"] = single(operation, *inputs)[0]
    x = np.ones((2, 6), np.float16)
    models["split"] = single("SPLIT", x, 1, 2, out=[output("float16")] * 2)[0]
    for name, model in models.items():
        yield f"{name}.json", json.dumps(model).encode()
    yield "converted.pt", _converted()


def _calls(dtype, quantization):
    x = given(np.ones((1, 4, 4, 2), dtype), *quantization)
    weights = fixed(np.ones((2, 3, 3, 2), dtype), *quantization)
    bias = fixed(np.ones(2, np.int32), 0.25) if quantization else fixed(np.ones(2, dtype))
    yield "ADD", x, x, 1
    yield "CONCATENATION", x, x, 3
    yield "CONV_2D", x, weights, bias, 1, 2, 2, 3, False, 1, 1
    yield "GATHER", x, 1, np.int32([0, 1])
    yield "MAX_POOL_2D", x, 0, 1, 0, 1, 2, 2, 2, 2, 0, True
    yield "MEAN", x, [1, 2], 1
    yield "RESIZE_BILINEAR", x, 1.5, 2.0, False
    yield "SPACE_TO_BATCH_ND", x, [2, 2], [[0, 2], [1, 1]]
    yield "STRIDED_SLICE", x, [0, 3, 0, 1], [1, 0, 4, 2], [1, -2, 1, 1], 0, 2, 8


def _converted():
    net, shape = Converted(), (1, 4, 4, 2)
    x, offsets = net.input(shape, channels_last=True), net.weight(np.float32([1, 2]))
    return net.output(net.apply("ADD", [x, offsets], [1], shape), channels_last=True).file()
