"""Writes small TFLite files for tests.

    net = Net(seed=1)
    x = net.input((1, 9, 9, 3), "int8", scale=0.02, zero_point=-3)
    y = net.conv(x, 8, size=3, stride=2, activation="RELU")
    y = net.op("ADD", y, y, scale=0.1, zero_point=5, fused_activation_function="RELU6")
    expected = reference_outputs(net.build(y), net.random_inputs())

Options carry the schema's names, in snake case, and enumerations go by name. An output's shape need
not be given, because Armlet and LiteRT both infer it.
"""

import math
import re
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "MAX_POOL_2D": "Pool2D",
    "MEAN": "Reducer",
}
_ENUMERATIONS = {
    "fused_activation_function": schema.ActivationFunctionType,
    "out_type": schema.TensorType,
    "output_type": schema.TensorType,
    "padding": schema.Padding,
}
_INHERIT = object()


@dataclass(frozen=True)
class Value:
    """A tensor of a `Net`."""

    index: int
    shape: tuple
    dtype: np.dtype
    scale: object
    zero_point: int


class Net:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.inputs = []
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )

    # Tensors.

    def tensor(self, shape, dtype, scale=None, zero_point=0, *, axis=0, name=None):
        """`scale` is None, a number, or one for each index along `axis`."""
        index, dtype = len(self.graph.tensors), np.dtype(dtype)
        kind = getattr(schema.TensorType, dtype.name.upper())
        stored = schema.TensorT(shape=list(shape), type=kind, name=name or f"t{index}")
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32)
            stored.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=np.full(len(scales), zero_point, np.int64),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(stored)
        return Value(index, tuple(shape), dtype, scale, zero_point)

    def input(self, shape, dtype="float32", scale=None, zero_point=0, **details):
        self.inputs.append(self.tensor(shape, dtype, scale, zero_point, **details))
        return self.inputs[-1]

    def constant(self, array, scale=None, zero_point=0, **details):
        """Python's integers become int32, and its floats float32."""
        if not isinstance(array, np.ndarray | np.generic):
            array = np.array(array)
            array = array.astype(np.float32 if array.dtype.kind == "f" and array.size else np.int32)
        value = self.tensor(array.shape, array.dtype, scale, zero_point, **details)
        self.graph.tensors[value.index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(array.tobytes(), np.uint8)))
        return value

    def random(self, shape, dtype):
        """Normal floats, 8-bit integers over their whole range, and wider ones up to 1,000."""
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.rng.standard_normal(shape), dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        limits = np.iinfo(dtype)
        lowest, highest = max(limits.min, -1000), min(limits.max, 1000)
        return np.asarray(self.rng.integers(lowest, highest, shape, endpoint=True), dtype)

    def random_inputs(self):
        return [self.random(value.shape, value.dtype) for value in self.inputs]

    # Operators.

    def op(
        self,
        operator,
        *operands,
        dtype=None,
        scale=_INHERIT,
        zero_point=_INHERIT,
        shape=(),
        outputs=None,
        name=None,
        **options,
    ):
        """Add a builtin operator, and return its output, or a list if `outputs` counts them.

        An operand is a `Value`, None for one left out, or anything that `constant` takes. Outputs
        have the type of the first `Value`, and its quantization too unless `dtype` is given.
        """
        like = next(operand for operand in operands if isinstance(operand, Value))
        operands = [x if isinstance(x, Value | None) else self.constant(x) for x in operands]
        if scale is _INHERIT:
            scale = None if dtype else like.scale
        if zero_point is _INHERIT:
            zero_point = 0 if dtype else like.zero_point
        results = [
            self.tensor(shape, dtype or like.dtype, scale, zero_point, name=name)
            for _ in range(outputs or 1)
        ]
        self.add_operator(operator, operands, results, _options(operator, options))
        return results if outputs else results[0]

    def add_operator(self, operator, operands, outputs, options=None):
        """Add any operator, `CUSTOM:name` too, and return its outputs: `Value`s, or their dtypes.

        `options` is a table of the schema, or a custom operator's bytes.
        """
        results = [x if isinstance(x, Value) else self.tensor((), x) for x in outputs]
        stored = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes),
            inputs=[-1 if operand is None else operand.index for operand in operands],
            outputs=[result.index for result in results],
        )
        builtin, _, custom = operator.partition(":")
        code = getattr(schema.BuiltinOperator, builtin)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), custom or None, builtinCode=code)
        )
        self.graph.operators.append(stored)
        if options is not None:
            self.set_options(options)
        return results

    def set_options(self, options):
        """Of the last operator, as `add_operator` takes them."""
        stored, name = self.graph.operators[-1], type(options).__name__.removesuffix("T")
        if isinstance(options, bytes | bytearray):
            stored.customOptions = np.frombuffer(options, np.uint8)
        elif member := getattr(schema.BuiltinOptions, name, None):
            stored.builtinOptionsType, stored.builtinOptions = member, options
        else:
            stored.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
            stored.builtinOptions2 = options

    def conv(self, x, channels, size=1, *, groups=1, **settings):
        """A convolution with random weights. See `_windowed` and `_weighted` for settings."""
        weights = (channels, *_pair(size), x.shape[3] // groups)
        return self._windowed("CONV_2D", x, weights, 0, **settings)

    def depthwise(self, x, size=3, *, multiplier=1, **settings):
        weights = (1, *_pair(size), x.shape[3] * multiplier)
        settings["depth_multiplier"] = multiplier
        return self._windowed("DEPTHWISE_CONV_2D", x, weights, 3, **settings)

    def dense(self, x, channels, *, keep_dims=False, **settings):
        rows = x.shape[:-1] if keep_dims else (math.prod(x.shape[:-1]),)
        settings |= {"shape": (*rows, channels), "keep_num_dims": keep_dims}
        return self._weighted("FULLY_CONNECTED", x, (channels, x.shape[-1]), 0, **settings)

    def pool(self, kind, x, size, *, stride=1, padding="SAME", activation="NONE"):
        """`kind` is MAX or AVERAGE."""
        (height, width), (stride_h, stride_w) = _pair(size), _pair(stride)
        return self.op(
            f"{kind}_POOL_2D",
            x,
            shape=(x.shape[0], *_slide(x, size, stride, 1, padding), x.shape[3]),
            filter_height=height,
            filter_width=width,
            stride_h=stride_h,
            stride_w=stride_w,
            padding=padding,
            fused_activation_function=activation,
        )

    def _windowed(self, operator, x, weights, axis, stride=1, dilation=1, padding="SAME", **rest):
        extents = _slide(x, weights[1:3], stride, dilation, padding)
        rest |= {"shape": (x.shape[0], *extents, weights[axis]), "padding": padding}
        rest["stride_h"], rest["stride_w"] = _pair(stride)
        rest["dilation_h_factor"], rest["dilation_w_factor"] = _pair(dilation)
        return self._weighted(operator, x, weights, axis, **rest)

    def _weighted(
        self, operator, x, weights, axis, activation="NONE", bias=True, per_channel=True, **rest
    ):
        """Unless `scale` is given, it follows the spread of the sums, so that few saturate."""
        channels = weights[axis]
        spread = math.sqrt(math.prod(weights) / channels)
        values = self.random(weights, x.dtype)
        if x.dtype.kind == "f":
            operands = [values / np.float32(spread), self.random((channels,), x.dtype)]
        else:
            signed = x.dtype == np.int8
            scales = self.rng.uniform(0.5, 1, channels if signed and per_channel else 1)
            scales = (scales / 74 / spread).astype(np.float32)  # 74: the deviation of a byte.
            if signed:
                values, zero_point = np.maximum(values, -127), 0
            else:
                zero_point = int(self.rng.integers(112, 144))
            operands = [
                self.constant(values, scales, zero_point, axis=axis if len(scales) > 1 else 0),
                self.constant(self.random((channels,), "int32"), scales * np.float32(x.scale)),
            ]
            rest.setdefault("scale", 2 * x.scale)
            rest.setdefault("zero_point", int(self.rng.integers(-20, 20)) + (0 if signed else 128))
        operands = operands if bias else operands[:1]
        return self.op(operator, x, *operands, fused_activation_function=activation, **rest)

    # The file.

    def signature(self, key, inputs, outputs):
        """`inputs` and `outputs` map names to values."""

        def named(values):
            return [schema.TensorMapT(name=k, tensorIndex=v.index) for k, v in values.items()]

        signature = schema.SignatureDefT(named(inputs), named(outputs), key)
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def build(self, *outputs):
        self.graph.inputs = [value.index for value in self.inputs]
        self.graph.outputs = [value.index for value in outputs]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def _pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def _slide(x, size, stride, dilation, padding):
    """The height and width of the output."""
    axes = zip(x.shape[1:3], _pair(size), _pair(stride), _pair(dilation), strict=True)
    return [
        (extent - 1 - (padding == "VALID") * (taps - 1) * gap) // step + 1
        for extent, taps, step, gap in axes
    ]


def _options(operator, given):
    """The table that is named after the operator, if there is one."""
    name = _OPTIONS.get(operator, operator.title().replace("_", "")) + "Options"
    if not given and not hasattr(schema.BuiltinOptions, name):
        return None
    options = getattr(schema, f"{name}T")()
    for key, value in given.items():
        field = re.sub("_(.)", lambda match: match[1].upper(), key)
        assert hasattr(options, field), f"{operator} has no option {key}"
        setattr(
            options, field, getattr(_ENUMERATIONS[key], value) if isinstance(value, str) else value
        )
    return options
