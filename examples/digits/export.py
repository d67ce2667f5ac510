"""Quantizes the trained network as TensorFlow's converter would, and writes it as TFLite."""

from __future__ import annotations

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from network import CLASSES, Network

Operator = schema.BuiltinOperator
RELU = schema.ActivationFunctionType.RELU
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def export_int8(network: Network, calibration: np.ndarray) -> bytes:
    """Weights are symmetric and per channel; activations cover what `calibration` gives."""
    seen = network.forward(calibration)._asdict()
    writer = _Writer()

    def weighted(layer: str, source: int, operator: int, options: Any, axis: int = 0) -> int:
        weights = network.weights(layer)
        others = tuple(other for other in range(weights.ndim) if other != axis)
        steps = np.abs(weights).max(axis=others, keepdims=True) / 127
        bias_steps = steps.ravel() * writer.quantization(source)[0]
        stored_weights = np.round(weights / steps).astype(np.int8)
        stored_bias = np.round(network.bias(layer) / bias_steps).astype("<i4")
        inputs = [
            source,
            writer.constant(f"{layer}/weights", stored_weights, steps.ravel(), axis),
            writer.constant(f"{layer}/bias", stored_bias, bias_steps, 0),
        ]
        output = writer.activation(layer, seen[layer].shape[1:], *_covering(seen[layer]))
        return writer.operator(operator, options, inputs, output)

    image = writer.activation("image", calibration.shape[1:], 1 / 255, -128)
    window = {"padding": SAME, "strideH": 1, "strideW": 1, "fusedActivationFunction": RELU}
    x = weighted("convolution", image, Operator.CONV_2D, schema.Conv2DOptionsT(**window))
    options = schema.DepthwiseConv2DOptionsT(**window, depthMultiplier=1)
    x = weighted("depthwise", x, Operator.DEPTHWISE_CONV_2D, options, axis=3)
    x = weighted("pointwise", x, Operator.CONV_2D, schema.Conv2DOptionsT(**window))

    options = schema.Pool2DOptionsT(VALID, strideH=2, strideW=2, filterHeight=2, filterWidth=2)
    pooled = writer.activation("pooled", seen["pooled"].shape[1:], *writer.quantization(x))
    x = writer.operator(Operator.AVERAGE_POOL_2D, options, [x], pooled)
    x = weighted("logits", x, Operator.FULLY_CONNECTED, schema.FullyConnectedOptionsT())

    probabilities = writer.activation("probabilities", (CLASSES,), 1 / 256, -128)
    writer.operator(Operator.SOFTMAX, schema.SoftmaxOptionsT(beta=1.0), [x], probabilities)
    return writer.finish(image, probabilities)


def _covering(values: np.ndarray) -> tuple[float, int]:
    """The scale and zero point with which int8 spans the values and holds zero exactly."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = (high - low) / 255
    return scale, round(-128 - low / scale)


class _Writer:
    """Collects a TFLite model of one subgraph. Tensors are known by their index."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[int] = []
        self.buffers = [schema.BufferT()]  # The format reserves buffer 0 for "no data".

    def activation(self, name: str, shape: tuple[int, ...], scale: float, zero_point: int) -> int:
        quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
        return self._tensor(name, (1, *shape), schema.TensorType.INT8, 0, quantization)

    def constant(self, name: str, value: np.ndarray, scales: np.ndarray, axis: int) -> int:
        quantization = schema.QuantizationParametersT(
            scale=scales.tolist(), zeroPoint=[0] * len(scales), quantizedDimension=axis
        )
        self.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        kind = getattr(schema.TensorType, value.dtype.name.upper())
        return self._tensor(name, value.shape, kind, len(self.buffers) - 1, quantization)

    def quantization(self, tensor: int) -> tuple[float, int]:
        parameters = self.tensors[tensor].quantization
        return parameters.scale[0], parameters.zeroPoint[0]

    def operator(self, code: int, options: Any, inputs: list[int], output: int) -> int:
        if code not in self.codes:
            self.codes.append(code)
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.operators.append(
            schema.OperatorT(self.codes.index(code), inputs, [output], options_type, options)
        )
        return output

    def finish(self, model_input: int, model_output: int) -> bytes:
        model = schema.ModelT(
            version=3,
            description="Armlet's digit classifier",
            operatorCodes=[
                schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
                for code in self.codes
            ],
            subgraphs=[
                schema.SubGraphT(self.tensors, [model_input], [model_output], self.operators)
            ],
            buffers=self.buffers,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _tensor(
        self, name: str, shape: tuple[int, ...], kind: int, buffer: int, quantization: Any
    ) -> int:
        self.tensors.append(schema.TensorT(list(shape), kind, buffer, name, quantization))
        return len(self.tensors) - 1
