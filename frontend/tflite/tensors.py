"""The tensors of one TFLite subgraph: as the file declares them, and as they come to be."""

from __future__ import annotations

import numpy as np

from armlet.base.errors import ModelError
from armlet.base.tensors import Port, Quantization, Shape, TensorType
from armlet.frontend import limits
from armlet.frontend.flatbuffer import require_span
from armlet.frontend.graph import Tensor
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
    9: "int8",
    15: "uint32",
    16: "uint16",
}
_UNSUPPORTED_TYPES = {
    5: "string",
    8: "complex64",
    10: "float64",
    11: "complex128",
    12: "uint64",
    13: "resource",
    14: "variant",
    17: "int4",
    18: "bfloat16",
    19: "int2",
    20: "uint4",
    21: "float8",
    22: "float8",
}


class Tensors:
    def __init__(self, data: bytes, model: fields.Model, subgraph: fields.Subgraph) -> None:
        self._data, self._buffers, self._stored = data, model.buffers, subgraph.tensors
        self._declared: dict[int, Port] = {}
        self._known: dict[int, Tensor | None] = {}

    def declared(self, index: int) -> Port:
        """The shape may be stale. A type that Armlet lacks shows as numpy's `object`."""
        if index not in self._declared:
            stored = self._stored[index]
            name = stored.name or f"tensor_{index}"
            require(len(stored.shape) <= 4 * limits.MAX_RANK, f"the shape of {name!r} is damaged")
            shape, dtype = tuple(stored.shape.tolist()), np.dtype(_DTYPES.get(stored.type, object))
            quantization = _quantization(name, stored.quantization, shape, dtype)
            self._declared[index] = Port(name, TensorType(shape, dtype, quantization))
        return self._declared[index]

    def supported(self, index: int) -> Port:
        """`declared`, for a tensor that is to be computed with."""
        stored = self._stored[index]
        kind = _UNSUPPORTED_TYPES.get(stored.type, f"number {stored.type}")
        require_support(stored.type in _DTYPES, f"the tensor type {kind}")
        require_support(not stored.is_variable, "state that is kept between runs")
        require_support(stored.sparsity is None, "a sparse tensor")
        require_support(not stored.external_buffer, "a tensor that is stored in another file")
        custom = stored.quantization is not None and stored.quantization.details_type
        require_support(not custom, "blockwise or custom quantization")
        return self.declared(index)

    def free_axes(self, index: int) -> tuple[int, ...]:
        """Axes but the batch whose size is free, and stored as a placeholder of 1."""
        shape = self.declared(index).shape
        signature = self._stored[index].shape_signature[: len(shape)].tolist()
        return tuple(i for i, n in enumerate(signature) if i > 0 and n < 0 and shape[i] == 1)

    def define(self, index: int, tensor: Tensor | None) -> None:
        """None stands for an input that the caller omitted."""
        require(index not in self._known, f"{self.declared(index).name!r} is written twice")
        self._known[index] = tensor

    def get(self, index: int) -> Tensor | None:
        if index not in self._known:
            self._known[index] = self._constant(index)
        return self._known[index]

    def peek(self, index: int) -> Tensor | None:
        """`get`, for a tensor that is already known."""
        return self._known.get(index)

    def current_type(self, index: int) -> TensorType:
        """As inferred where it has been, and otherwise as declared."""
        return (self.peek(index) or self.declared(index)).type

    def _constant(self, index: int) -> Tensor:
        port = self.supported(index)
        limits.check_tensor(port.name, port.type)
        content, needed = self._content(self._stored[index].buffer), port.type.nbytes
        require(len(content) > 0 or needed == 0, f"{port.name!r} is read before it is written")
        require(
            len(content) >= needed,
            f"{port.name!r} is {port.type}, which needs {needed:,} bytes, but has {len(content):,}",
        )
        content = content[:needed]
        value = content != 0 if port.dtype == np.bool_ else content.view(port.dtype)
        return Tensor(port.name, port.type, np.require(value.reshape(port.shape), None, "CA"))

    def _content(self, index: int) -> np.ndarray:
        buffer = self._buffers[index] if index else fields.Buffer()
        if buffer.offset <= 1:  # 1 is a placeholder.
            return buffer.data
        require_span(self._data, buffer.offset, buffer.size)
        return np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)


def _quantization(
    name: str, stored: fields.Quantization | None, shape: Shape, dtype: np.dtype
) -> Quantization | None:
    # Old converters leave a scale of zero, or parameters on floats; neither means anything.
    if stored is None or dtype.kind not in "iu" or not stored.scales.any():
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
