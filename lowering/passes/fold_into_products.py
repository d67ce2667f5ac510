"""Folds what follows a product into it: constant scales and offsets, and a separate activation.

This is what makes a batch normalisation free.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from armlet.frontend.constants import constant
from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.activation import UNBOUNDED, Clamp
from armlet.frontend.layers.binary import Add, Multiply, Subtract
from armlet.frontend.layers.convolution import Conv2D, DepthwiseConv2D
from armlet.frontend.layers.matmul import FullyConnected
from armlet.frontend.layers.unary import Clip
from armlet.lowering.passes.rewriting import consumers

Product = Conv2D | DepthwiseConv2D | FullyConnected


def fold_into_products(graph: Graph) -> Graph:
    readers, outputs = consumers(graph), set(graph.outputs)
    nodes: dict[Tensor, Node] = {}
    for node in graph.nodes:
        for tensor in node.inputs:
            product = nodes.get(tensor)
            alone = readers[tensor] == {node} and tensor not in outputs
            if product and alone and (folded := _fold(product, node)):
                del nodes[tensor]
                node = folded
                break
        nodes[node.outputs[0]] = node
    return replace(graph, nodes=list(nodes.values()))


def _fold(product: Node, node: Node) -> Node | None:
    layer = product.layer
    if not isinstance(layer, Product) or layer.activation != UNBOUNDED:
        return None
    if len(node.outputs) != 1 or node.output.type != product.output.type:
        return None
    if layer.gives_sums(product.types):
        return None
    inputs: list[Tensor] | None = None
    if isinstance(node.layer, Clip):
        inputs = product.inputs
    elif isinstance(node.layer, Add | Subtract | Multiply):
        inputs = _affine_inputs(product, node)
    else:
        return None
    activation: Clamp = node.layer.activation
    if inputs is None:
        return None
    return Node(product.name, replace(layer, activation=activation), inputs, node.outputs)


def _affine_inputs(product: Node, node: Node) -> list[Tensor] | None:
    """The product's inputs, with a float constant for each channel worked into them."""
    assert isinstance(product.layer, Product)
    source, weights, *bias = product.inputs
    other = node.inputs[node.inputs[0] is product.output]
    channels = product.output.type.shape[-1]
    if other.value is None or other.type.dtype != np.float32 or not np.isfinite(other.value).all():
        return None
    if other.type.size != 1 and (other.type.size, other.type.shape[-1]) != (channels, channels):
        return None
    if any(tensor.value is None for tensor in (weights, *bias)):
        return None
    factors, offsets = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    values = np.broadcast_to(other.value.ravel(), channels)
    if isinstance(node.layer, Multiply):
        factors = values
    elif isinstance(node.layer, Add):
        offsets = values
    elif other is node.inputs[1]:
        offsets = -values
    else:
        factors, offsets = -factors, values
    scaled = np.moveaxis(weights.constant, product.layer.channel_axis, -1) * factors
    shifted = bias[0].constant.ravel() * factors + offsets if bias else offsets
    scaled = np.moveaxis(scaled, -1, product.layer.channel_axis)
    return [source, constant(weights.name, scaled), constant(other.name, shifted)]
