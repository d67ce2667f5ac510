"""Assembles a graph from what a reader finds: checks layers, infers shapes and folds constants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armlet.base.errors import UnsupportedError
from armlet.base.tensors import Port
from armlet.frontend import limits
from armlet.frontend.evaluate import evaluate
from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.layer import Layer, LayerTypes


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self.multiply_adds = 0
        """Of the layers so far that were not folded."""

    def add(
        self, name: str, layer: Layer, inputs: Sequence[Tensor], declared: Sequence[Port]
    ) -> list[Tensor]:
        """The layer's outputs. `declared` gives their names, dtypes and quantization."""
        unshaped = tuple(replace(port.type, shape=()) for port in declared)
        shapes = layer.infer(LayerTypes(tuple(tensor.type for tensor in inputs), unshaped))
        outputs = [
            Tensor(port.name, replace(port.type, shape=shape))
            for port, shape in zip(declared, shapes, strict=True)
        ]
        for tensor in outputs:
            limits.check_tensor(tensor.name, tensor.type)
        node = Node(name, layer, list(inputs), outputs)

        values = _fold(node)
        if values is None:
            self._nodes.append(node)
            self.multiply_adds += layer.multiply_adds(node.types)
        else:
            for tensor, value in zip(outputs, values, strict=True):
                tensor.value = value
        return outputs

    def finish(self, inputs: list[Tensor], outputs: list[Tensor]) -> Graph:
        """The graph, without the nodes that no output depends on."""
        needed, live = set(outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                live.append(node)
        return Graph(inputs, outputs, live[::-1])


def _fold(node: Node) -> list[np.ndarray] | None:
    """The node's outputs, if they are known now. Empty tensors end here: TVM cannot take them."""
    types = node.types
    if all(tensor.size == 0 for tensor in types.outputs):
        return [np.empty(tensor.shape, tensor.dtype) for tensor in types.outputs]
    if any(tensor.size == 0 for tensor in types.inputs):
        raise UnsupportedError("an input with no elements is not supported")

    arrays = [tensor.value for tensor in node.inputs if tensor.value is not None]
    if len(arrays) < len(node.inputs):
        return None
    grows = sum(x.size for x in types.outputs) > sum(x.size for x in types.inputs)
    if grows and sum(x.nbytes for x in types.outputs) > limits.MAX_FOLDED_BYTES:
        return None
    return evaluate(node.layer, types, arrays)
