"""Assembles a graph from what a reader finds: checks layers, infers shapes and folds constants."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from armlet.base.errors import UnsupportedError
from armlet.base.tensors import Port, TensorType
from armlet.frontend import control_flow, limits
from armlet.frontend.evaluate import evaluate
from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.checks import require, require_support
from armlet.frontend.layers.control import Control
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.movement import Reshape
from armlet.frontend.scope import Scope, Variable


class GraphBuilder:
    def __init__(self) -> None:
        self.scope = Scope(repeats=True)
        """Where layers are being added."""
        self.multiply_adds = 0
        """Of the layers so far that were not folded. A loop of unknown length counts once."""
        self._folded: dict[object, tuple[Tensor, ...]] = {}
        """So that a subgraph that is added many times holds its weights once."""

    def add(
        self, name: str, layer: Layer, inputs: Sequence[Tensor], declared: Sequence[Port]
    ) -> list[Tensor]:
        """The layer's outputs. `declared` gives their names, dtypes and quantization."""
        unshaped = tuple(replace(port.type, shape=()) for port in declared)
        key = layer, tuple(inputs), unshaped
        if key in self._folded:
            return list(self._folded[key])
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
            self.scope.nodes.append(node)
            self.multiply_adds += layer.multiply_adds(node.types)
        else:
            for tensor, value in zip(outputs, values, strict=True):
                tensor.value = value
            self._folded[key] = tuple(outputs)
        return outputs

    def retype(self, name: str, tensor: Tensor, like: TensorType) -> Tensor:
        """The same stored values, under the quantization of `like`."""
        require(
            tensor.type.dtype == like.dtype, f"{name!r} is {like.dtype}, but gets {tensor.type}"
        )
        if tensor.type.quantization == like.quantization:
            return tensor
        return self.add(name, Reshape(tensor.type.shape), [tensor], [Port(name, like)])[0]

    def read(self, variable: Variable) -> Tensor:
        return self.scope.read(variable)

    def write(self, variable: Variable, tensor: Tensor) -> None:
        require_support(
            tensor.type.shape == variable.type.shape,
            f"changing the variable {variable.name!r} from {variable.type} to {tensor.type}",
        )
        tensor = self.retype(variable.name, tensor, variable.type)
        if tensor.type.size:
            self.scope.written[variable] = tensor

    def scan(
        self,
        name: str,
        cell: control_flow.Cell,
        sequences: Sequence[Tensor],
        carried: Sequence[Tensor],
        reverse: bool = False,
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The cell's outputs for each index of the sequences' first axis, and what it carries last.

        The cell adds layers through this builder, and may use any earlier tensor. It stands for
        every step however often it is called, and must not change the carried tensors' types.
        """
        return control_flow.scan(self, name, cell, sequences, carried, reverse)

    def switch(self, name: str, selector: Tensor, arms: Sequence[control_flow.Arm]) -> list[Tensor]:
        """The results of the arm that a bool or an int32 numbers, or else of the last arm."""
        return control_flow.switch(self, name, selector, arms)

    def loop(
        self,
        name: str,
        proceed: Tensor,
        turn: control_flow.Turn,
        carried: Sequence[Tensor],
        fixed: Collection[int] = (),
    ) -> list[Tensor]:
        """What the last turn carries. The bool `proceed` says whether there is a first.

        `fixed` has positions in `carried` that turns only pass on. It saves finding that out.
        """
        return control_flow.loop(self, name, proceed, turn, carried, fixed)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = outer

    def finish(self, inputs: list[Tensor], outputs: list[Tensor]) -> Graph:
        """The graph, without the nodes and the variables that no run's outputs depend on."""
        scope, updates = self.scope, {}
        for variable, entry in scope.entries.items():
            if scope.read(variable) is entry:
                entry.value = variable.initial
            else:
                updates[entry] = scope.read(variable)
        nodes, given = scope.dependencies(outputs, updates)
        kept = updates.keys() & given
        state = {entry: variable for variable, entry in scope.entries.items() if entry in kept}
        return Graph(
            [*inputs, *state],
            [*outputs, *(updates[entry] for entry in state)],
            nodes,
            [variable.initial for variable in state.values()],
        )


def _fold(node: Node) -> list[np.ndarray] | None:
    """The node's outputs, if they are known now. Empty tensors end here: TVM cannot take them."""
    types = node.types
    if all(tensor.size == 0 for tensor in types.outputs):
        return [np.empty(tensor.shape, tensor.dtype) for tensor in types.outputs]
    if any(tensor.size == 0 for tensor in types.inputs):
        raise UnsupportedError("an input with no elements is not supported")

    arrays = [tensor.value for tensor in node.inputs if tensor.value is not None]
    if len(arrays) < len(node.inputs) or isinstance(node.layer, Control):
        return None
    grows = sum(x.size for x in types.outputs) > sum(x.size for x in types.inputs)
    if grows and sum(x.nbytes for x in types.outputs) > limits.MAX_FOLDED_BYTES:
        return None
    return evaluate(node.layer, types, arrays)
