"""How a TFLite file stores one tensor: its type, its quantization and its contents."""

from __future__ import annotations

import numpy as np

from armlet.base.errors import ModelError
from armlet.base.tensors import Port, Quantization, Shape, TensorType
from armlet.frontend import limits
from armlet.frontend.flatbuffer import require_span
from armlet.frontend.layers.checks import require, require_support, value_range
from armlet.frontend.tflite import fields

_DTYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    8: "complex64",
    9: "int8",
    15: "uint32",
    16: "uint16",
    17: "int8",
    19: "int8",
}
_PACKED_BITS = {17: 4, 19: 2}
"""Types with several values in a byte, lowest bits first. Constants are unpacked to int8."""
_UNSUPPORTED_TYPES = {
    5: "string",
    10: "float64",
    11: "complex128",
    12: "uint64",
    13: "resource",
    14: "variant",
    18: "bfloat16",
    20: "uint4",
    21: "float8",
    22: "float8",
}


def declared_type(name: str, stored: fields.Tensor) -> TensorType:
    """The shape may be stale. A type that Armlet lacks shows as numpy's `object`."""
    require(len(stored.shape) <= 4 * limits.MAX_RANK, f"the shape of {name!r} is damaged")
    shape, dtype = tuple(stored.shape.tolist()), np.dtype(_DTYPES.get(stored.type, object))
    return TensorType(shape, dtype, _quantization(name, stored.quantization, shape, dtype))


def require_supported(stored: fields.Tensor) -> None:
    kind = _UNSUPPORTED_TYPES.get(stored.type, f"number {stored.type}")
    require_support(stored.type in _DTYPES, f"the tensor type {kind}")
    require_support(stored.sparsity is None, "a sparse tensor")
    require_support(not stored.external_buffer, "a tensor that is stored in another file")
    custom = stored.quantization is not None and stored.quantization.details_type
    require_support(not custom, "blockwise or custom quantization")


def read_constant(
    data: bytes, model: fields.Model, stored: fields.Tensor, port: Port
) -> np.ndarray:
    limits.check_tensor(port.name, port.type)
    bits = _PACKED_BITS.get(stored.type, 8 * port.dtype.itemsize)
    content, needed = _content(data, model, stored.buffer), -(-port.type.size * bits // 8)
    require(len(content) > 0 or needed == 0, f"{port.name!r} is read before it is written")
    require(
        len(content) >= needed,
        f"{port.name!r} is {port.type}, which needs {needed:,} bytes, but has {len(content):,}",
    )
    content = content[:needed] if bits >= 8 else _unpack(content[:needed], bits)[: port.type.size]
    value = content != 0 if port.dtype == np.bool_ else content.view(port.dtype)
    return np.require(value.reshape(port.shape), None, ["C", "A"])


def _unpack(content: np.ndarray, bits: int) -> np.ndarray:
    to_top = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (content[:, None] << to_top).view(np.int8).ravel() >> (8 - bits)


def _content(data: bytes, model: fields.Model, index: int) -> np.ndarray:
    buffer = model.buffers[index] if index else fields.Buffer()
    if buffer.offset <= 1:  # 1 is a placeholder.
        return buffer.data
    require_span(data, buffer.offset, buffer.size)
    return np.frombuffer(data, np.uint8, buffer.size, buffer.offset)


def _quantization(
    name: str, stored: fields.Quantization | None, shape: Shape, dtype: np.dtype
) -> Quantization | None:
    # Old converters leave a scale of zero, or parameters on floats; neither means anything.
    if stored is None or dtype.kind not in "iu" or not np.count_nonzero(stored.scales):
        return None
    scales, zero_points = stored.scales, stored.zero_points
    if not (np.isfinite(scales).all() and (scales >= 0).all()):
        raise ModelError(f"{name!r} has a scale that is negative or not finite")
    if len(zero_points) <= 1:
        zero_points = np.full(len(scales), zero_points.sum())
    lowest, highest = value_range(dtype)
    require(
        len(zero_points) == len(scales),
        f"{name!r} has {len(scales)} scales and {len(zero_points)} zero points",
    )
    require(
        lowest <= zero_points.min() and zero_points.max() <= highest,
        f"{name!r} has a zero point outside the range of {dtype}",
    )
    # Some converters give a bias the axis of its weights.
    axis = stored.axis if len(scales) > 1 and len(shape) > 1 else 0
    require(
        len(scales) == 1 or (0 <= axis < len(shape) and shape[axis] == len(scales)),
        f"{name!r} has {len(scales)} scales for axis {axis} of {list(shape)}",
    )
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)
