"""Merges transposes that follow each other, and turns those that move no bytes into reshapes."""

from __future__ import annotations

from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.movement import Transpose
from armlet.lowering.passes.rewriting import rewrite, same_bytes


def simplify_transposes(graph: Graph) -> Graph:
    origins: dict[Tensor, tuple[Tensor, tuple[int, ...]]] = {}

    def simplify(node: Node) -> list[Node] | None:
        if not isinstance(node.layer, Transpose):
            return None
        source, order = node.inputs[0], node.layer.permutation
        if source in origins:
            source, earlier = origins[source]
            order = tuple(earlier[axis] for axis in order)
        origins[node.output] = source, order
        moving = [axis for axis in order if source.type.shape[axis] > 1]
        if moving == sorted(moving):
            return [same_bytes(node.name, source, node.output)]
        return [Node(node.name, Transpose(order), [source], node.outputs)]

    return rewrite(graph, simplify)
