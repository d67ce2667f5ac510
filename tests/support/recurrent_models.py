"""Recurrent operators with random weights, added to a `Net`.

A `kind` is "float", "int8" for dynamic range, "uint8" for its early form, or "integer".
"""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPTIONS = {
    "LSTM": "LSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
    "RNN": "RNNOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
    "SVDF": "SVDFOptions",
}
INPUT = (0.0213, 5)
OUTPUT = (0.0083, -6)


def add(net, operator, operands, outputs, activation="TANH", intermediates=(), **options):
    """Options carry the names of the schema's Python classes."""
    options["fusedActivationFunction"] = getattr(schema.ActivationFunctionType, activation)
    table = getattr(schema, f"{_OPTIONS[operator]}T")(**options)
    net.add_operator(operator, operands, outputs, table)
    net.graph.operators[-1].intermediates = [tensor.index for tensor in intermediates]
    return outputs


def variable(net, shape, dtype="float32", *quantization):
    value = net.tensor(shape, dtype, *quantization)
    net.graph.tensors[value.index].isVariable = True
    return value


def data(net, kind, shape):
    return net.input(shape, "int8", *INPUT) if kind == "integer" else net.input(shape)


def result(net, kind):
    return net.tensor((), "int8", *OUTPUT) if kind == "integer" else net.tensor((), "float32")


def weights(net, kind, *shape, dtype="int8"):
    real = net.random(shape, "float32") / np.float32(math.sqrt(math.prod(shape[1:])))
    if kind == "float":
        return net.constant(real)
    scale = np.abs(real).max() / np.iinfo(dtype).max
    stored = np.round(real / scale).astype(dtype)
    return net.constant(stored.view("uint8") if kind == "uint8" else stored, scale)


def bias(net, kind, count):
    if kind == "integer":
        return net.constant(net.random((count,), "int32") * np.int32(4), 1e-4)
    return weights(net, "float", count)


def _sequence(batch, depth, length, time_major):
    if length is None:
        return batch, depth
    return (length, batch, depth) if time_major else (batch, length, depth)


def _lstm_operands(net, kind, depth, cells, outputs, parts):
    """From the input weights to the projection's bias, and the gains."""

    def each(make, count=4, wanted=True):
        return [make() if wanted and (k or "cifg" not in parts) else None for k in range(count)]

    def vector(other_kind):
        if "coarse" in parts:  # So that rescaling the products often meets ties.
            return net.constant(net.random((cells,), "int8").astype("int16"), 0.011)
        if kind == "integer":
            return weights(net, kind, cells, dtype="int16")
        return weights(net, other_kind, cells)

    def recurrent():
        return vector("float") if "diagonal" in parts else weights(net, kind, cells, outputs)

    projects = "projection" in parts
    return [
        *each(lambda: weights(net, kind, cells, depth)),
        *each(recurrent),
        *each(lambda: vector(kind), 3, "peephole" in parts),
        *each(lambda: bias(net, kind, cells)),
        weights(net, kind, outputs, cells) if projects else None,
        bias(net, kind, outputs) if projects and "unbiased" not in parts else None,
    ], each(lambda: vector("float"), wanted="norm" in parts)


def lstm(net, kind, parts="", *, batch=2, length=None, cells=19, cell_bits=4, **options):
    """One step, unless there is a `length`. `parts` lists the optional parts, by name."""
    depth, hidden = 6, options.pop("hidden", (0.0079, 3))
    outputs = options.pop("outputs", 5) if "projection" in parts else cells
    x = data(net, kind, _sequence(batch, depth, length, options.get("timeMajor")))
    operands, gains = _lstm_operands(net, kind, depth, cells, outputs, parts)
    if kind == "integer":
        state = [
            variable(net, (batch, outputs), "int8", *OUTPUT),
            variable(net, (batch, cells), "int16", 2.0 ** (cell_bits - 15)),
        ]
        sums = [net.tensor((0,), "int16", net.rng.uniform(2e-4, 4e-4)) for _ in range(4)]
        options.setdefault("intermediates", [*sums, net.tensor((0,), "int8", *hidden)])
    else:
        state = [variable(net, (batch, width)) for width in (outputs, cells)]
    operator = "LSTM" if length is None else "UNIDIRECTIONAL_SEQUENCE_LSTM"
    operands = [x, *operands, *state, *([] if "short" in parts else gains)]
    (output,) = add(net, operator, operands, [result(net, kind)], **options)
    # The cell shows errors that the 8 bits of the output would round away.
    return [output, net.op("RESHAPE", state[1], [-1])]


def bidirectional_lstm(net, kind, parts="", *, batch=2, **options):
    """`parts` may also name "auxiliary" weights, or a "separate" input for the backward cell."""
    x, second = _two_inputs(net, batch, parts, options.setdefault("timeMajor", True))
    operands, state, auxiliary = [], [], []
    depth, cells, outputs = 6, 7, 5 if "projection" in parts else 7
    for _ in range(2):
        operands += _lstm_operands(net, kind, depth, cells, outputs, parts)[0]
        state += [variable(net, (batch, width)) for width in (outputs, cells)]
        for k in range(4):
            wanted = "auxiliary" in parts and (k or "cifg" not in parts)
            auxiliary.append(weights(net, kind, cells, second.shape[2]) if wanted else None)
    outputs = [result(net, kind) for _ in range(1 if options.get("mergeOutputs") else 2)]
    operands = [x, *operands, *state, second, *auxiliary]
    return add(net, "BIDIRECTIONAL_SEQUENCE_LSTM", operands, outputs, **options)


def _two_inputs(net, batch, parts, time_major):
    shape = _sequence(batch, 6, 3, time_major)
    x = net.input(shape)
    if "auxiliary" in parts:
        return x, net.input((*shape[:2], 4))
    return x, net.input(shape) if "separate" in parts else None


def basic_lstm(net, kind, *, batch=2, cells=19, stateful=False, **options):
    def state(*details):
        return variable(net, *details) if stateful else net.input(*details)

    depth, shape = 6, (batch, cells)
    options["kernelType"] = schema.LSTMKernelType.BASIC
    if kind == "float":
        byte = cell = sums = ("float32",)
        matrix = weights(net, kind, 4 * cells, depth + cells)
        offsets = bias(net, kind, 4 * cells)
    else:
        byte, cell, sums = ("uint8", 1 / 128, 128), ("int16", 2.0**-11), ("int16", 2.0**-12)
        matrix = net.constant(net.random((4 * cells, depth + cells), "uint8"), 0.0131, 121)
        offsets = net.constant(net.random((4 * cells,), "int32"), 0.0131 / 128)
    x = net.input((batch, depth), *byte)
    operands = [x, state(shape, *byte), matrix, offsets, state(shape, *cell)]
    outputs = [net.tensor((), *details) for details in (byte, cell, byte, sums)]
    return add(net, "LSTM", operands, outputs, **options)


def _rnn_operands(net, kind, batch, depth, units):
    matrices = [weights(net, kind, units, width) for width in (depth, units)]
    return [*matrices, bias(net, kind, units), variable(net, (batch, units))]


def rnn(net, kind, *, batch=2, length=None, **options):
    x = net.input(_sequence(batch, 6, length, options.get("timeMajor")))
    operator = "RNN" if length is None else "UNIDIRECTIONAL_SEQUENCE_RNN"
    operands = [x, *_rnn_operands(net, kind, batch, 6, 19)]
    return add(net, operator, operands, [result(net, kind)], **options)


def bidirectional_rnn(net, kind, parts="", *, batch=2, **options):
    x, second = _two_inputs(net, batch, parts, options.get("timeMajor"))
    forward = _rnn_operands(net, kind, batch, 6, 7)
    backward = _rnn_operands(net, kind, batch, 6, 9)
    auxiliary = [weights(net, kind, n, 4) if "auxiliary" in parts else None for n in (7, 9)]
    outputs = [result(net, kind) for _ in range(1 if options.get("mergeOutputs") else 2)]
    operands = [x, *forward, *backward, second, *auxiliary]
    return add(net, "BIDIRECTIONAL_SEQUENCE_RNN", operands, outputs, **options)


def svdf(net, kind, *, batch=2, filters=12, time=3, biased=True, state=("int16", 3e-4), **options):
    integer, shape = kind == "integer", (batch, filters * time)
    rank = options.setdefault("rank", 1)
    operands = [
        data(net, kind, (batch, 6)),
        weights(net, kind, filters, 6),
        weights(net, kind, filters, time, dtype=state[0] if integer else "int8"),
        bias(net, kind, filters // max(rank, 1)) if biased else None,
        variable(net, shape, *(state if integer else ())),
    ]
    output = net.tensor((), "int8", 0.031, -6) if integer else result(net, kind)
    options.setdefault("activation", "RELU")
    return [*add(net, "SVDF", operands, [output], **options), net.op("RESHAPE", operands[4], [-1])]
