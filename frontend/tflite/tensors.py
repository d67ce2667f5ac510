"""The tensors of one TFLite subgraph: as the file declares them, and as they come to be."""

from __future__ import annotations

from armlet.base.tensors import Port, TensorType
from armlet.frontend.graph import Tensor
from armlet.frontend.layers.checks import require, require_support
from armlet.frontend.tflite import fields, storage


class Tensors:
    def __init__(self, data: bytes, model: fields.Model, subgraph: fields.Subgraph) -> None:
        self._data, self._model, self._stored = data, model, subgraph.tensors
        self._declared: dict[int, Port] = {}
        self._known: dict[int, Tensor | None] = {}

    def declared(self, index: int) -> Port:
        """As the file has it: the shape may be stale."""
        if index not in self._declared:
            name = self._stored[index].name or f"tensor_{index}"
            self._declared[index] = Port(name, storage.declared_type(name, self._stored[index]))
        return self._declared[index]

    def supported(self, index: int) -> Port:
        """`declared`, for a tensor that is to be computed with."""
        storage.require_supported(self._stored[index])
        require_support(not self._stored[index].is_variable, "state that is kept between runs")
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
        value = storage.read_constant(self._data, self._model, self._stored[index], port)
        return Tensor(port.name, port.type, value)
