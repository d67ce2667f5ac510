"""Restates some convolutions and matrix products in the forms that have the fastest kernels."""

from __future__ import annotations

from dataclasses import replace

from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.convolution import Conv2D, DepthwiseConv2D
from armlet.frontend.layers.matmul import BatchMatMul
from armlet.frontend.layers.movement import Transpose
from armlet.lowering.passes.rewriting import rewrite


def normalize_products(graph: Graph) -> Graph:
    return rewrite(graph, lambda node: _spell_out_adjoints(node) or _single_channel(node))


def _spell_out_adjoints(node: Node) -> list[Node] | None:
    if not isinstance(node.layer, BatchMatMul):
        return None
    nodes, inputs = [], list(node.inputs)
    for position, adjoint in enumerate((node.layer.adjoint_a, node.layer.adjoint_b)):
        if adjoint:
            *batch, rows, columns = range(len(inputs[position].type.shape))
            inputs[position] = _transposed(inputs[position], (*batch, columns, rows), node, nodes)
    layer = replace(node.layer, adjoint_a=False, adjoint_b=False)
    return [*nodes, replace(node, layer=layer, inputs=inputs)]


def _single_channel(node: Node) -> list[Node] | None:
    """A depthwise convolution of one channel is an ordinary one."""
    if not isinstance(node.layer, DepthwiseConv2D) or node.inputs[0].type.shape[3] != 1:
        return None
    nodes: list[Node] = []
    source, weights, *bias = node.inputs
    inputs = [source, _transposed(weights, (3, 1, 2, 0), node, nodes), *bias]
    layer = Conv2D(node.layer.window, node.layer.activation)
    return [*nodes, replace(node, layer=layer, inputs=inputs)]


def _transposed(tensor: Tensor, order: tuple[int, ...], user: Node, nodes: list[Node]) -> Tensor:
    """Unless the tensor is constant, the node that transposes it is added to `nodes`."""
    moved = replace(tensor.type, shape=tuple(tensor.type.shape[axis] for axis in order))
    if (quantization := moved.quantization) and quantization.per_channel:
        quantization = replace(quantization, axis=order.index(quantization.axis))
        moved = replace(moved, quantization=quantization)
    if tensor.value is not None:
        return Tensor(tensor.name, moved, tensor.value.transpose(order))
    nodes.append(Node(user.name, Transpose(order), [tensor], [Tensor(tensor.name, moved)]))
    return nodes[-1].output
